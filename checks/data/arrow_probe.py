"""Read the row counts and a bounded sample of Parquet and Arrow files, with the job's own pyarrow."""

from __future__ import annotations

import json
import re
import sys
from itertools import islice
from typing import Any

from rldoctor.probes import channel

_GROUPS = 4
_BYTES = 8 << 20
_BATCH = 64
_MOST_BATCHES = 2000


def main(arguments: dict[str, Any]) -> None:
    for name in ("pandas", "numpy"):  # pyarrow would take longer to import these than to do its work
        sys.modules[name] = None  # type: ignore[assignment]
    try:
        import pyarrow
    except ImportError:
        del sys.modules["numpy"]  # older releases can't do without
        import pyarrow

    for path, kind, most in arguments["files"]:
        try:
            channel.emit("file", path=path, **(_parquet if kind == "parquet" else _arrow)(path, most))
        except pyarrow.ArrowInvalid as error:
            channel.emit("file", path=path, damage=str(error))
        except Exception as error:
            channel.emit("file", path=path, unjudged=str(error))


def _parquet(path: str, most: int) -> dict[str, Any]:
    from pyarrow import parquet

    file = parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False)
    schema, groups = file.schema_arrow, range(file.num_row_groups)
    starts = [0]
    for group in groups:
        starts.append(starts[-1] + file.metadata.row_group(group).num_rows)
    chosen = (
        groups
        if starts[-1] <= most
        else sorted({group * (len(groups) - 1) // (_GROUPS - 1) for group in range(_GROUPS)})
    )
    rows: list[Any] = []
    for group in chosen:
        wanted = most if starts[-1] <= most else most // len(chosen)
        batches = file.iter_batches(_BATCH, row_groups=[group], columns=_light(schema), use_threads=False)
        rows += _first_rows(batches, starts[group], wanted, schema)
    return {"rows": rows, "size": starts[-1], "counted": True}


def _arrow(path: str, most: int) -> dict[str, Any]:
    """A stream has no index, so its rows are counted only as far as a bound."""
    import pyarrow

    source = pyarrow.memory_map(path)
    if source.read_at(6, 0) == b"ARROW1":
        raise ValueError("it is in Arrow's file format, and not a stream")
    stream = pyarrow.ipc.open_stream(source)
    batches = [batch.select(_light(stream.schema)) for batch in islice(stream, _MOST_BATCHES)]
    size, counted = sum(batch.num_rows for batch in batches), len(batches) < _MOST_BATCHES
    rows = _first_rows(batches, 0, most, stream.schema)
    return {"rows": rows, "size": size if counted else size * source.size() // source.tell(), "counted": counted}


def _light(schema: Any) -> list[str]:
    """The columns that hold no images or other bytes, and no JSON text that datasets decodes as it loads them."""
    features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features") or {}
    kinds = {field.name: f"{field.type} {features.get(field.name)}" for field in schema}
    return [name for name, kind in kinds.items() if not re.search(r"binary|extension<|'Json'", kind)]


def _first_rows(batches: Any, start: int, most: int, schema: Any) -> list[Any]:
    """Each with its number. A column that was left out holds True."""
    rows: list[Any] = []
    room = _BYTES
    for batch in batches:
        part = batch.slice(0, most - len(rows))
        rows += [{**dict.fromkeys(schema.names, True), **row} for row in part.to_pylist()]
        room -= part.nbytes
        if len(rows) >= most or room < 0:
            break
    return list(enumerate(rows, start + 1))

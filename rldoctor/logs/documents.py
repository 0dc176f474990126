"""Unfold a log that is held as one JSON document, as the APIs of Ray, Loki and the clouds give it, into lines."""

import itertools
import json
import re
from collections.abc import Iterator
from typing import Any

from ..core.errors import InputError
from ..core.text import size

MAX_BYTES = 256 << 20
_OPENING = re.compile(rb'\s*(?:\{\s*"|\[\s*[{"])')
# Where a document keeps its text or its records: Ray's Jobs API, Loki, CloudWatch, Cloud Logging and Elasticsearch.
_HOLDERS = ("logs", "data", "result", "events", "entries", "hits", "_source")
_TIME_KEYS = ("timestamp", "@timestamp", "time")


def unfolded(first: bytes, rest: Iterator[bytes], name: str) -> Iterator[bytes]:
    """The log's text. What is not such a document, JSON lines included, comes back as it is. Raises InputError."""
    chunks = [first]
    if _OPENING.match(first) and not _is_followed_by_more(first):
        total = len(first)
        for chunk in rest:
            chunks.append(chunk)
            if (total := total + len(chunk)) > MAX_BYTES:
                raise InputError(f"{name}: a JSON document larger than the limit of {size(MAX_BYTES)}")
        if (text := _text_of(b"".join(chunks))) is not None:
            chunks = [text[start : start + (2 << 20)] for start in range(0, len(text), 2 << 20)]
    return itertools.chain(chunks, rest)


def _is_followed_by_more(start: bytes) -> bool:
    """Within one document, a line that leaves nothing open is followed by a comma or a closing bracket."""
    return bool(re.search(rb"[^\s,:\[{][ \r]*\n\s*[^\s,\]}]", start[: 1 << 20]))


def _text_of(data: bytes) -> bytes | None:
    try:
        document = json.loads(data.decode(errors="replace"), strict=False)
        if isinstance(document, dict) and "log_history" in document:  # trainer_state.json, whose metrics are read later
            return None
        records = list(_records(document))
    except (ValueError, RecursionError):
        return None
    # Loki and gcloud give the newest first, and Loki each stream apart.
    if all(time for time, _ in records):
        records.sort(key=lambda record: record[0])
    return "".join(text.removesuffix("\n") + "\n" for _, text in records).encode(errors="replace")


def _records(value: Any) -> Iterator[tuple[str, str]]:
    """Each with its time, if it has one. A record stays JSON, to be read like a line of a JSON log."""
    if isinstance(value, str):
        yield "", value
    elif isinstance(value, list) and value and all(isinstance(item, dict) and "stream_name" in item for item in value):
        yield "", "".join(str(item.get("data", "")) for item in value)  # Kaggle's, which are writes and not lines
    elif isinstance(value, list):
        yield from (record for item in value for record in _records(item))
    elif not isinstance(value, dict):
        return
    elif "stream" in value and isinstance(value.get("values"), list):
        yield from (
            (str(entry[0]), str(entry[1])) for entry in value["values"] if isinstance(entry, list) and entry[1:]
        )
    elif "nbformat" in value:
        yield from (("", text) for text in _printed_by(value))
    elif holder := next((key for key in _HOLDERS if _holds_the_log(value, key)), None):
        yield from _records(value[holder])
    else:
        yield next((str(value[key]) for key in _TIME_KEYS if key in value), ""), json.dumps(value, ensure_ascii=False)


def _holds_the_log(record: dict[str, Any], key: str) -> bool:
    """A record with a message of its own may have `data` too."""
    held = record.get(key)
    return isinstance(held, str | list) if key == "logs" else isinstance(held, dict | list) and "message" not in record


def _printed_by(notebook: dict[str, Any]) -> Iterator[str]:
    try:
        for output in (output for cell in notebook["cells"] for output in cell.get("outputs", ())):
            yield "".join(output.get("text", ())) or "\n".join(output.get("traceback", ()))
    except (AttributeError, KeyError, TypeError):
        raise ValueError("not a notebook") from None

"""Bound the rows that are loaded and transformed, so that a data set of any size takes the same time."""

from __future__ import annotations

import glob
import itertools
import linecache
import math
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from . import events
from .failures import cut_short, excuse, excusers
from .frames import caller, users_last_frames
from .hooks import when_imported, wrap
from .plan import Plan

# Up to here a set is loaded whole, so that code that counts on its size works. It is sampled when it is transformed.
_WHOLE_BYTES = 16 << 20
_WHOLE_ROWS = 50_000
_MOST_SAMPLE_BYTES = 64 << 20
_NEEDS_ROWS = "it may need more rows than the sample has"
_TOO_FEW = r"^(?:Index|ZeroDivision|StopIteration)\w*:|(?:rows|samples?|population|empty|length|(?:test|train)_size)\b"


@dataclass
class _Sample:
    most: int = 2000
    # How many rows each kept one stands for: None before any is left out, infinite where that is unknown.
    ratio: float | None = None


_sample = _Sample()


def keep_rows(count: int) -> None:
    """Keep at least that many rows of each data set."""
    _sample.most = max(_sample.most, count)


def sampled() -> float | None:
    """None if the job has all its rows. Otherwise how many each stands for, or infinity if that is unknown."""
    return _sample.ratio


def spread(count: int, most: int) -> list[int]:
    """Up to `most` evenly spaced indices below `count`."""
    return list(range(count)) if count <= most else [index * count // most for index in range(most)]


def rows_of(dataset: Any, most: int) -> Iterator[Any]:
    """Yield up to `most` rows, in such an order that the first few are spread over the whole set too."""
    if hasattr(dataset, "__len__"):
        places = spread(len(dataset), most)
        order = dict.fromkeys([*spread(len(places), 8), *spread(len(places), 64), *range(len(places))])
        yield from (dataset[places[index]] for index in order)
    elif hasattr(dataset, "take"):  # a stream is read again by the step, which only one of datasets can be
        yield from itertools.islice(dataset, most)


def bound(plan: Plan) -> None:
    if plan.fuller:
        keep_rows(_WHOLE_ROWS)
    when_imported("datasets.load", _bound_loading)
    when_imported("datasets", _bound_transforms)
    when_imported("pandas", _bound_pandas)


def _note(kept: int, total: float | None) -> None:
    if _sample.ratio is None:
        for pattern, in_code in ((_TOO_FEW, False), (r"\blen\(|num_rows", True)):
            excuse(pattern, _NEEDS_ROWS, in_code=in_code, before=("step", "rewards"))
        if _sample.most >= _WHOLE_ROWS:  # no fuller run is left to tell
            excuse("^AssertionError", _NEEDS_ROWS, before=("settings", "trainer", "step", "rewards"))
        excusers.append(_missed_in_a_table)
        cut_short.add("rows")
    _sample.ratio = max(_sample.ratio or 1, total / kept if total else math.inf)
    events.stand_in(f"{kept:,} rows for " + (f"a set of {total:,.0f}" if total else "a larger set"))


def _missed_in_a_table(error: BaseException) -> str | None:
    """Excuse a look-up in a collection so large that it may have been built from the sample."""
    if not isinstance(error, (LookupError, AssertionError)):
        return None
    for frame, line in users_last_frames(error)[:1]:
        known = {**frame.f_globals, **frame.f_locals}
        known.update(getattr(known.get("self"), "__dict__", {}))
        for name in re.findall(r"(\w+)\[|\bin (?:self\.)?(\w+)", linecache.getline(frame.f_code.co_filename, line)):
            table = known.get(name[0] or name[1], ())
            is_fitting = isinstance(table, (dict, set)) or (isinstance(table, list) and isinstance(error, IndexError))
            if is_fitting and len(table) >= _sample.most // 4:
                return _NEEDS_ROWS
    return None


def _thinned(dataset: Any, above: int) -> Any:
    if isinstance(dataset, dict):
        return type(dataset)({name: _thinned(part, above) for name, part in dataset.items()})
    if not hasattr(dataset, "select") or len(dataset) <= max(above, _sample.most):
        return dataset
    thinned = type(dataset).select.__wrapped__(dataset, spread(len(dataset), _sample.most))
    _note(len(thinned), len(dataset))
    return thinned


def _bound_loading(module: Any) -> None:
    @wrap(module, "load_dataset")
    def load(original: Any, *args: Any, **kwargs: Any) -> Any:
        events.stage("data")
        kwargs.pop("num_proc", None)
        build = module.load_dataset_builder

        def build_bounded(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            builder = build(*args, **kwargs)
            return _streamed(builder) if _is_large(builder) else builder

        module.load_dataset_builder = build_bounded
        try:
            return _thinned(original(*args, **kwargs), _WHOLE_ROWS)
        finally:
            module.load_dataset_builder = build

    @wrap(module, "load_from_disk")
    def load_saved(original: Any, *args: Any, **kwargs: Any) -> Any:
        events.stage("data")
        return _thinned(original(*args, **kwargs), _WHOLE_ROWS)


def _is_large(builder: Any) -> bool:
    """Whether preparing it would take long. One that the cache holds is only mapped into memory."""
    if type(builder).__name__ == "Cache" or os.path.exists(os.path.join(builder.cache_dir, "dataset_info.json")):
        return False
    files = [str(file) for split in (builder.config.data_files or {}).values() for file in split]
    return not files or not all(map(os.path.isfile, files)) or sum(map(os.path.getsize, files)) > _WHOLE_BYTES


def _streamed(builder: Any) -> Any:
    """Make the builder prepare nothing, and read the first rows of each split instead."""
    import datasets

    def as_dataset(split: Any = None, **_: Any) -> Any:
        __tracebackhide__ = True
        if isinstance(split, (list, tuple)):
            return [as_dataset(one) for one in split]
        streams = builder.as_streaming_dataset()
        if split is None:
            return datasets.DatasetDict({name: _head(builder, name, stream) for name, stream in streams.items()})
        name = re.split(r"[\[+]", str(split))[0].strip()
        name = next(iter(streams)) if name == "all" else name
        head = _head(builder, name, builder.as_streaming_dataset(split=name))
        if name != str(split) and _sample.ratio:
            _sample.ratio = math.inf
        return head

    builder.download_and_prepare = lambda *args, **kwargs: None
    builder.as_dataset = as_dataset
    return builder


def _head(builder: Any, split: str, stream: Any) -> Any:
    __tracebackhide__ = True
    import datasets
    import pyarrow

    tables, rows, size, is_whole = [], 0, 0, True
    for table in stream.with_format("arrow").iter(batch_size=100):
        if rows >= _sample.most or size > _MOST_SAMPLE_BYTES:
            is_whole = False
            break
        tables.append(table)
        rows, size = rows + len(table), size + table.nbytes
    if not is_whole:
        _note(rows, _rows_in(builder, split))
    table = pyarrow.concat_tables(tables, promote_options="permissive")
    return datasets.Dataset(table, info=datasets.DatasetInfo(features=stream.features), split=datasets.Split(split))


def _rows_in(builder: Any, split: str) -> float | None:
    """From the set's card, the footers of its Parquet files, or the length of its first lines."""
    if stated := getattr((builder.info.splits or {}).get(split), "num_examples", None):
        return float(stated)
    files = [str(file) for file in (builder.config.data_files or {}).get(split, ())]
    if not files or not all(map(os.path.isfile, files)):
        return None
    if files[0].endswith(".parquet"):
        import pyarrow.parquet

        rows, size = pyarrow.parquet.read_metadata(files[0]).num_rows, os.path.getsize(files[0])
    elif files[0].endswith(".jsonl"):
        with open(files[0], "rb") as file:
            lengths = [len(line) for line in itertools.islice(file, _sample.most)]
        rows, size = len(lengths), sum(lengths)
    else:
        return None
    return float(rows * sum(map(os.path.getsize, files)) / size)


def _bound_transforms(datasets: Any) -> None:
    datasets.disable_caching()

    def transform(original: Any, dataset: Any, *args: Any, **kwargs: Any) -> Any:
        kwargs.pop("num_proc", None)
        is_internal = caller().endswith("arrow_dataset.py")
        return original(dataset if is_internal else _thinned(dataset, 0), *args, **kwargs)

    for name in ("map", "filter"):
        wrap(datasets.Dataset, name)(transform)

    @wrap(datasets.Dataset, "select")
    def select(original: Any, dataset: Any, indices: Any, *args: Any, **kwargs: Any) -> Any:
        if _sample.ratio and not caller().endswith("arrow_dataset.py"):
            indices = [index for index in indices if index < len(dataset)] or range(len(dataset))
            _sample.ratio = math.inf
        return original(dataset, indices, *args, **kwargs)

    @wrap(datasets.Dataset, "train_test_split")
    def split(
        original: Any, dataset: Any, test_size: Any = None, train_size: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        if _sample.ratio and any(isinstance(size, int) for size in (test_size, train_size)):
            test_size, train_size, _sample.ratio = 0.1, None, math.inf
        return original(dataset, test_size, train_size, *args, **kwargs)


def _bound_pandas(pandas: Any) -> None:
    @wrap(pandas, "read_parquet")
    def _(original: Any, path: Any, *args: Any, **kwargs: Any) -> Any:
        name = os.fspath(path) if isinstance(path, (str, os.PathLike)) else ""
        files = glob.glob(os.path.join(glob.escape(name), "*.parquet")) if os.path.isdir(name) else [name]
        if not all(map(os.path.isfile, files)) or sum(map(os.path.getsize, files)) <= _WHOLE_BYTES:
            return original(path, *args, **kwargs)
        import pyarrow.dataset

        whole = pyarrow.dataset.dataset(files)
        head = whole.head(_sample.most, columns=kwargs.get("columns"), batch_size=_sample.most, fragment_readahead=1)
        _note(len(head), whole.count_rows())
        return head.to_pandas()

"""Tell from a trace which files a `datasets` dataset comes from, and what the program does to its rows."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from ..job.files import shown
from ..job.values import Origin, Value
from ..tracing import Call, Foreign, Function, Items, Place, Raises, Result, Table, Trace
from ..tracing.library import opened_path, path_text
from ..tracing.values import is_known, traced
from .model import Column, Dataset, MissingColumn, Row, Source

_FORMATS = ("json", "csv", "parquet", "arrow")
# Arguments of the loaders and of `map` that change neither the rows nor their columns.
_HARMLESS = {"num_proc", "cache_dir", "keep_in_memory", "token", "trust_remote_code", "download_mode", "desc"}
_LOADS = {*_HARMLESS, "path", "name", "data_files", "split", "streaming", "field", "delimiter", "sep"}
_MAPS = {*_HARMLESS, "function", "remove_columns", "fn_kwargs", "load_from_cache_file", "batched"}
_KEEP_ALL = ("shuffle", "sort", "flatten_indices")
_KEEP_SOME = ("filter", "shard", "skip", "train_test_split")
_WRITERS = ("open", "to_json", "to_csv", "to_parquet", "save_to_disk", "write_table")
_ANY_SPLIT = ""
Step = Callable[[Row], Row | None]


class NotFollowed(Exception):
    """Says why a dataset's files can't be told."""


def dataset_of(trace: Trace, value: Any, user: Result) -> Dataset:
    """The dataset that is given to `user`. Raises NotFollowed."""
    dataset = _Reader(trace, user).read(value, _ANY_SPLIT)
    sources = [replace(one, split=one.split or "train") for one in dataset.sources]
    paths = [trace.resolve(source.path.value or "") or "" for source in sources]
    earlier = trace.results[: trace.results.index(user)]
    if writer := next((result for result in earlier if _may_write(trace, result, paths)), None):
        dataset = replace(dataset, may_be_rewritten=True, doubt=f"{writer.call.place} may write the data first")
    return replace(dataset, sources=sources)


def then(first: Step, second: Step) -> Step:
    """One step after the other."""
    return lambda row: None if (between := first(row)) is None else second(between)


def _may_write(trace: Trace, result: Result, paths: Sequence[str]) -> bool:
    name, call = result.function.name, result.call
    if result.package in ("subprocess", "shutil", "urllib") or name == "system" or "download" in name:
        return True
    if name not in _WRITERS or (name == "open" and str(call.argument(1, "mode", "r")).strip("bt") == "r"):
        return False
    written = path_text(call.argument(1 if name == "write_table" else 0, "file"))
    return written is None or any(f"{trace.resolve(written)}/".startswith(f"{path}/") for path in paths)


def _source(path: Any, kind: str, place: Place, split: str, **more: Any) -> Source:
    if (text := path_text(path)) is None:
        raise NotFollowed(f"only running could tell the path at {place}")
    return Source(Value(text, Origin("the data path", shown(place.file), place.line)), kind, split, **more)


def _given(call: Call) -> set[str]:
    return {name for name, value in call.kwargs.items() if value is not None}


class _Reader:
    def __init__(self, trace: Trace, user: Result) -> None:
        self._trace = trace
        self._earlier = set(trace.results[: trace.results.index(user)])

    def read(self, value: Any, split: str) -> Dataset:
        """`split` is the one that a later step picks."""
        if not isinstance(value, Result):
            raise NotFollowed("the script builds its dataset in a way that only running could tell")
        self._require_unchanged(value)
        if value.is_call("datasets", "load_dataset"):
            return self._loaded(value.call, split)
        if value.is_call("datasets", "load_from_disk"):
            return Dataset([_source(value.call.argument(0, "dataset_path"), "saved", value.call.place, split)])
        if value.is_call("datasets", "from_json", "from_csv", "from_parquet") and _given(value.call) <= _HARMLESS:
            paths, kind = value.call.argument(0, "path_or_paths"), value.function.name.removeprefix("from_")
            return Dataset(self._files(paths, kind, value.call.place, split))
        if value.is_call("datasets", "from_list", "from_pandas"):
            return Dataset([self._parsed(value.call.argument(0, "mapping"), value.call.place)])
        if isinstance(value.receiver, Result):
            return self._derived(value, value.receiver, split)
        raise NotFollowed(f"the dataset comes from `{value.function.name}` at {value.call.place}")

    def _require_unchanged(self, value: Result) -> None:
        """Most of a dataset's methods return a new one; those that start with `set_` or `__set` change it."""
        changes = (use for use in value.uses if use in self._earlier and use.receiver is value)
        if (
            value.lost
            or value.stores
            or any(use.function.name.startswith(("set_", "__set", "update")) for use in changes)
        ):
            raise NotFollowed(f"the script may change the dataset of {value.call.place}")

    def _loaded(self, call: Call, split: str) -> Dataset:
        path, asked = call.argument(0, "path"), call.argument(None, "split")
        name, files = call.argument(1, "name"), call.argument(3, "data_files")
        options: dict[str, str] = {
            key: call.kwargs[key] for key in ("field", "delimiter", "sep") if key in _given(call)
        }
        settings = Items([name, asked, *options.values()])
        if call.open or len(call.args) > 2 or _given(call) - _LOADS or not is_known(settings) or "+" in str(asked):
            raise NotFollowed(f"`load_dataset` at {call.place} has arguments that are not followed")
        split, cut, _ = (str(asked) if asked else split).partition("[")
        if path in _FORMATS and files is not None:
            sources = [replace(one, options=options) for one in self._files(files, path, call.place, split)]
        elif files is None and path not in _FORMATS:
            sources = [_source(path, "named", call.place, split, subset=name)]
        else:
            raise NotFollowed(f"`load_dataset` at {call.place} picks its files in a way that is not followed")
        streams = call.kwargs.get("streaming", False) is not False
        return Dataset(sources, filtered=bool(cut), doubt="the dataset is streamed" if streams else "")

    def _files(self, files: Any, kind: str, place: Place, split: str) -> list[Source]:
        if isinstance(files, Table):
            files = files.get(split or "train")
        paths = files if isinstance(files, Items) and not files.open else [files]
        return [_source(path, kind, place, split) for path in paths]

    def _parsed(self, rows: Any, place: Place) -> Source:
        """The file behind `json.load(file)`, `[json.loads(line) for line in file]` or a reader of pandas."""
        if isinstance(rows, Items) and rows.open and len(rows) == 1 and isinstance(rows[0], Result):
            line = rows[0].call.argument(0, "s") if rows[0].is_call("json", "loads") else None
            if isinstance(line, Result) and line.function.name == "__next__":
                return _source(opened_path(line.receiver), "json", place, "")
        if isinstance(rows, Result) and len(rows.uses) == 1 and not (rows.lost or rows.attributes):
            if rows.is_call("json", "load", "loads"):
                return _source(opened_path(rows.call.argument(0, "fp")), "json", place, "")
            if rows.is_call("pandas", "read_csv", "read_parquet") and not rows.call.kwargs:
                return _source(rows.call.argument(0, ""), rows.function.name.removeprefix("read_"), place, "")
        raise NotFollowed(f"the script makes the rows at {place} itself")

    def _derived(self, value: Result, before: Result, split: str) -> Dataset:
        method, call = value.function.name, value.call
        first = call.argument(0, "")
        if method == "__getitem__" and isinstance(first, str):
            return self.read(before, first)
        dataset = self.read(before, _ANY_SPLIT if method == "train_test_split" else split)
        if method in _KEEP_ALL:
            return dataset
        if method in _KEEP_SOME:
            return replace(dataset, filtered=True)
        if method in ("take", "select"):
            most = len(first) if isinstance(first, Items) and not first.open else first
            is_known_count = isinstance(most, int) and (method == "take" or len(set(map(repr, first))) == most)
            return replace(
                dataset,
                filtered=True,
                most_rows=most if is_known_count else None,
                may_grow=dataset.may_grow or not is_known_count,
            )
        if step := self._step(method, call):
            return replace(dataset, reshape=then(dataset.reshape, step))
        return replace(dataset, reshape=then(dataset.reshape, lambda row: None), may_grow=True, most_rows=None)

    def _step(self, method: str, call: Call) -> Step | None:
        """What a method does to each row; None where that is not known."""
        if method == "map":
            is_plain = (
                not call.open and len(call.args) <= 1 and _given(call) <= _MAPS and not call.kwargs.get("batched")
            )
            return partial(self._mapped, call) if is_plain else None
        values = call.values
        if call.open or not values or not is_known(Items(values)):
            return None
        reader = f"`{method}` at {call.place}"
        names = list(values[0]) if isinstance(values[0], Items | Table) else values[:1]
        if method in ("rename_column", "rename_columns"):
            pair = (call.argument(0, "original_column_name"), call.argument(1, "new_column_name"))
            new = values[0] if isinstance(values[0], Table) else dict([pair])
            return lambda row: {new.get(key, key): one for key, one in _having(row, [*new], reader, call).items()}
        if method in ("remove_columns", "select_columns"):
            keeps = method == "select_columns"
            return lambda row: {k: v for k, v in _having(row, names, reader, call).items() if (k in names) == keeps}
        return None

    def _mapped(self, call: Call, row: Row) -> Row | None:
        function, extra = call.argument(0, "function"), call.argument(None, "fn_kwargs") or Table()
        if not isinstance(function, Function) or not isinstance(extra, Table) or extra.open:
            return None
        given, misses = traced(row), len(self._trace.misses)
        try:
            made = self._trace.try_call(function, Call([given], extra, call.place))
        except Raises:
            return None
        for miss in self._trace.misses[misses:]:
            if miss.table is given:
                reader = f"the `map` at {call.place}"
                raise MissingColumn(Column(str(miss.key), reader, miss.place.evidence(f"it reads {miss.key!r}")), row)
        removed = _removed(call.argument(None, "remove_columns"), row)
        if not isinstance(made, Table) or made.open or given.open or removed is None:
            return None
        kept = {key: value for key, value in given.items() if key not in removed}
        # datasets takes the columns to remove out of a row that the function changed in place and returned.
        return kept if made is given else kept | made


def _removed(names: Any, row: Row) -> list[str] | None:
    if isinstance(names, Foreign):
        return list(row) if names.name == "column_names" else None
    listed = Items() if names is None else names if isinstance(names, Items) else Items([names])
    return listed if is_known(listed) else None


def _having(row: Row, names: list[Any], reader: str, call: Call) -> Row:
    for name in names:
        if name not in row:
            raise MissingColumn(Column(str(name), reader, call.place.evidence(f"it names {name!r}")), row)
    return row

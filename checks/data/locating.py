"""Find the files behind a data source, as the `datasets` package would (load.py and data_files.py, 3.0 to 5.2)."""

import glob
import itertools
import os
import re
from dataclasses import dataclass
from pathlib import Path

from rldoctor.plugin import resolve
from rldoctor.plugin.inputs import Source
from rldoctor.plugin.readers import is_hub_name
from rldoctor.plugin.rules import at_home, read_json

_FORMATS = {".json": "json", ".jsonl": "json", ".csv": "csv", ".parquet": "parquet", ".arrow": "arrow"}
_SPLIT_WORDS = {
    "train": "train|training",
    "validation": "validation|valid|dev|val",
    "test": "test|testing|eval|evaluation",
}
_NOT_DATA = ("config.json", "dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json")
_MOST_FILES = 5000
_METADATA_LIMIT = 16 << 20


class Unjudged(Exception):
    """Says why the data can't be looked at."""


class Absent(Unjudged):
    """The path does not exist."""


class Unloadable(Exception):
    """The loader will refuse the path itself."""

    def __init__(self, problem: str, fix: str) -> None:
        self.problem, self.fix = problem, fix


@dataclass(frozen=True)
class Located:
    files: list[Path]
    format: str
    rows: int | None = None  # where metadata states them


def locate(source: Source, cwd: str | None, env: dict[str, str]) -> Located:
    """Raises Unjudged and Unloadable."""
    text = source.path.value
    if text is None:
        raise Unjudged(source.path.evidence().text)
    path = resolve(at_home(text, env), cwd) if "://" not in text and "\0" not in text else None
    if path is None:
        raise Unjudged(f"{text} is not on this machine")
    kind = _format_of(path) if source.format == "any" else source.format
    if kind and kind in _FORMATS.values():
        return Located(_matching(text, path), kind)
    if os.path.isdir(path):
        return _in_folder(source, Path(path))
    if os.path.exists(path) and not text.endswith(".py"):
        loader = "load_from_disk" if kind == "saved" else "load_dataset"
        fix = f'Give its folder, or load it with:\n  load_dataset("{_format_of(path) or "json"}", data_files="{text}")'
        raise Unloadable(f"is a file, and `{loader}` takes a folder there", fix)
    if kind != "saved" and is_hub_name(text):
        return _in_cache(source, text, env)
    raise Absent(f"{text} is not on this machine")


def _format_of(name: str) -> str | None:
    return _FORMATS.get(os.path.splitext(name.removesuffix(".gz"))[1])


def _matching(text: str, path: str) -> list[Path]:
    if os.path.isdir(path):
        raise Unjudged(f"{text} is a folder")
    found = [path] if os.path.exists(path) else sorted(itertools.islice(glob.iglob(path, recursive=True), _MOST_FILES))
    if not found:
        raise Absent(f"{text} is not on this machine")
    return [Path(file) for file in found if not os.path.isdir(file)]


def _in_folder(source: Source, folder: Path) -> Located:
    has_splits, is_saved = (folder / "dataset_dict.json").is_file(), (folder / "state.json").is_file()
    if is_saved and source.format == "named":
        raise Unloadable(
            "was written by `save_to_disk`, which `load_dataset` refuses", "Load it with `load_from_disk`."
        )
    if has_splits and not (folder / source.split).is_dir():
        if source.format == "named":  # it goes by the folders' names, and `val` is `validation`
            return _by_names(source, folder)
        splits = ", ".join(sorted(path.name for path in folder.iterdir() if path.is_dir()))
        raise Unloadable(f"has no split {source.split!r}", f"Use one of its splits: {splits}.")
    if has_splits or is_saved:
        return _saved(folder / source.split if has_splits else folder)
    if source.format == "saved":
        raise Unloadable(
            "was not written by `save_to_disk`, so `load_from_disk` refuses it", "Load it with `load_dataset`."
        )
    return _by_names(source, folder)


def _saved(folder: Path) -> Located:
    state = read_json(folder / "state.json", _METADATA_LIMIT)
    entries = state.items("_data_files") if state else []
    names = [entry.get("filename") for entry in entries if isinstance(entry, dict)]
    if not names or not all(isinstance(name, str) for name in names):
        raise Unjudged(f"{folder / 'state.json'} lists no files")
    return Located([folder / str(name) for name in names], "arrow")


def _by_names(source: Source, folder: Path) -> Located:
    """The names of a folder's files say which split each belongs to, unless its README or a script does."""
    readme = folder / "README.md"
    if source.subset or any(folder.glob("*.py")) or (readme.is_file() and b"configs:" in readme.read_bytes()):
        raise Unjudged(f"{source.path.value} has settings of its own that pick its files")
    paths = itertools.islice(folder.rglob("*"), _MOST_FILES)
    names = sorted(str(path.relative_to(folder)) for path in paths if path.is_file() and path.name not in _NOT_DATA)
    names = [name for name in names if not re.search(r"(^|/)(\.|__)|README", name)]
    formats = {_format_of(name) for name in names}
    splits = {
        split: [name for name in names if re.search(rf"(^|[-._ 0-9/])({words})[-._ 0-9/]", name)]
        for split, words in _SPLIT_WORDS.items()
    }
    chosen = splits.get(source.split, []) if any(splits.values()) else names * (source.split == "train")
    kind = formats.pop() if len(formats) == 1 else None
    if not (chosen and kind) or len({os.path.dirname(name) for name in chosen}) > 1:
        raise Unjudged(f"the files of the {source.split} split in {source.path.value} can't be told by their names")
    return Located([folder / name for name in chosen], kind)


def _in_cache(source: Source, name: str, env: dict[str, str]) -> Located:
    home = env.get("HF_HOME") or f"{env.get('XDG_CACHE_HOME') or '~/.cache'}/huggingface"
    cache = Path(at_home(env.get("HF_DATASETS_CACHE") or f"{home}/datasets", env))
    owner, _, title = name.rpartition("/")
    title = re.sub(r"(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", title).lower()
    folder = cache / (f"{owner}___{title}" if owner else title)
    copies = list(folder.glob(f"{glob.escape(source.subset or '') or 'default'}/*/*/dataset_info.json"))
    newest = max(copies, key=lambda path: path.stat().st_mtime, default=None)
    files = sorted(newest.parent.glob("*.arrow")) if newest else []
    files = [
        file for file in files if re.fullmatch(rf"(?!cache-).*-{re.escape(source.split)}(-\d+-of-\d+)?", file.stem)
    ]
    if not (newest and files):
        raise Unjudged(f"the dataset {name} is not in this machine's cache")
    info = read_json(newest, _METADATA_LIMIT)
    split = splits.section(source.split) if info and (splits := info.section("splits")) else None
    return Located(files, "arrow", split.size("num_examples") if split else None)

"""Send the job's file operations through the overlay: Python's own, and those of libraries with native code."""

from __future__ import annotations

import builtins
import contextlib
import functools
import io
import os
import re
import shutil
import subprocess
import sys
import traceback
from collections.abc import Callable, Iterator
from typing import Any

from . import failures
from .hooks import when_imported, wrap
from .overlay import Overlay

_WRITING_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
# Functions whose native code opens a path: the module, the name, and the argument's place and keyword.
_NATIVE_WRITERS = (
    ("torch", "save", 1, "f"),
    ("safetensors.torch", "save_file", 1, "filename"),
    ("pyarrow", "output_stream", 0, "source"),
    ("pyarrow.parquet", "write_table", 1, "where"),
    ("pyarrow.parquet", "ParquetWriter.__init__", 1, "where"),
    ("pandas", "DataFrame.to_parquet", 1, "path"),
    ("sqlite3", "connect", 0, "database"),
    ("transformers.modeling_utils", "PreTrainedModel.save_pretrained", 1, "save_directory"),
    ("transformers.tokenization_utils_base", "PreTrainedTokenizerBase.save_pretrained", 1, "save_directory"),
)
_NATIVE_READERS = (
    ("pyarrow", "memory_map", 0, "path"),
    ("pyarrow", "input_stream", 0, "source"),
    ("pyarrow.parquet", "ParquetFile.__init__", 1, "source"),
    ("pyarrow.parquet", "read_table", 0, "source"),
    ("pandas", "read_parquet", 0, "path"),
    ("transformers.tokenization_utils_base", "PreTrainedTokenizerBase.from_pretrained", 1, ""),
)
# These give paths in the hub's cache, which native code goes on to read.
_HUB_PATHS = ("hf_hub_download", "try_to_load_from_cache")
_NOT_FOUND = re.compile(r"No such file|[Ee]rrno:? 2\b|os error 2\b|Parent directory|be opened|to open|not open")


class _Builtin:
    """Takes a built-in function's place. Like one, it binds to no class, and is pickled by its name."""

    def __init__(self, owner: Any, name: str, function: Callable[..., Any]) -> None:
        self._original, self._function = getattr(owner, name), function
        functools.update_wrapper(self, self._original, updated=())
        self.__module__ = owner.__name__

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        return self._function(self._original, *args, **kwargs)

    def __reduce__(self) -> str:
        return str(self._original.__name__)


class _Entry:
    """A folder's entry under the path by which the job knows it, though it may lie in scratch."""

    def __init__(self, entry: os.DirEntry[str], folder: Any) -> None:
        self._entry, self.path = entry, os.path.join(os.fsdecode(folder), entry.name)

    def __getattr__(self, name: str) -> Any:
        __tracebackhide__ = True
        return getattr(self._entry, name)

    def __fspath__(self) -> str:
        return self.path


class _Listing:
    """What `os.scandir` returns."""

    def __init__(self, entries: list[Any]) -> None:
        self._entries = iter(entries)

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        return next(self._entries)

    def __enter__(self) -> _Listing:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def close(self) -> None:
        pass


class _Operations:
    """Each method takes the real function, and then that function's arguments."""

    def __init__(self, overlay: Overlay) -> None:
        self._overlay = overlay

    def open_file(self, original: Any, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        # An opener, as tempfile gives, goes through os.open.
        if kwargs.get("opener") is None:
            writes = set(mode) & set("wax+")
            file = self._overlay.to_write(file, keep="w" not in mode) if writes else self._overlay.to_read(file)
        return original(file, mode, *args, **kwargs)

    def open_descriptor(self, original: Any, path: Any, flags: int, *args: Any, **kwargs: Any) -> Any:
        if flags & _WRITING_FLAGS:
            path = self._overlay.to_write(path, kwargs.get("dir_fd"), keep=not flags & os.O_TRUNC)
        else:
            path = self._overlay.to_read(path, kwargs.get("dir_fd"))
        return original(path, flags, *args, **kwargs)

    def read(self, original: Any, path: Any, *args: Any, **kwargs: Any) -> Any:
        return original(self._overlay.to_read(path, kwargs.get("dir_fd")), *args, **kwargs)

    def change(self, original: Any, path: Any, *args: Any, **kwargs: Any) -> Any:
        return original(self._overlay.to_write(path, kwargs.get("dir_fd")), *args, **kwargs)

    def remove(self, original: Any, path: Any, *args: Any, **kwargs: Any) -> None:
        original(self._overlay.to_write(path, kwargs.get("dir_fd"), keep=False, follow=False), *args, **kwargs)
        self._overlay.forget(path, kwargs.get("dir_fd"))

    def rename(self, original: Any, src: Any, dst: Any, **kwargs: Any) -> None:
        source = self._overlay.to_move(src, kwargs.get("src_dir_fd"))
        original(source, self._overlay.to_write(dst, kwargs.get("dst_dir_fd"), keep=False, follow=False), **kwargs)
        self._overlay.forget(src, kwargs.get("src_dir_fd"))

    def link(self, original: Any, src: Any, dst: Any, **kwargs: Any) -> None:
        source = self._overlay.to_write(src, kwargs.get("src_dir_fd"))
        original(source, self._overlay.to_write(dst, kwargs.get("dst_dir_fd"), keep=False, follow=False), **kwargs)

    def symlink(self, original: Any, src: Any, dst: Any, *args: Any, **kwargs: Any) -> None:
        seen = self._overlay.seen_as(dst, kwargs.get("dir_fd"))
        target = self._overlay.to_read(os.path.join(os.path.dirname(seen), os.fsdecode(src))) if seen else src
        original(target, self._overlay.to_write(dst, kwargs.get("dir_fd"), keep=False, follow=False), *args, **kwargs)

    def listdir(self, original: Any, path: Any = ".") -> Any:
        entries = self._overlay.entries(path)
        return original(self._overlay.to_read(path)) if entries is None else [entry.name for entry in entries]

    def scandir(self, original: Any, path: Any = ".") -> Any:
        entries = self._overlay.entries(path)
        if entries is None:
            return original(self._overlay.to_read(path))
        return _Listing([_Entry(entry, path) for entry in entries])


def redirect(scratch: str) -> Overlay:
    overlay = Overlay(scratch)
    operations = _Operations(overlay)
    table: dict[str, Callable[..., Any]] = {
        "open": operations.open_descriptor,
        **dict.fromkeys(("stat", "lstat", "access", "readlink", "chdir", "statvfs", "listxattr"), operations.read),
        **dict.fromkeys(("mkdir", "chmod", "chown", "utime", "truncate", "mkfifo", "setxattr"), operations.change),
        **dict.fromkeys(("remove", "unlink", "rmdir"), operations.remove),
        **dict.fromkeys(("rename", "replace"), operations.rename),
        **{name: getattr(operations, name) for name in ("link", "symlink", "listdir", "scandir")},
    }
    for name, operation in table.items():
        if hasattr(os, name):
            _replace(os, name, operation)
    _replace(io, "open", operations.open_file)
    builtins.open = io.open
    # Otherwise it compares the folders that it opens with those that it listed, which the overlay makes differ.
    shutil._use_fd_functions = False  # type: ignore[attr-defined]
    if hasattr(shutil, "_rmtree_impl"):
        shutil._rmtree_impl = shutil._rmtree_unsafe  # type: ignore[attr-defined]
    _redirect_native_code(overlay)
    failures.excusers.append(functools.partial(_missed_the_overlay, overlay))
    return overlay


def _missed_the_overlay(overlay: Overlay, error: BaseException) -> str | None:
    """Other native code looks in the real file system, which lacks the files and folders that the job has made."""
    *_, (raiser, _line) = (None, 0), *traceback.walk_tb(error.__traceback__)
    if raiser and raiser.f_globals is globals():
        return None
    for path in re.findall(r"[\w.~/=+@-]+", str(error)) if _NOT_FOUND.search(str(error)) else ():
        if overlay.is_new(path) or overlay.is_new(os.path.dirname(path)):
            return "native code looks for a path that the rehearsal made only in scratch"
    return None


def _replace(owner: Any, name: str, operation: Callable[..., Any]) -> None:
    original, replacement = getattr(owner, name), _Builtin(owner, name, operation)
    setattr(owner, name, replacement)
    for abilities in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks, os.supports_effective_ids):
        if original in abilities:
            abilities.add(replacement)
    # Before Python 3.11, pathlib keeps the functions that it found when it was imported.
    accessor = getattr(sys.modules.get("pathlib"), "_NormalAccessor", None)
    if getattr(accessor, name, None) is original:
        setattr(accessor, name, replacement)


def _redirect_native_code(overlay: Overlay) -> None:
    def make_room(path: Any) -> Any:
        """SQLite also takes a name for memory, and URIs."""
        if isinstance(path, str) and path.startswith("file:") and not re.match("file::|.*mode=memory", path):
            name, mark, query = re.sub("^file:(//)?", "", path).partition("?")
            return f"file:{(overlay.to_read if 'mode=ro' in query else overlay.to_write)(name)}{mark}{query}"
        return path if str(path).startswith((":memory:", "file:")) else overlay.to_write(path)

    def make_folder(path: Any) -> Any:
        with contextlib.suppress(OSError):
            os.makedirs(path)
        return overlay.to_write(path)

    for module, name, place, keyword in _NATIVE_WRITERS:
        convert = make_folder if keyword == "save_directory" else make_room
        when_imported(module, functools.partial(_convert_path, name, place, keyword, convert))
    for module, name, place, keyword in _NATIVE_READERS:
        when_imported(module, functools.partial(_convert_path, name, place, keyword, overlay.to_read))

    def convert_results(module: Any) -> None:
        for name in _HUB_PATHS:
            wrap(module, name)(lambda original, *args, **kwargs: overlay.to_read(original(*args, **kwargs)))

    when_imported("huggingface_hub.file_download", convert_results)

    @wrap(subprocess.Popen, "__init__")
    def _(original: Any, self: Any, args: Any, *more: Any, **kwargs: Any) -> None:
        """A reward may write a program to a file, and run that."""
        if isinstance(args, (list, tuple)) and args:
            program = overlay.to_read(args[0]) if os.sep in str(args[0]) else args[0]
            args = [program, *map(overlay.to_read, args[1:])]
        if "cwd" in kwargs:
            kwargs["cwd"] = overlay.to_read(kwargs["cwd"])
        original(self, args, *more, **kwargs)


def _convert_path(name: str, place: int, keyword: str, convert: Callable[[Any], Any], module: Any) -> None:
    owner, _, function = name.rpartition(".")

    @wrap(getattr(module, owner) if owner else module, function)
    def converted(original: Any, *args: Any, **kwargs: Any) -> Any:
        if len(args) > place:
            args = (*args[:place], convert(args[place]), *args[place + 1 :])
        elif keyword in kwargs:
            kwargs[keyword] = convert(kwargs[keyword])
        return original(*args, **kwargs)

"""A copy-on-write view of the file system: what the job writes goes to scratch, and it reads that back."""

from __future__ import annotations

import contextlib
import os
import shutil
import stat
from os import lstat, mkdir, readlink, scandir
from os import stat as follow_stat
from typing import Any

_LARGEST_COPY = 64 << 20
_real_open = open


class Overlay:
    """It holds the real functions of `os`, so it works after those have been redirected to it."""

    def __init__(self, scratch: str) -> None:
        self._scratch = scratch + os.sep
        self.root = os.path.join(scratch, "written")
        self._removed: set[str] = set()
        mkdir(self.root)

    def seen_as(self, path: Any, dir_fd: int | None = None) -> str | None:
        """The absolute path that the job means. None for descriptors, devices, URLs and the rest of scratch."""
        if not isinstance(path, (str, bytes, os.PathLike)):
            return None
        text = os.fsdecode(path)
        if not text or "://" in text or "\0" in text:
            return None
        if dir_fd is not None:
            text = os.path.join(readlink(f"/proc/self/fd/{dir_fd}"), text)
        full = os.path.abspath(text)
        if (full + os.sep).startswith(self.root + os.sep):
            return full[len(self.root) :] or os.sep
        is_system = full.startswith(("/dev/", "/proc/", "/sys/")) and not full.startswith("/dev/shm/")
        return None if is_system or (full + os.sep).startswith(self._scratch) else full

    def to_read(self, path: Any, dir_fd: int | None = None) -> Any:
        seen = self.seen_as(path, dir_fd)
        if seen is None:
            return path
        copy = self.root + seen
        mode = _mode(copy)
        if self._is_removed(seen) or (mode and not (stat.S_ISDIR(mode) and _mode(seen))):
            return copy
        # A relative path may start in scratch, where the real file is not.
        starts_inside = dir_fd is not None or os.path.abspath(os.fsdecode(path)).startswith(self.root)
        return seen if starts_inside and _mode(seen) else path

    def to_write(self, path: Any, dir_fd: int | None = None, *, keep: bool = True, follow: bool = True) -> Any:
        """With `keep`, what the path holds is there too. A missing parent stays missing, as the job would find it."""
        seen = self.seen_as(path, dir_fd)
        if seen is None:
            return path
        seen = self._past_links(seen, follow)
        copy = self.root + seen
        if _is_folder(self.to_read(os.path.dirname(seen))):
            _make_folders(os.path.dirname(copy))
        if not _mode(copy) and not self._is_removed(seen) and _mode(os.path.dirname(copy)):
            _copy(seen, copy, keep)
        return copy

    def to_move(self, path: Any, dir_fd: int | None = None) -> Any:
        """As `to_write`, with all that a folder holds."""
        copy = self.to_write(path, dir_fd, follow=False)
        if stat.S_ISDIR(_mode(copy)):
            for entry in self.entries(copy) or ():
                self.to_move(os.path.join(copy, entry.name))
        return copy

    def is_new(self, path: Any) -> bool:
        """Whether the job has made this path, so that only the overlay has it."""
        seen = self.seen_as(path)
        return bool(seen and _mode(self.root + seen) and not _mode(seen))

    def forget(self, path: Any, dir_fd: int | None = None) -> None:
        """Hide the real file or folder from now on."""
        if seen := self.seen_as(path, dir_fd):
            self._removed.add(seen)

    def entries(self, path: Any) -> list[os.DirEntry[str]] | None:
        """None for a folder that the job has not changed."""
        seen = self.seen_as(path)
        if seen is None or not (self._is_removed(seen) or _is_folder(self.root + seen)):
            return None
        found = {}
        if not self._is_removed(seen) and _is_folder(seen):
            with scandir(self.to_read(path)) as real:
                found = {entry.name: entry for entry in real if os.path.join(seen, entry.name) not in self._removed}
        with scandir(self.root + seen) as written:
            for entry in written:
                if not (entry.name in found and entry.is_dir()):
                    found[entry.name] = entry
        return list(found.values())

    def _past_links(self, seen: str, follow: bool) -> str:
        """A link that the job made may lead to a real file, which must not be written through it."""
        parent, name = os.path.split(seen)
        seen = os.path.join(self._past_links(parent, True), name) if name else seen
        if follow and stat.S_ISLNK(_mode(self.root + seen)):
            return self.seen_as(readlink(self.root + seen)) or seen
        return seen

    def _is_removed(self, seen: str) -> bool:
        while self._removed and seen != os.path.dirname(seen):
            if seen in self._removed:
                return True
            seen = os.path.dirname(seen)
        return False


def _mode(path: str) -> int:
    try:
        return lstat(path).st_mode
    except OSError:
        return 0


def _is_folder(path: str) -> bool:
    try:
        return stat.S_ISDIR(follow_stat(path).st_mode)
    except OSError:
        return False


def _make_folders(path: str) -> None:
    if not _mode(path):
        _make_folders(os.path.dirname(path))
        with contextlib.suppress(FileExistsError):
            mkdir(path)


def _copy(real: str, copy: str, keep: bool) -> None:
    try:
        status = follow_stat(real)
    except OSError:
        return
    if stat.S_ISDIR(status.st_mode):
        _make_folders(copy)
        return
    with _real_open(copy, "wb") as target:
        if keep and stat.S_ISREG(status.st_mode) and status.st_size <= _LARGEST_COPY:
            with _real_open(real, "rb") as source:
                shutil.copyfileobj(source, target)

"""Find the files that the job sends its output to, and read them as they grow."""

import contextlib
import glob
import os
import re
import stat
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path

import psutil

from ..core.deadline import Deadline, call_within
from ..core.errors import InputError
from ..job.command import Command
from ..job.files import Files
from ..job.shell import Script, read_command
from ..job.shell.script import read_called
from ..job.values import inherited
from .relay import path_of

_MOST_FILES = 256
_MOST_NESTING = 4
_BLOCK = 1 << 20
_SEAM = 256
_READING_S = 10
_CLOCK_TICK_S = 0.02  # files are stamped by a coarser clock than ours
# Ray passes its workers' lines on to the driver, and the post-mortem knows where its other logs are.
_RAYS_OWN = re.compile(r"/session_[^/]+/logs/")


@dataclass
class LogFile:
    """A file that the job writes, from `start` on: what stands before that is an earlier run's."""

    path: str
    start: int = 0
    # The last bytes before `start`, and the time of writing, by which a file that was written anew is known.
    seam: bytes = b""
    written_ns: int = 0
    offset: int = 0

    @classmethod
    def from_its_end(cls, path: str) -> "LogFile":
        try:
            with _open(path) as (descriptor, status):
                seam = os.pread(descriptor, _SEAM, max(0, status.st_size - _SEAM))
                return cls(path, status.st_size, seam, status.st_mtime_ns, status.st_size)
        except OSError:
            return cls(path)

    def read_new(self, most_behind: int | None = None) -> bytes:
        """The next block. A reader that has fallen more than `most_behind` bytes behind skips ahead."""
        try:
            with _open(self.path) as (descriptor, status):
                if self._was_rewritten(descriptor, status):
                    self.start, self.seam, self.offset = 0, b"", 0
                self.offset = max(self.offset, status.st_size - (most_behind or status.st_size))
                block = os.pread(descriptor, _BLOCK, self.offset)
        except OSError:
            return b""
        self.offset += len(block)
        return block

    def _was_rewritten(self, descriptor: int, status: os.stat_result) -> bool:
        if status.st_size < self.offset:
            return True
        if not self.start or status.st_mtime_ns == self.written_ns:
            return False
        # A job that fails twice in the same way leaves the same bytes.
        same_seam = os.pread(descriptor, len(self.seam), self.start - len(self.seam)) == self.seam
        return status.st_size == self.start or not same_seam


@contextlib.contextmanager
def _open(path: str) -> Iterator[tuple[int, os.stat_result]]:
    """Open a regular file. Raises OSError for any other, since reading a pipe would take the job's data."""
    if not stat.S_ISREG(os.stat(path).st_mode):
        raise OSError(f"{path} is not a regular file")
    with open(path, "rb", buffering=0) as file:
        yield file.fileno(), os.fstat(file.fileno())


class LogFiles:
    """The files that the script's redirections name, and those that the job's processes are seen to print to."""

    def __init__(self, command: Sequence[str]) -> None:
        self._files: dict[str, LogFile] = {}
        # For a name that only running can tell, as `logs/$(date +%s).log`, the files that matched before the start.
        self._patterns: dict[str, set[str]] = {}
        self._ours = {os.path.realpath(path_of(number)) for number in (1, 2)}
        self._began = time.time() - _CLOCK_TICK_S
        # Commands whose script can't be read yet, as when the job writes it first.
        self._unread: list[Command] = []
        with contextlib.suppress(Exception):  # a script that can't be read is run all the same
            call_within(Deadline.after(_READING_S), lambda: self._expect(command))

    def __iter__(self) -> Iterator[LogFile]:
        return iter(list(self._files.values()))

    def _expect(self, command: Sequence[str]) -> None:
        script = read_command(command, inherited(os.environ), os.getcwd())
        for pattern in set(_redirections(script, self._unread)):
            if "*" in pattern:
                self._patterns[pattern] = set(glob.glob(pattern))
            else:
                self._add(pattern, from_its_end=True)

    def _add(self, path: str, from_its_end: bool) -> None:
        path = os.path.realpath(path)
        is_new = path not in self._files and path not in self._ours and len(self._files) < _MOST_FILES
        if is_new and not _RAYS_OWN.search(path):
            self._files[path] = LogFile.from_its_end(path) if from_its_end else LogFile(path)

    def search_until(self, ended: threading.Event, root: int) -> None:
        """Look at the job's processes, often at first and then ever more rarely."""
        started = time.monotonic()
        while not ended.wait(min(5.0, 0.05 + (time.monotonic() - started) / 10)):
            with contextlib.suppress(psutil.Error):
                job = psutil.Process(root)
                for process in [job, *job.children(recursive=True)]:
                    self._look_at(process)

    def _look_at(self, process: psutil.Process) -> None:
        folder = Path("/proc", str(process.pid))
        with contextlib.suppress(OSError, psutil.Error):
            is_quiet_tee = os.readlink(folder / "fd/1") == os.devnull and process.name() == "tee"
            for number in ("3",) if is_quiet_tee else ("1", "2"):
                if os.path.isfile(path := os.readlink(folder / "fd" / number)):
                    flags = int((folder / "fdinfo" / number).read_text().partition("flags:")[2].split()[0], 8)
                    self._add(path, from_its_end=bool(flags & os.O_APPEND) and not self._is_new_match(path))

    def _is_new_match(self, path: str) -> bool:
        return any(fnmatchcase(path, pattern) and path not in before for pattern, before in self._patterns.items())

    def written(self) -> list[LogFile]:
        """List the files that the job wrote to, after its end.

        A process may have died before it was seen, so a new file of a fitting name counts.
        """
        with contextlib.suppress(Exception):
            call_within(Deadline.after(_READING_S), self._read_what_the_job_wrote)
        for pattern, before in self._patterns.items():
            if not any(fnmatchcase(path, pattern) for path in self._files):
                for path in sorted(set(glob.glob(pattern)) - before):
                    self._add(path, from_its_end=False)
        return [file for file in self if file.read_new(most_behind=1) or file.offset > file.start]

    def _read_what_the_job_wrote(self) -> None:
        """Add the logs of the scripts that are on disk only now."""
        script = Script([replace(command, files=Files()) for command in self._unread])
        for pattern in sorted(set(_redirections(script, []))):
            for path in glob.glob(pattern) if "*" in pattern else [pattern]:
                if os.path.isfile(path) and os.path.getmtime(path) >= self._began:
                    self._add(path, from_its_end=False)


def _redirections(script: Script, unread: list[Command], nesting: int = _MOST_NESTING) -> Iterator[str]:
    """Yield where a script and those that it calls send output. The calls that can't be followed go to `unread`."""
    yield from script.files.redirected
    for command in script.commands if nesting else ():
        try:
            if called := read_called(command, script.budget):
                yield from _redirections(called, unread, nesting - 1)
        except InputError:
            unread.append(command)

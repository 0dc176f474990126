"""Child processes and scratch folders that are gone when the run ends."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from ..core.deadline import Deadline
from . import janitor

OUTPUT_LIMIT = 4 << 20
MARKER = "RLDOCTOR_RUN"
_LONGEST_ROOT = 57  # leaves room for the names of most Unix sockets


class Child:
    """A process in a session of its own. The end of its standard output and error is kept in memory."""

    def __init__(self, process: "subprocess.Popen[bytes]", grace_s: float, forget: Callable[[], None]) -> None:
        self.process = process
        self.grace_s = grace_s
        self._forget = forget
        self._stopped = False
        self._output = bytearray()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self) -> None:
        assert self.process.stdout
        with self.process.stdout as pipe:
            while block := pipe.read(65536):
                self._output += block
                del self._output[:-OUTPUT_LIMIT]

    def output(self) -> str:
        if self.process.poll() is not None:
            self._reader.join(0.3)
        return bytes(self._output).decode(errors="replace")

    def wait(self, deadline: Deadline) -> int | None:
        """The exit status, or None if it is still running."""
        try:
            return self.process.wait(deadline.remaining)
        except subprocess.TimeoutExpired:
            return None

    def stop(self) -> None:
        """End it with its whole process group."""
        if self._stopped:
            return
        self._stopped = True
        if self.grace_s and janitor.signal_group(self.process.pid, signal.SIGTERM):
            self.wait(Deadline.after(self.grace_s))
        janitor.signal_group(self.process.pid, signal.SIGKILL)
        self._forget()
        self.wait(Deadline.after(0.5))  # a process stuck in a sick driver cannot be reaped
        self.close_input()

    def close_input(self) -> None:
        if self.process.stdin:
            with contextlib.suppress(OSError):
                self.process.stdin.close()


class Workspace:
    """Owns all that a run starts or writes. A janitor process cleans up, so that this holds after SIGKILL too."""

    def __init__(self) -> None:
        self._token = os.urandom(6).hex()
        self._lock = threading.RLock()
        self._janitor: subprocess.Popen[bytes] | None = None
        self._children: list[Child] = []
        self._root: Path | None = None
        self._closed = False

    def __enter__(self) -> "Workspace":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def spawn(
        self,
        command: Sequence[str],
        env: Mapping[str, str],
        *,
        cwd: str | Path | None = None,
        pass_fds: Sequence[int] = (),
        grace_s: float = 0,
    ) -> Child:
        """Start a child that ends with the workspace.

        Raises OSError. With `grace_s`, the child gets SIGTERM and that long to tidy up before it is killed.
        """
        # setproctitle, which vLLM and Ray use, would otherwise overwrite the marker.
        env = {**env, MARKER: self._token, "SPT_NOENV": "1", "PYTHONDONTWRITEBYTECODE": "1"}
        with self._lock:
            self._start_janitor()
            process = subprocess.Popen(
                command,
                env=env,
                cwd=cwd,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=pass_fds,
                start_new_session=True,
            )
            self._order(f"watch {process.pid} {grace_s}")
            child = Child(process, grace_s, lambda: self._order(f"forget {process.pid}"))
            self._children.append(child)
            return child

    def folder(self, name: str) -> Path:
        """A private scratch folder, with a path short enough for Unix sockets. Raises OSError if there is no room."""
        with self._lock:
            self._start_janitor()
            self._root = self._root or self._make_root(f"rldoctor-{self._token}", _LONGEST_ROOT)
            path = self._root / name
            path.mkdir(exist_ok=True)
            return path

    def short_folder(self, longest: int) -> Path:
        """A further scratch folder, if possible of at most that many characters, for long socket names."""
        with self._lock:
            self._start_janitor()
            return self._make_root(f"rldoctor-{os.urandom(4).hex()}", longest)

    def _make_root(self, name: str, longest: int) -> Path:
        parents = [path for path in (os.environ.get("TMPDIR"), "/tmp", "/var/tmp", "/dev/shm") if path]
        for parent in sorted(parents, key=lambda path: len(os.path.abspath(f"{path}/{name}")) > longest):
            root = Path(parent, name).absolute()
            with contextlib.suppress(OSError):
                room = os.statvfs(parent)
                if room.f_bavail * room.f_frsize >= 16 << 20:
                    self._order(f"folder {os.fsencode(root).hex()}")
                    root.mkdir(mode=0o700)
                    return root
        raise OSError(f"no temporary folder is writable and has room (tried {', '.join(parents)}); set TMPDIR")

    def _start_janitor(self) -> None:
        if self._closed:
            raise OSError("the run is over")
        self._janitor = self._janitor or subprocess.Popen(
            [sys.executable, "-I", "-S", janitor.__file__, f"{MARKER}={self._token}"],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def _order(self, line: str) -> None:
        with self._lock, contextlib.suppress(OSError, ValueError):
            if self._janitor and self._janitor.stdin:
                self._janitor.stdin.write(f"{line}\n".encode())

    def close(self) -> None:
        with self._lock:
            self._closed = True
            if not (self._janitor and self._janitor.stdin):
                return
            self._janitor.stdin.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._janitor.wait(3 + max((child.grace_s for child in self._children), default=0))
        for child in self._children:
            child.process.poll()
            child.close_input()

"""Pass the job's output on, byte for byte, in a way that survives our own death."""

import contextlib
import fcntl
import os
import select
import stat
import subprocess
import termios
from collections.abc import Callable

BLOCK = 1 << 18
# Waits for the end of its standard error, which comes when we exit or die, and then takes our place. So no writer gets
# SIGPIPE, and nothing is lost of what the job left running in the background.
_UNDERSTUDY = "read -r _ <&2; exec cat"


class Relay:
    """A pipe, or a pseudo-terminal if `target` is a terminal, that leads from the job to `target`."""

    def __init__(self, target: int, say: Callable[[str], None]) -> None:
        self.target = target
        self._say: Callable[[str], None] | None = say
        self.is_terminal = os.isatty(target)
        self.source, self.job_end = _terminal() if self.is_terminal else os.pipe()
        self.open = True
        self.copy_size()
        waiting, self._cue = os.pipe()
        self._understudy = subprocess.Popen(
            ["/bin/sh", "-c", _UNDERSTUDY],
            stdin=self.source,
            stdout=target,
            stderr=waiting,
            env={"PATH": os.defpath + os.pathsep + os.environ.get("PATH", "")},
            start_new_session=True,
        )
        os.close(waiting)

    def fileno(self) -> int:
        return self.source

    def copy_size(self) -> None:
        if self.is_terminal and self.open:
            with contextlib.suppress(OSError):
                fcntl.ioctl(self.source, termios.TIOCSWINSZ, fcntl.ioctl(self.target, termios.TIOCGWINSZ, bytes(8)))

    def pass_on(self) -> bytes:
        """One block, when the source is readable. Empty once the job's side is closed."""
        try:
            block = os.read(self.source, BLOCK)
        except OSError:  # how a pseudo-terminal ends
            block = b""
        if not block:
            self._end()
            return block
        try:
            _write_all(self.target, block)
        except BrokenPipeError:  # our reader left, which the job must notice as it would have without us
            self._end()
        except OSError as error:  # such as a terminal that hung up; the job goes on
            if self._say:
                self._say(f"rldoctor: the job's output is being lost: {error.strerror}")
            self._say = None
        return block

    def hand_over(self) -> None:
        """Leave the rest to the understudy, as our death would."""
        if self.open:
            self.open = False
            os.close(self._cue)
            os.close(self.source)

    def _end(self) -> None:
        self._understudy.kill()
        self._understudy.wait()
        self.hand_over()


def _terminal() -> tuple[int, int]:
    source, job_end = os.openpty()
    settings = termios.tcgetattr(job_end)
    settings[1] &= ~termios.OPOST  # the real terminal translates line ends; doing so twice would change the bytes
    termios.tcsetattr(job_end, termios.TCSANOW, settings)
    return source, job_end


def _write_all(descriptor: int, block: bytes) -> None:
    rest = memoryview(block)
    while rest:
        try:
            rest = rest[os.write(descriptor, rest) :]
        except BlockingIOError:
            select.select([], [descriptor], [])


def needs_relay(target: int) -> bool:
    """A file or a device is given to the job itself, so that it learns of a full disk as it would without us."""
    status = os.fstat(target)
    if stat.S_ISCHR(status.st_mode):
        return os.isatty(target) or os.path.samestat(status, os.stat(os.devnull))
    return not (stat.S_ISREG(status.st_mode) and os.access(path_of(target), os.R_OK))


def path_of(descriptor: int) -> str:
    return f"/proc/self/fd/{descriptor}"

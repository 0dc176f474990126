"""A real terminal of 80x24, with a command running in it as its foreground job."""

import contextlib
import fcntl
import os
import select
import signal
import struct
import subprocess
import termios

from .doctor import clean_env


class Terminal:
    def __init__(self, command, cwd=None, **variables):
        self._ours, theirs = os.openpty()
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
        self.shown = b""
        self.process = subprocess.Popen(
            list(map(str, command)),
            cwd=cwd,
            env=clean_env(TERM="xterm", **variables),
            stdin=theirs,
            stdout=theirs,
            stderr=theirs,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        os.close(theirs)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        os.close(self._ours)

    def type(self, keys):
        os.write(self._ours, keys.encode())

    def _read(self):
        assert select.select([self._ours], [], [], 120)[0], self.shown
        block = b""
        with contextlib.suppress(OSError):  # how a terminal ends
            block = os.read(self._ours, 1 << 16)
        self.shown += block
        return block

    def read_until(self, text):
        while text.encode() not in self.shown:
            assert self._read(), self.shown
        return self.shown.decode(errors="replace")

    def read_to_end(self):
        while self._read():
            pass
        return self.shown.decode(errors="replace")

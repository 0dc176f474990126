"""One command in a scenario, with its own folder, mounts and process table. Nothing of it outlives the `with`."""

import contextlib
import os
import shlex
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

from rldoctor.core.findings import Word

from . import memory_limit, surroundings
from .scenario import LOG, Scenario

LONGEST_RUN_S = 1800
POLL_S = 0.25
READY = b"Application startup complete"
# Signals reach only the main thread, which sets this so that the others stop their jobs too.
INTERRUPTED = threading.Event()
_STARTED = ".started"
_ISOLATE = [
    "env",
    "--default-signal",
    "unshare",
    "--mount",
    "--pid",
    "--fork",
    "--mount-proc",
    "--kill-child",
    "setsid",
]
# The shell is the namespace's first process: when it ends, the kernel ends all the others.
_FIRST_PROCESS = """
set -e
mount -t tmpfs -o size=2g tmpfs /dev/shm
{setup}
set +e
touch {started}
{command}
exit $?
"""


class LabError(Exception):
    """The lab itself is broken, so nothing was measured."""


class Outcome(Word):
    PASSED = "passed"
    FAILED = "failed"
    HUNG = "hung"
    SPOILT = "spoilt"  # it ended well, and its metrics show that it trained in vain


@dataclass
class Sandbox:
    folder: Path
    process: "subprocess.Popen[bytes]"

    @property
    def log(self) -> Path:
        return self.folder / LOG

    def wait(self, patience: float = LONGEST_RUN_S, until_ready: bool = False) -> tuple[Outcome, float]:
        """How it ended, and after how many seconds it did so or was stopped."""
        started = self._wait_for_setup()
        # Every poll that finds a process at work buys time, so a slow machine is never taken for a hang.
        idle = 0.0
        while self.process.poll() is None:
            if INTERRUPTED.is_set():
                raise KeyboardInterrupt
            if until_ready and READY in self.log.read_bytes():
                return Outcome.PASSED, time.time() - started
            idle = max(idle - 3 * POLL_S, 0) if self._at_work() else idle + POLL_S
            if idle > patience or time.time() - started > LONGEST_RUN_S:
                seconds = time.time() - started
                self._interrupt()
                return Outcome.HUNG, seconds
            self._wait_for_exit(POLL_S)
        got_through = self.process.returncode == 0 and not until_ready
        return Outcome.PASSED if got_through else Outcome.FAILED, time.time() - started

    def _wait_for_setup(self) -> float:
        stamp = self.folder / _STARTED
        while not stamp.exists():
            if self.process.poll() is not None and not stamp.exists():
                raise LabError(f"the set-up failed: {self.log.read_text(errors='replace').strip()}")
            time.sleep(0.01)
        return stamp.stat().st_mtime

    def _wait_for_exit(self, seconds: float) -> None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(seconds)

    def _at_work(self) -> bool:
        """The job's own /proc lists just its processes, and is far cheaper to go through than the machine's."""
        stats = Path(f"/proc/{self.process.pid}/root/proc").glob("[0-9]*/stat")
        try:
            return any(stat.read_bytes().rpartition(b") ")[2].startswith((b"R", b"D")) for stat in stats)
        except OSError:  # a process has just ended
            return True

    def _first_process(self) -> list[psutil.Process]:
        """The shell that leads the job's process group, unless it has ended."""
        return psutil.Process(self.process.pid).children() if self.process.poll() is None else []

    def _interrupt(self) -> None:
        """Ctrl-C, as the user would press it in the end. The log then shows where the job stood."""
        for first in self._first_process():
            os.killpg(first.pid, signal.SIGINT)
        self._wait_for_exit(10)

    def stop(self) -> None:
        for first in self._first_process():
            with contextlib.suppress(psutil.NoSuchProcess):
                first.kill()
        self._wait_for_exit(30)
        self.process.kill()
        self.process.wait()


@contextlib.contextmanager
def sandbox(scenario: Scenario, command: str, node: Sequence[str], cache: Path) -> Iterator[Sandbox]:
    """`node` is the prefix that puts a command on the machine whose network it shall have."""
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="lab")))
        surroundings.furnish(folder, scenario, cache)
        setup = scenario.setup
        if scenario.memory_limit_mib:
            entrance = stack.enter_context(memory_limit.limited_to(scenario.memory_limit_mib))
            setup += f"echo 0 >{shlex.quote(str(entrance))}\n"
        with open(folder / LOG, "ab") as log:
            process = subprocess.Popen(
                [*node, *_ISOLATE, "bash", "-c", _FIRST_PROCESS.format(setup=setup, started=_STARTED, command=command)],
                cwd=folder,
                env=surroundings.variables(scenario, folder, cache),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        box = Sandbox(folder, process)
        stack.callback(box.stop)
        yield box

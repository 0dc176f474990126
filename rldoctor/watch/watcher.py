"""Watch one job from its start to its exit, and tell the user what goes wrong."""

import contextlib
import os
import signal
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from ..children.workspace import Workspace
from ..core.text import duration, one_line, safe
from ..logs import Diagnosis, Ending, Explanation
from .logfiles import LogFile, LogFiles
from .lookout import Lookout
from .postmortem import Baseline, with_machine_evidence
from .processes import MARKER, end_job, job_processes
from .record import Record
from .supervisor import Exit, Supervisor

HUNG = 124  # as timeout(1) exits
_SILENT_FAILURES = ("rollout-mismatch", "no-learning-signal")
_READ_EVERY_S = 0.1
_MOST_BEHIND = 8 << 20


@dataclass(frozen=True)
class Wishes:
    hang_after: float | None = None
    kill_hung: bool = False
    cause_folders: Sequence[str] = ()


def watch(
    command: Sequence[str], wishes: Wishes, say: Callable[[str], None], render: Callable[[Explanation], str]
) -> Exit:
    """Run the job to its exit. Raises OSError if the command cannot be started."""
    with Workspace() as workspace:
        return _Watcher(command, wishes, workspace, say, render).run()


class _Watcher:
    def __init__(
        self,
        command: Sequence[str],
        wishes: Wishes,
        workspace: Workspace,
        say: Callable[[str], None],
        render: Callable[[Explanation], str],
    ) -> None:
        self._command, self._wishes, self._workspace = command, wishes, workspace
        self._print, self._render = say, render
        self._said: list[bytes] = []
        self._token = os.urandom(6).hex()
        self._baseline = Baseline.now()
        self._log_files = LogFiles(command)
        self._record = Record(workspace, self._log_files, wishes.cause_folders)
        self._lookout = Lookout(wishes.cause_folders, self._tell_of_trouble)
        self._supervisor = Supervisor(self._take_output, self._tick, self._say)
        self._own_files = {number: LogFile.from_its_end(path) for number, path in self._supervisor.files.items()}
        self._ended = threading.Event()
        self._follower: threading.Thread | None = None
        self._hang: threading.Thread | None = None
        self._is_stalled = self._was_killed = False

    def run(self) -> Exit:
        env = dict(os.environ)
        if self._wishes.hang_after:
            env.setdefault("PYTHONUNBUFFERED", "1")  # into a pipe Python writes in blocks, which looks like silence
            env[MARKER] = self._token
        try:
            exited = self._supervisor.run(self._command, env, self._begin)
        finally:
            self._ended.set()
        if self._hang and self._was_killed:
            self._hang.join()
            return replace(exited, status=HUNG)
        if self._follower:
            self._follower.join(5)
        if signal.SIGINT not in exited.signals_received and exited.status != -signal.SIGPIPE:
            self._tell_of_exit(exited)  # otherwise the user pressed Ctrl-C, or stopped reading
        return exited

    def _say(self, text: str) -> None:
        self._said.append(text.encode(errors="replace"))
        self._print(text)

    def _begin(self, pid: int) -> None:
        _in_background(self._log_files.search_until, self._ended, pid)
        self._follower = _in_background(self._follow_files)

    def _take_output(self, stream: int, block: bytes) -> None:
        self._record.add(stream, block)
        self._lookout.take(stream, block)

    def _follow_files(self) -> None:
        is_over = False
        while not is_over:
            is_over = self._ended.wait(_READ_EVERY_S)
            for stream, file in self._own_files.items():
                while block := file.read_new(_MOST_BEHIND if is_over else None):
                    for words in self._said:  # our own may go to the same file
                        block = block.replace(words, b"\n" * words.count(b"\n"))
                    if block.strip():
                        self._take_output(stream, block)
            for file in self._log_files:
                if block := file.read_new(_MOST_BEHIND):
                    self._lookout.take(file.path, block)

    def _tick(self, pid: int) -> None:
        limit = self._wishes.hang_after
        was_stalled, self._is_stalled = self._is_stalled, self._lookout.look() >= (limit or float("inf"))
        if self._is_stalled and not was_stalled and not self._was_killed:
            self._hang = _in_background(self._handle_hang, pid)

    def _handle_hang(self, pid: int) -> None:
        from .stuck import describe_stuck

        missing = "progress" if self._lookout.has_progressed else "output"
        opening = f"rldoctor: no {missing} for {duration(self._wishes.hang_after or 0)}."
        opening += "" if self._wishes.kill_hung else " The job is left running."
        try:
            stacks = describe_stuck(job_processes(pid, self._token), self._workspace)
            self._say(f"{opening} Its processes, rarest first:\n{stacks}")
        except Exception as error:
            self._say(f"{opening} Its processes could not be read: {one_line(str(error))}")
        if not self._wishes.kill_hung or self._ended.is_set():
            return
        if not self._is_stalled:
            self._say("rldoctor: the job has moved again, and is left running.")
            return
        self._was_killed = True
        with contextlib.suppress(Exception):
            # Explained first, since dying processes print errors that had no part in the hang.
            if (told := self._record.explain(self._baseline.at)).root_cause:
                self._say(self._render(told))
        self._say(f"rldoctor: ending the hung job, as --kill-hung asks; the exit status is {HUNG}.")
        end_job(pid, self._token)

    def _tell_of_trouble(self, trouble: Diagnosis) -> None:
        signs = "".join(f"\n  {one_line(evidence.text, 200)}" for evidence in trouble.evidence[:1])
        self._say(safe(f"\nrldoctor: {trouble.cause}: {trouble.message}{signs}\nFix: {trouble.fix}"))

    def _tell_of_exit(self, exited: Exit) -> None:
        if exited.status:
            self._say(f"\nrldoctor: the job {exited.describe()}.")
        elif exited.left_running:
            self._say("rldoctor: the command has exited. What it left running goes on printing, but is not watched.")
        try:
            told = self._record.explain(self._baseline.at)
            if not exited.status and told.ending not in (Ending.CRASHED, Ending.KILLED):
                if told.root_cause and told.root_cause.cause in _SILENT_FAILURES:
                    self._lookout.tell(told.root_cause)
                return
            if not exited.status:
                self._say(
                    "\nrldoctor: the job died, though its command exited with status 0. A script hides a failure behind"
                    " `| tee` unless it has `set -o pipefail`, and before a later command unless it has `set -e`."
                )
            files = [file.path for file in (*self._own_files.values(), *self._log_files)]
            told = with_machine_evidence(told, exited, self._baseline, files, self._wishes.cause_folders)
            self._say(self._render(told))
        except Exception as error:
            self._say(f"rldoctor: the job's output could not be explained: {one_line(str(error))}")


def _in_background(work: Callable[..., None], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread

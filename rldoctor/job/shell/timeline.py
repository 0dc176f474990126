"""When each command starts and ends: background jobs, `wait` and `kill`."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple

from ..command import Command
from ..program import Span

Branches = frozenset[tuple[int, bool]]


@dataclass
class ShellJob:
    """A command or a group of them that the script starts, by its steps."""

    starts: int
    ends: int | None = None
    # Of a background job: the subshell that can wait for it, and the conditions that it was started under.
    shell: int | None = None
    branches: Branches = frozenset()


class Stop(NamedTuple):
    job: int  # the step at which it started
    step: int
    killed: bool
    certain: bool


class Timeline:
    """A false overlap looks like a clash, and a false end like a missing server, so a doubtful stop is kept as such."""

    def __init__(self) -> None:
        self.step = 0
        self.records: list[tuple[Command, tuple[ShellJob, ...]]] = []
        self.stops: list[Stop] = []
        self.background: list[ShellJob] = []
        self._enclosing: list[ShellJob] = []
        self._shell = 0  # the step at which this subshell began
        self._has_exit_trap = False

    def record(self, command: Command) -> None:
        self.step += 1
        self.records.append((command, (*self._enclosing, ShellJob(self.step, self.step))))

    @contextmanager
    def job(self) -> Iterator[ShellJob]:
        self.step += 1
        job = ShellJob(self.step)
        self._enclosing.append(job)
        try:
            yield job
        finally:
            self._enclosing.pop()

    def leave_running(self, job: ShellJob, branches: Branches) -> None:
        job.shell, job.branches = self._shell, branches
        self.background.append(job)

    def disown(self) -> None:
        if self.background:
            self.background[-1].shell = None

    def trap_exit(self) -> None:
        self._has_exit_trap = True

    @contextmanager
    def subshell(self) -> Iterator[None]:
        self.step += 1
        outer = self._shell, self._has_exit_trap
        self._shell, self._has_exit_trap = self.step, False
        try:
            yield
        finally:
            if self._has_exit_trap:
                self.may_stop([job for job in self.background if job.starts > self._shell])
            self._shell, self._has_exit_trap = outer

    def own_jobs(self) -> list[ShellJob]:
        return [job for job in self.background if job.shell == self._shell]

    def stop(self, jobs: Collection[ShellJob], branches: Branches, *, killed: bool) -> None:
        self.stops += [Stop(job.starts, self.step, killed, branches <= job.branches) for job in jobs]

    def may_stop(self, jobs: Collection[ShellJob]) -> None:
        """Note that this step may stop these jobs.

        Within a later job, it counts from that job's start, by which the two are compared.
        """
        for job in jobs:
            step = next((later.starts - 1 for later in self._enclosing if later.starts > job.starts), self.step)
            self.stops.append(Stop(job.starts, step, killed=True, certain=False))

    def commands(self) -> list[Command]:
        stops: dict[int, list[Stop]] = {}
        for stop in self.stops:
            stops.setdefault(stop.job, []).append(stop)
        commands, foreground = [], set()
        for command, jobs in self.records:
            command = replace(command, spans=_spans(jobs, stops))
            # A loop that tries again adds nothing to its first try.
            if not (
                command.conditional and command.spans[0].ends is not None and (command.words, command.cwd) in foreground
            ):
                commands.append(command)
            if not command.conditional and command.spans[0].ends is not None:
                foreground.add((command.words, command.cwd))
        return commands


def _spans(jobs: tuple[ShellJob, ...], stops: dict[int, list[Stop]]) -> tuple[Span, ...]:
    """What a job leaves in the background outlives it, unless the job is killed."""
    spans = [Span(jobs[-1].starts, jobs[-1].ends)]
    for job in reversed(jobs[:-1]):
        inner, own = spans[0], stops.get(job.starts, [])
        if outlives := inner.ends is None:
            own = [stop for stop in own if stop.killed]
        ends = next((stop.step for stop in own if stop.certain), None if outlives else job.ends)
        doubts = [stop.step for stop in own[:1]] + ([inner.may_end] if outlives and inner.may_end else [])
        spans.insert(0, Span(job.starts, ends, min(doubts, default=None)))
    return tuple(spans)

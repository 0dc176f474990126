"""Set aside what the job lived through.

Any later progress outlives a warning. An error is outlived by progress of its own process, or by several steps of any.
An uncaught exception is outlived only by the process that printed it: the others can print on for a while.
"""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence

from ..causes import Role
from .attempts import SUSTAINED_STEPS
from .events import Event, Excuse, Force, Grade
from .force import is_side_work
from .lines import Line, Writer
from .logfile import LogFile
from .milestones import PROGRESS, Kind, Milestone

_SERVER_CODE = re.compile(r"uvicorn|fastapi|starlette|entrypoints|vllm_serve|http_server")
_ENGINE_DEATH = re.compile(r"EngineDeadError|fatal error|Background loop|died unexpectedly|(?i:sigquit)|Shutting down")
_DYING_LINES = 60
# How a script's `kill` of a server that it started with srun shows.
_STEP_STOPPED = re.compile(r"\*\*\* STEP \S+ ON \S+ CANCELLED AT \S+ \*\*\*")
# Enough milestones to count steps by, however long the log.
_RECENT = 50
_BY_PROGRESS = (Excuse.PROGRESS, Excuse.OTHERS_PROGRESS)


def mark_survivors(files: Sequence[LogFile], events_of: dict[LogFile, list[Event]]) -> None:
    streams = defaultdict(list)
    for file in files:
        streams[file.stream].append(file)
    finished = {file.stream for file in files if file.reached(Kind.FINISH)}
    for file, all_events in events_of.items():
        events = [event for event in all_events if not event.excuse and event.grade is not Grade.HARMLESS]
        progress = _Progress(file, streams[file.stream])
        for event in events:
            event.excuse = progress.outlived(event)
        _mark_recurring(events)
        for event in _outlived_by_the_finish(file, events, finished):
            event.excuse = event.excuse or Excuse.FINISHED


class _Progress:
    """The progress that one file shows, with that of the same job's other output stream."""

    def __init__(self, file: LogFile, stream: Sequence[LogFile]) -> None:
        self._file = file
        elsewhere = [each for other in stream if other is not file for each in other.reached(*PROGRESS)]
        self._elsewhere = {milestone.since for milestone in elsewhere}
        # A step whose loss is NaN is no progress.
        progress = [each for each in (*elsewhere, *file.reached(*PROGRESS)) if each.line not in file.matches]
        self._of_process: defaultdict[str, list[Milestone]] = defaultdict(list)
        for milestone in progress:
            self._of_process[milestone.line.process].append(milestone)
        self._any = progress[-_RECENT:]
        self._steps = [each for each in progress if each.kind is Kind.STEP][-_RECENT:]
        self._cleared_at: dict[str, int] = {}

    def outlived(self, event: Event) -> Excuse | None:
        if event.match and event.is_wait and self._was_cleared(event, event.match.rule.signature.cleared_by):
            return Excuse.WAIT_ENDED
        if self._any_progress_will_do(event):
            return Excuse.PROGRESS if self._after(event, self._any) else None
        is_uncaught = event.force is Force.FATAL and event.traceback is not None
        if is_uncaught and event.line.writer is Writer.UNNAMED:
            return None  # only a new attempt can follow
        if (is_uncaught or event.force is Force.ERROR) and self._own_progress(event):
            return Excuse.PROGRESS
        if event.line.writer is Writer.KERNEL or (is_uncaught and event.line.writer is Writer.RANK):
            return None
        return Excuse.OTHERS_PROGRESS if self._steps_after(event) >= SUSTAINED_STEPS else None

    def _any_progress_will_do(self, event: Event) -> bool:
        if event.force is Force.ERROR:
            return event.is_wait or is_side_work(event) or not (event.has_frames or event.is_known)
        return event.force is Force.WARNING and event.grade is not Grade.CLUE

    def _steps_after(self, event: Event) -> int:
        """Count the steps, each of which may show both as a bar and as a line of metrics."""
        later = self._after(event, self._steps)
        return max(sum(each.is_bar for each in later), sum(not each.is_bar for each in later))

    def _after(self, event: Event, milestones: Iterable[Milestone]) -> list[Milestone]:
        return [milestone for milestone in milestones if self._is_after(milestone.since, event.line)]

    def _is_after(self, line: Line, other: Line) -> bool:
        """Compare two lines by their stamps. Without stamps, only lines of one file can be compared."""
        if line.is_stamped and other.is_stamped and abs((line.time or 0) - (other.time or 0)) > 1:
            return (line.time or 0) > (other.time or 0)
        return line not in self._elsewhere and line.index > other.index

    def _own_progress(self, event: Event) -> list[Milestone]:
        own = self._after(event, self._of_process[event.line.process][-_RECENT:])
        if any(milestone.kind is Kind.SERVING for milestone in own) and not self._is_live_server(event):
            return [milestone for milestone in own if milestone.kind is not Kind.SERVING]
        return own

    def _is_live_server(self, event: Event) -> bool:
        """Whether served requests count for it. A server answers a few after its engine has died."""
        after = self._file.lines[event.line.index : event.last_line.index + _DYING_LINES]
        if any(_ENGINE_DEATH.search(line.message, 0, 500) for line in after):
            return False
        return bool(event.line.process or event.line.level or _SERVER_CODE.search(self._file.context(event.line)))

    def _was_cleared(self, event: Event, pattern: str) -> bool:
        if pattern not in self._cleared_at:
            search = re.compile(pattern).search
            lines = reversed(self._file.lines)
            self._cleared_at[pattern] = next((line.index for line in lines if search(line.message[:2000])), -1)
        return self._cleared_at[pattern] > event.line.index


def _mark_recurring(events: list[Event]) -> None:
    """Make a warning of each error whose like the job has lived through before."""
    survived = {_kind_of(event) for event in events if event.excuse in _BY_PROGRESS and not event.is_wait}
    for event in events:
        if not event.excuse and event.force is Force.ERROR and _kind_of(event) in survived:
            event.force = Force.WARNING


def _kind_of(event: Event) -> Hashable:
    words = re.sub(r"\d+", "", event.line.message[:60])[:30]
    return event.match.rule if event.match and event.is_known else words


def _outlived_by_the_finish(file: LogFile, events: list[Event], finished_streams: set[str]) -> list[Event]:
    """Find what a job that finished had caught, and the noise of its shutting down."""
    if not finished_streams:
        return []
    finish = max((each.line.index for each in file.reached(Kind.FINISH)), default=-1)
    aborts = [each for each in file.reached(Kind.ABORT) if not _STEP_STOPPED.search(each.line.message)]
    next_run = [*file.reached(Kind.LAUNCH), *file.reached(Kind.STEP)[-SUSTAINED_STEPS:][:1]] if finish >= 0 else []
    # A server never ends by itself, and the other stream of a finished job has no finish of its own.
    expects_finish = file.stream not in finished_streams and not file.reached(Kind.SERVING)
    failed_later = any(each.line.index > finish for each in (*aborts, *next_run)) or any(
        event.line.index > finish and _fails_a_finished_job(event, expects_finish or finish >= 0) for event in events
    )
    return [
        event
        for event in events
        if (not failed_later or event.line.index < finish)
        and not (event.force is Force.FATAL and event.traceback and event.line.writer is Writer.RANK)
    ]


def _fails_a_finished_job(event: Event, errors_count: bool) -> bool:
    if event.excuse or event.force is Force.WARNING or event.line.writer is Writer.WORKER:
        return False
    if event.force is Force.FATAL:
        return bool(event.traceback) or (event.role is Role.KILL and event.grade is Grade.CERTAIN)
    return errors_count and event.is_own_error and bool(event.traceback or event.is_known)

"""Set aside what belongs to earlier attempts: runs that were appended to one file, and torchrun's restarts."""

import itertools
import re
from collections.abc import Sequence

from ..causes import Role
from .events import Event, Excuse, Force, Grade
from .force import ended_hydra
from .lines import Line, Writer
from .logfile import LogFile
from .milestones import PROGRESS, Kind

# Fewer steps than this may be output that was still on its way when a process died.
SUSTAINED_STEPS = 3
_OPENING_LINES, _SHORTEST_OPENING = 6, 20
# Each rank may print the opening within these. A line that comes later too is routine, and opens nothing.
_START_UP_LINES = 40
_NO_DIGITS = str.maketrans("", "", "0123456789")
_ATTEMPT_FOLDER = re.compile(r"(.*)/attempt_(\d+)/")


def mark_earlier_attempts(files: Sequence[LogFile], events_of: dict[LogFile, list[Event]]) -> None:
    superseded = _in_earlier_folders(files)
    for file, events in events_of.items():
        start = len(file.lines) if file in superseded else _last_start(file, events)
        for event in events:
            if event.line.index < start and event.grade is not Grade.HARMLESS:
                event.excuse = Excuse.EARLIER_ATTEMPT


def _last_start(file: LogFile, events: list[Event]) -> int:
    """Find the index of the line at which the file's last attempt starts; -1 if there is only one."""
    ends = [each.line.index for each in file.reached(Kind.ABORT)]
    ends += [event.last_line.index for event in events if _ended_the_program(event)]
    ends += _ends_of_a_lone_rank(file, events)
    first_step = next((each.line.index for each in file.reached(Kind.STEP)), len(file.lines))
    # After a job has trained, what a later command misses is that job's output.
    failures = [
        event
        for event in events
        if event.force is not Force.WARNING
        and (event.grade <= Grade.SYMPTOM or event.role is Role.INTERRUPT)
        and not (event.role is Role.MISSING and event.line.index > first_step)
    ]
    after_an_end = (find(file, ends, failures) for find in (_start_by_banner, _start_by_opening, _start_by_steps))
    return max(*after_an_end, _start_by_deaths(file, failures), _start_by_interrupt(file, failures))


def _ended_the_program(event: Event) -> bool:
    return event.force is Force.FATAL and event.traceback is not None and event.line.writer is Writer.UNNAMED


def _ends_of_a_lone_rank(file: LogFile, events: list[Event]) -> list[int]:
    """Find the deaths of a program that is a group of one, as with a colocated engine and no launcher."""
    deaths = [event for event in events if event.force is Force.FATAL and event.traceback and event.line.rank == 0]
    if not deaths or any(line.rank or line.writer in (Writer.WORKER, Writer.LAUNCHER) for line in file.lines):
        return []
    return [event.last_line.index for event in deaths]


def _start_by_banner(file: LogFile, ends: list[int], failures: list[Event]) -> int:
    """Find the last launch that led somewhere. A launch alone proves nothing: it may be another node's."""
    last_progress = max((each.since.index for each in file.reached(*PROGRESS)), default=-1)
    last_failure = max((event.line.index for event in failures), default=-1)
    last_own_error = max((event.line.index for event in failures if event.is_own_error), default=-1)
    start = -1
    for banner in file.reached(Kind.LAUNCH, Kind.IMPORT, Kind.AFTER_SILENCE):
        index = banner.line.index
        if banner.line.writer is not Writer.WORKER and any(start < end < index for end in ends):
            start = index if max(last_progress, last_failure) > index else start
        elif banner.kind is not Kind.IMPORT and max(last_progress, last_own_error) > index:
            start = index
    return start


def _start_by_opening(file: LogFile, ends: list[int], failures: list[Event]) -> int:
    """Find where the file's first lines come again after an end, as when a program with no banner is run again."""
    outcomes = [each.since.index for each in file.reached(Kind.STEP, Kind.FINISH)]
    outcomes += [event.first_line.index for event in failures if event.is_own_error and event.role is not Role.MISSING]
    last_outcome = max(outcomes, default=-1)
    ends = [end for end in ends if end < last_outcome]
    if not ends:
        return -1
    opening = _opening(file) - {_shape(line) for line in file.lines[_START_UP_LINES : min(ends)]}
    again = (line.index for line in reversed(file.lines[min(ends) + 1 : last_outcome]) if _shape(line) in opening)
    last_again = next(again, -1)
    return max((end + 1 for end in ends if end < last_again), default=-1)


def _opening(file: LogFile) -> set[str]:
    """Return the shapes of the file's first lines, unless it starts in the middle of a run."""
    eventful = {*file.traceback_of, *(each.line for each in file.reached(Kind.LOOP, *PROGRESS))}
    first = itertools.takewhile(lambda line: line not in eventful, file.lines[:_OPENING_LINES])
    return {_shape(line) for line in first if line.writer is Writer.UNNAMED and len(line.message) >= _SHORTEST_OPENING}


def _shape(line: Line) -> str:
    return line.message[:200].translate(_NO_DIGITS)


def _start_by_steps(file: LogFile, ends: list[int], failures: list[Event]) -> int:
    """Find the first step of a run that began, with no banner, after the program had ended."""
    steps = file.reached(Kind.STEP)
    aborts = {each.line.index for each in file.reached(Kind.ABORT)}
    first_bar = next((each.line.index for each in file.milestones if each.is_bar), len(file.lines))
    last_own_error = max((event.line.index for event in failures if event.is_own_error), default=-1)
    for end in sorted(ends, reverse=True):
        # Metrics wait in standard output's buffer until the program exits. Bars go out at once, as tracebacks do.
        later = [each for each in steps if each.since.index > end and (each.is_bar or end < first_bar)]
        later = [each for each in later if end in aborts or each.line.writer is not Writer.WORKER]
        if len(later) >= SUSTAINED_STEPS or (len(later) == 2 and later[-1].line.index < last_own_error):
            return later[0].line.index
    return -1


def _start_by_deaths(file: LogFile, failures: list[Event]) -> int:
    """Find where the same program was run again, with no banner, to die of something else."""
    aborts = [each.line.index for each in file.reached(Kind.ABORT)]
    deaths = sorted(filter(_ended_the_program, failures), key=lambda event: event.line.index)
    start, programs = -1, set()
    for first, second in itertools.pairwise(event for event in deaths if event.role is not Role.REPORT):
        programs.add(program_of(first))
        between = [index for index in aborts if first.line.index < index < second.line.index]
        is_another = program_of(second) in programs and first.line.message != second.line.message
        if is_another and (between or ended_hydra(second)):
            start = max([first.last_line.index, *between]) + 1
    return start


def _start_by_interrupt(file: LogFile, failures: list[Event]) -> int:
    """Find where a run that was stopped with Ctrl-C was followed, with no banner, by one that failed."""
    errors = [event for event in failures if event.is_own_error and event.is_plain]
    last = max(errors, key=lambda event: event.line.index, default=None)
    if not last:
        return -1
    stops = (event.last_line.index for event in failures if event.role is Role.INTERRUPT)
    stop = max((index for index in stops if index < last.first_line.index), default=None)
    if stop is None:
        return -1
    # Ctrl-C sets off many errors, but none that shows its own cause, and it starts no bar afresh.
    bars = (each.line for each in file.reached(Kind.LOOP) if stop < each.line.index <= last.first_line.index)
    return stop + 1 if last.grade is Grade.CERTAIN or any("[00:00<" in bar.message for bar in bars) else -1


def program_of(event: Event) -> str:
    """Name the file at which its traceback starts."""
    frames = event.traceback.frames if event.traceback else []
    return next((frame.file.rpartition("/")[2] for frame in frames if "runpy" not in frame.file), "")


def _in_earlier_folders(files: Sequence[LogFile]) -> set[LogFile]:
    """Find the files of attempts that torchrun restarted. It gives each attempt a folder."""
    attempts = {file: (found[1], int(found[2])) for file in files if (found := _ATTEMPT_FOLDER.match("/" + file.name))}
    last = dict(sorted(attempts.values()))
    return {file for file, (run, number) in attempts.items() if number < last[run]}

"""Decide how the job ended, from the events that it did not live through."""

from collections.abc import Sequence

from ..causes import Role
from .events import Event, Excuse, Force, Grade
from .explanation import Ending
from .lines import Writer
from .logfile import LogFile
from .milestones import Kind
from .unresolved import is_last

# A launcher may report the ranks that Ctrl-C stopped a few lines before it reports the Ctrl-C.
_REPORTED_WITHIN = 40


def find_ending(files: Sequence[LogFile], events: Sequence[Event]) -> tuple[Ending, Event | None]:
    """Return the ending, and the first of the ordered events that shows it. What Ctrl-C set off is excused."""
    deaths = [event for event in events if event.force is Force.FATAL and not event.excuse]
    if interrupt := _interrupt(deaths):
        for event in events:
            if (
                not event.excuse
                and not _is_stuck(event)
                and event is not interrupt
                and _is_set_off_by(interrupt, event)
            ):
                event.excuse = Excuse.STOPPING
        return Ending.INTERRUPTED, interrupt
    for event in deaths:
        if event.role is Role.INTERRUPT:
            event.excuse = Excuse.STOPPING  # a launcher stops the rest of a failed job with the same signal
        else:
            return Ending.KILLED if event.role is Role.KILL else Ending.CRASHED, event
    last = {_last_word(file) for file in files}
    if Kind.ABORT in last and any(not event.excuse and event.force is Force.ERROR for event in events):
        return Ending.CRASHED, None
    return Ending.FINISHED if last & {Kind.FINISH, Kind.EXIT} else Ending.UNKNOWN, None


def _interrupt(deaths: list[Event]) -> Event | None:
    """Find the interrupt that ended the job, if no other death is more than its effect."""
    interrupts = [event for event in deaths if event.role is Role.INTERRUPT or _is_stuck(event)]
    if interrupts and all(_is_set_off_by(interrupts[0], event) for event in deaths):
        return interrupts[0]
    return None


def _is_stuck(event: Event) -> bool:
    """Whether it is a Ctrl-C whose traceback shows a wait that a signature knows."""
    return event.match is not None and event.line.message.startswith("KeyboardInterrupt")


def _is_set_off_by(interrupt: Event, event: Event) -> bool:
    if event.role is Role.INTERRUPT or _is_stuck(event):
        return True
    if event.role is Role.KILL and event.grade is Grade.CERTAIN:
        return False
    is_vague = event.grade in (Grade.SYMPTOM, Grade.FAINT) and event.role is not Role.AFTERMATH
    if event.file is not interrupt.file:
        return is_vague or event.role is Role.KILL
    distance = interrupt.first_line.index - event.line.index
    return distance < 0 or (is_vague and event.role is Role.REPORT and distance < _REPORTED_WITHIN)


def _last_word(file: LogFile) -> Kind | None:
    said = file.reached(Kind.LAUNCH, Kind.ABORT, Kind.FINISH, Kind.EXIT)
    return said[-1].kind if said else None


def settled(ending: Ending, root: Event | None) -> Ending:
    """Return the ending as the root cause shows it: a program whose last words are its own error has crashed."""
    if root and ending is Ending.CRASHED and root.role is Role.KILL:
        return Ending.KILLED
    has_failed = root and root.is_own_error and root.force is Force.ERROR and root.line.writer is not Writer.WORKER
    is_running = root and any(each.line.index >= root.line.index for each in root.file.reached(Kind.STEP))
    is_open = ending in (Ending.UNKNOWN, Ending.FINISHED)
    return Ending.CRASHED if root and is_open and has_failed and not is_running and is_last(root) else ending

"""Choose what counts in logs that show no death: those of a job that hangs or still runs, and excerpts.

A healthy job's log can be cut at any line, so an error counts only if it is known to be grave, or if it is the last
thing that the program itself printed. A wait counts once it repeats, and a retry once the log ends in its third try.
"""

import re

from ..causes import Role
from .events import Event, Force, Grade
from .force import is_in_training, is_side_work, says_it_carries_on
from .lines import Writer
from .milestones import Kind

_LAST_LINES = 5
_LONGEST_EXCERPT = 100
_VAIN_TRIES = 3
_TRY = re.compile(r"(?i)\b(?:retry|attempt) #?(\d+)\b")


def unresolved(live: list[Event]) -> list[Event]:
    errors = [event for event in live if event.force is not Force.WARNING and _counts(event, live)]
    last_words = (event for event in live if event.match and event.grade <= Grade.SYMPTOM and _ends_an_excerpt(event))
    return errors or _vain_retries(live) or list(last_words)


def _vain_retries(live: list[Event]) -> list[Event]:
    """Find the warnings of a peer that does not answer, if the log ends in them and their count of tries has risen."""
    waits = (event for event in live if event.role is Role.AFTERMATH and event.grade <= Grade.GENERIC)
    tries = {
        event: found[1] for event in waits if not is_side_work(event) and (found := _TRY.search(event.line.message))
    }
    return list(tries) if len(set(tries.values())) >= _VAIN_TRIES and any(map(is_last, tries)) else []


def _counts(event: Event, live: list[Event]) -> bool:
    if event.match and event.is_wait:
        repeats = sum(other.match is not None and other.match.rule is event.match.rule for other in live)
        return repeats > 1 or (is_last(event) and not is_in_training(event))
    if _is_in_an_excerpt(event):
        return bool(event.match or event.traceback) or is_last(event)
    if is_side_work(event):
        return False
    if event.match and event.grade is not Grade.GENERIC:
        return True
    if event.has_frames:
        return event.is_plain and is_last(event)
    # A program does not indent its last words, as it does what a tool answered.
    is_quoted = not event.match and event.line.indent > 0 and event.line.message.lower().startswith("error")
    is_routine = event.line.writer is Writer.WORKER or is_quoted or (not event.match and is_in_training(event))
    return not is_routine and is_last(event)


def _is_in_an_excerpt(event: Event) -> bool:
    """Whether its file shows nothing of a job's start or course, so that someone chose these lines."""
    file = event.file
    return len(file.lines) < _LONGEST_EXCERPT and not file.reached(Kind.LAUNCH, Kind.IMPORT, Kind.LOOP, Kind.STEP)


def _ends_an_excerpt(event: Event) -> bool:
    return _is_in_an_excerpt(event) and not event.traceback and not says_it_carries_on(event.line) and is_last(event)


def is_last(event: Event) -> bool:
    """Whether little but the rest of its own message follows it."""
    last = event.traceback.lines[-1] if event.traceback else event.line
    after = event.file.lines[last.index + 1 : last.index + 4 * _LAST_LINES]
    is_near_the_end = sum(bool(line.message) for line in after) < _LAST_LINES
    return is_near_the_end and all(line.excerpt == last.excerpt and line.level != "INFO" for line in after)

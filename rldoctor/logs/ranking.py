"""Find the root cause: of the events that the job's ending can be traced to, the one that explains the rest.

An uncaught exception or a kill speaks for itself, and gives way only to a known error before it. A death that says only
that something else went wrong can be traced to any error. Among the suspects a cause beats its symptoms, a certain
one beats a guess, and then the earliest wins.
"""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from ..causes import Role
from .attempts import program_of
from .events import Event, Excuse, Force, Grade
from .explanation import Ending
from .force import is_side_work, says_it_carries_on
from .lines import Writer
from .milestones import Kind
from .unresolved import unresolved

# A kill takes effect within seconds, so it hardly explains what happened this long before it.
_KILL_TAKES_S = 120


class _Doubt(IntEnum):
    """How little an event says of why the job ended."""

    NONE = 0
    GUESS = 1
    # A wait, a broad network error, or an error that no signature knows and that was probably caught.
    WEAK_GUESS = 2
    SYMPTOM = 3
    COMPLAINT = 4
    REPORT = 5


class Verdict(NamedTuple):
    root: Event
    # The log gives a reason to think that something else came first.
    is_contested: bool = False
    # The failure that the root is only a clue to.
    explains: Event | None = None


def find_root(events: Sequence[Event], ending: Ending, death: Event | None) -> Verdict | None:
    """Rank the ordered events, given the ending and the first death among them."""
    live = [event for event in events if not event.excuse and event.role is not Role.INTERRUPT]
    suspects = _behind(death, live) if ending in (Ending.CRASHED, Ending.KILLED) else unresolved(live)
    if not suspects:
        return None
    suspects = _without_effects(suspects)
    root = min(suspects, key=_doubt)
    if clue := _clue_behind(root, live) or _missed_process(root, events):
        return Verdict(clue, explains=root)
    is_contested = any(_contests(event, root) for event in suspects[: suspects.index(root)])
    return Verdict(root, is_contested or any(_dies_again(root, death or root, event) for event in live))


def _behind(death: Event | None, live: list[Event]) -> list[Event]:
    """Choose the events that may have led to the job's death."""
    errors = [event for event in live if event.force is not Force.WARNING]
    kill = death if death and death.role is Role.KILL else None
    # A bare SIGTERM may be a launcher's, which stops the rest of a job after an uncaught exception.
    if not kill or kill.grade is Grade.SYMPTOM:
        death = next((each for each in errors if each.force is Force.FATAL and each.is_own_error), kill)
    if death is None:
        return [event for event in errors if event.match or not is_side_work(event)]
    position = errors.index(death)
    before = [event for event in errors[:position] if event.force is Force.FATAL or _can_lead_to(death, event)]
    return [*before, death, *(event for event in errors[position + 1 :] if _is_late_news(death, event))]


def _can_lead_to(death: Event, error: Event) -> bool:
    """Whether an error that may have been caught is enough to explain a death that speaks for itself."""
    if is_side_work(error):
        return False
    if death.role is Role.KILL:
        return error.grade not in (Grade.UNMATCHED, Grade.FAINT) or (error.is_own_error and error.is_plain)
    return error.is_known and (error.cause in death.symptom_of or (error.is_own_error and not death.is_known))


def _is_late_news(death: Event, later: Event) -> bool:
    """Whether something printed after a death may still be its cause, as another rank's error or the kernel's word."""
    if later.cause in death.symptom_of or later.role is Role.KILL or later.file is not death.file:
        return True
    if death.role is Role.KILL:
        return later.line.writer is Writer.KERNEL
    if later.line.writer is not Writer.UNNAMED:
        return True
    # A script without `set -e` goes on to commands that fail for want of the job's results.
    aborts = (each.line.index for each in death.file.reached(Kind.ABORT))
    is_next_command = death.line.writer is Writer.UNNAMED and later.traceback is not None
    return not (is_next_command or any(death.line.index < index < later.line.index for index in aborts))


def _without_effects(suspects: list[Event]) -> list[Event]:
    """Leave out each suspect that another one accounts for."""
    certain = {event.cause for event in suspects if event.grade is Grade.CERTAIN and event.role is not Role.AFTERMATH}
    known: set[str] = set()
    kept: list[Event] = []
    for event in suspects:
        is_symptom = (certain | known).intersection(event.symptom_of) - {event.cause}
        if not (is_symptom and event.grade < Grade.SYMPTOM) and not _comes_too_late(event, kept):
            kept.append(event)
        if event.is_known:
            known.add(event.cause)
    return kept or suspects


def _comes_too_late(event: Event, earlier: list[Event]) -> bool:
    """Whether it is a timeout, a kill or the like, which met a job that was in trouble already."""
    if event.is_own_error or event.grade >= Grade.SYMPTOM or event.line.writer is Writer.KERNEL:
        return False
    if any(other.cause != event.cause and _doubt(other) <= _Doubt.GUESS for other in earlier):
        return True
    symptoms = (other for other in earlier if other.grade is Grade.SYMPTOM and other.role is Role.AFTERMATH)
    return event.role is Role.KILL and any(event.cause not in other.symptom_of for other in symptoms)


def _doubt(event: Event) -> _Doubt:
    if event.grade is Grade.CERTAIN:
        return _Doubt.NONE
    if event.grade is Grade.LIKELY:
        return _Doubt.WEAK_GUESS if event.is_wait else _Doubt.GUESS
    if event.grade < Grade.SYMPTOM:
        is_uncaught = event.is_plain or (event.traceback is not None and event.force is Force.FATAL)
        return _Doubt.GUESS if event.is_own_error and is_uncaught else _Doubt.WEAK_GUESS
    if event.role is Role.REPORT or (event.grade is Grade.FAINT and event.line.writer is Writer.LAUNCHER):
        return _Doubt.REPORT
    return _Doubt.SYMPTOM if event.grade is Grade.SYMPTOM else _Doubt.COMPLAINT


def _contests(earlier: Event, root: Event) -> bool:
    """Whether an earlier suspect lessens the confidence: an exception of its own, or trouble long before a kill."""
    if earlier.grade is Grade.UNMATCHED:
        return earlier.traceback is not None
    # A scheduler announces its kill, so a program that had died above that line died of something else.
    if root.cause == "scheduler-kill" and earlier.force is Force.FATAL and earlier.is_plain:
        return earlier.file is root.file
    waited = (root.line.time or 0) - (earlier.line.time or root.line.time or 0)
    return root.role is Role.KILL and waited > _KILL_TAKES_S


def _dies_again(root: Event, death: Event, later: Event) -> bool:
    """Whether the process that died does so a second time, of something else: the file may hold several runs."""
    # A rank marks its lines only once it has joined its group, which it can't do after its program has died.
    has_joined_since = death.line.writer is Writer.UNNAMED and later.line.writer is Writer.RANK
    is_same_process = later.file is death.file and (has_joined_since or later.line.process == death.line.process)
    is_telling = later.is_known or program_of(later) == program_of(death) != ""
    is_own_death = later.force is Force.FATAL and is_telling and later.is_own_error
    is_unrelated = later.cause != root.cause and root.cause not in later.symptom_of and later.role is not Role.MISSING
    return is_same_process and later.line.index > death.line.index and is_own_death and is_unrelated


def _clue_behind(root: Event, live: list[Event]) -> Event | None:
    """Find a warning that the job did not get past, and that leads to a failure such as this one."""
    position = live.index(root)
    is_vague = root.grade is Grade.SYMPTOM or (root.role is Role.AFTERMATH and root.grade is Grade.GENERIC)
    for index, event in enumerate(live):
        if event.force is not Force.WARNING or event.cause == root.cause:
            continue
        comes_first = index < position or (event.file is not root.file and is_vague)
        is_grave = is_vague and event.is_known and not says_it_carries_on(event.line) and not event.traceback
        is_listed = event.cause in root.symptom_of and (event.is_known or event.grade is Grade.CLUE)
        if comes_first and (is_grave or is_listed):
            return event
    return None


def _missed_process(root: Event, events: Sequence[Event]) -> Event | None:
    """Find a death that the other processes outlived for a while, if all that they then report is its symptom."""
    outlived = (
        event for event in events if event.excuse is Excuse.OTHERS_PROGRESS and event.force is not Force.WARNING
    )
    deaths = [event for event in outlived if event.is_known and event.cause in root.symptom_of]
    return deaths[-1] if deaths and root.grade is Grade.SYMPTOM else None

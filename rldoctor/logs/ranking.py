"""Find the root cause: of the events that the job's ending can be traced to, the one that explains the rest.

An uncaught exception or a kill speaks for itself, and gives way only to a known error before it. A death that says only
that something else went wrong can be traced to any error. Where the log shows no death, an error counts only if the job
is not known to go on after such errors. Among the suspects a cause beats its symptoms, a certain one beats a guess,
and then the earliest wins.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from ..causes import Role
from .events import Event, Excuse, Force, Grade
from .force import is_side_work, says_it_carries_on
from .lines import Writer
from .milestones import Kind

# A kill takes effect within seconds, so it can't explain what happened this long before it.
_KILL_TAKES_S = 120
_LAST_LINES = 5


@dataclass(frozen=True)
class Verdict:
    root: Event
    # The log gives a reason to think that something else came first.
    is_contested: bool = False
    # The failure that the root is only a clue to.
    explains: Event | None = None


def find_root(events: Sequence[Event], death: Event | None) -> Verdict | None:
    """Rank the ordered events, given the first death among them."""
    live = [event for event in events if not event.excuse and event.grade is not Grade.HARMLESS]
    live = [event for event in live if event.role is not Role.INTERRUPT]
    has_died = death is not None and death.role is not Role.INTERRUPT
    suspects = _behind(death, live) if death and has_died else _unresolved(live)
    if not suspects:
        return None
    suspects = _without_effects(suspects)
    root = min(suspects, key=_doubt)
    if clue := _clue_behind(root, live) or _missed_process(root, events):
        return Verdict(clue, explains=root)
    earlier = suspects[: suspects.index(root)]
    return Verdict(root, is_contested=any(each.grade is Grade.UNMATCHED and each.traceback for each in earlier))


def _behind(death: Event, live: list[Event]) -> list[Event]:
    """Choose the events that may have led to a death."""
    errors = [event for event in live if event.force is not Force.WARNING]
    last = next((each for each in errors if each.force is Force.FATAL and each.is_own_error), None)
    last = death if death.role is Role.KILL and death.grade < Grade.SYMPTOM else last
    if last is None:
        return errors
    position = errors.index(last)
    before = [event for event in errors[:position] if event.force is Force.FATAL or _can_lead_to(last, event)]
    return [*before, last, *(event for event in errors[position + 1 :] if _is_late_news(last, event))]


def _can_lead_to(death: Event, error: Event) -> bool:
    """Whether an error that may have been caught is enough to explain a death that speaks for itself."""
    if is_side_work(error):
        return False
    if death.role is Role.KILL:
        return (bool(error.match) and error.grade <= Grade.SYMPTOM) or (error.is_own_error and _is_plain(error))
    return error.is_known and (error.cause in death.symptom_of or (error.is_own_error and not death.is_known))


def _is_late_news(death: Event, later: Event) -> bool:
    """Whether something printed after a death may still be its cause, as another rank's error or the kernel's word."""
    if later.cause in death.symptom_of or later.line.writer is Writer.KERNEL:
        return True
    if later.file is not death.file or later.line.writer is not Writer.UNNAMED:
        return death.role is not Role.KILL or later.file is not death.file or later.role is Role.KILL
    # A script without `set -e` goes on to commands that fail for want of the job's results.
    has_ended = death.line.writer is Writer.UNNAMED and bool(later.traceback)
    has_ended = has_ended or any(
        death.line.index < each.line.index < later.line.index for each in death.file.reached(Kind.ABORT)
    )
    return later.role is Role.KILL or not (has_ended or death.role is Role.KILL)


def _unresolved(live: list[Event]) -> list[Event]:
    """Choose the events that count in a log that shows no death: one that is cut off, hung, or an excerpt."""
    errors = [event for event in live if _is_unresolved(event, live)]
    return errors or [event for event in live if event.is_known and _ends_an_excerpt(event)]


def _is_unresolved(event: Event, live: list[Event]) -> bool:
    if event.force is Force.WARNING:
        return False
    if _is_excerpt(event):
        return bool(event.match or event.traceback) or _is_last(event)
    has_trained = any(each.line.index < event.line.index for each in event.file.reached(Kind.LOOP, Kind.STEP))
    if event.is_wait:
        rule = event.match and event.match.rule
        return any(other is not event and other.match and other.match.rule is rule for other in live) or (
            not has_trained and _is_last(event)
        )
    if is_side_work(event):
        return False
    if event.match and event.grade is not Grade.GENERIC:
        return True
    if event.traceback:
        return _is_plain(event) and bool(event.traceback.chain) and _is_last(event)
    return event.line.writer is not Writer.WORKER and _is_last(event) and (event.grade < Grade.FAINT or not has_trained)


def _is_plain(event: Event) -> bool:
    """Whether it is a traceback as Python prints one, and not a worker's or a logger's."""
    return bool(event.traceback) and event.line.writer is not Writer.WORKER and not event.first_line.level


def _is_excerpt(event: Event) -> bool:
    """Whether its file shows nothing of a job's start or course, so that someone chose these lines."""
    return not event.file.reached(Kind.LAUNCH, Kind.IMPORT, Kind.LOOP, Kind.STEP) and len(event.file.lines) < 100


def _ends_an_excerpt(event: Event) -> bool:
    return _is_excerpt(event) and not event.traceback and not says_it_carries_on(event.line) and _is_last(event)


def _is_last(event: Event) -> bool:
    """Whether little but the rest of its own message follows it."""
    last = event.traceback.lines[-1] if event.traceback else event.line
    after = event.file.lines[last.index + 1 : last.index + 4 * _LAST_LINES]
    is_near_the_end = sum(bool(line.message) for line in after) < _LAST_LINES
    return is_near_the_end and all(line.excerpt == last.excerpt and line.level != "INFO" for line in after)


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
    """Whether it is a timeout, a kill or the like that met a job which was in trouble already."""
    if event.is_own_error or event.grade >= Grade.SYMPTOM or event.line.writer is Writer.KERNEL:
        return False
    for other in earlier:
        if other.cause != event.cause and _doubt(other) <= 1:
            return True
        if event.role is Role.KILL and other.grade is Grade.SYMPTOM and other.role is not Role.KILL:
            waited = (event.line.time or 0) - (other.line.time or event.line.time or 0)
            if (event.cause not in other.symptom_of and other.role is not Role.REPORT) or (
                waited > _KILL_TAKES_S and event.cause != "host-oom"
            ):
                return True
    return False


def _doubt(event: Event) -> int:
    """Rate how little the event says of why the job ended; 0 where it shows the cause itself."""
    if event.grade is Grade.CERTAIN:
        return 0
    if event.grade is Grade.LIKELY:
        return 2 if event.is_wait else 1
    if event.grade < Grade.SYMPTOM:
        return 1 if event.is_own_error and event.traceback and (event.force is Force.FATAL or _is_plain(event)) else 2
    if event.role is Role.REPORT:
        return 5
    return 3 if event.grade is Grade.SYMPTOM else 4 if event.line.writer is not Writer.LAUNCHER else 6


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

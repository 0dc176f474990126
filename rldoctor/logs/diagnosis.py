"""Turn ranked events into an explanation: the root cause, what followed from it, and the rest."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace

from ..causes import Catalogue, Role
from ..core.text import count, listing, one_line, safe
from .advice import fix_for, location_of, message_for, own_remedy, situation_of
from .collectives import compare_ranks
from .events import UNKNOWN, Event, Excuse, Force, Grade
from .explanation import Confidence, Diagnosis, Ending, Explanation, Moment
from .facts import Facts
from .lines import Writer, clock
from .logfile import LogFile
from .milestones import Kind
from .quotes import MOST_EVIDENCE, evidence_of, quote, quote_event
from .ranking import Verdict
from .whereabouts import Whereabouts, identify

_MOST_OTHERS = 20
_MOST_LIKELY_CAUSES = 5


class Diagnostician:
    def __init__(self, files: Sequence[LogFile], catalogue: Catalogue, facts: Facts) -> None:
        self._files = files
        self._catalogue = catalogue
        self._facts = facts
        self._whereabouts = Whereabouts(files)

    def explain(
        self, events: Sequence[Event], verdict: Verdict | None, ending: Ending, death: Event | None
    ) -> Explanation:
        """Describe the ordered events, around the verdict and the death that shows the ending."""
        events = [event for event in events if _is_worth_telling(event)]
        same, following, rest = _divide(events, verdict.root) if verdict else ([], [], events)
        symptoms = _grouped(following, lambda event: event.cause)
        others = _grouped(rest, _kind_of_other)
        others.sort(key=lambda group: (group[0].grade is Grade.HARMLESS, bool(group[0].excuse), group[0].grade))
        root = self._root(verdict, same) if verdict else None
        return Explanation(
            root_cause=root,
            symptoms=[self._symptom(group, root) for group in symptoms],
            other=[self._other(group, has_root=bool(root)) for group in others[:_MOST_OTHERS]],
            timeline=self._timeline(events, same[0], root, symptoms) if root else [],
            frameworks=self._facts.frameworks,
            finished=any(file.reached(Kind.FINISH) for file in self._files),
            ending=ending,
            interruption=self._interruption(death) if death and ending is Ending.INTERRUPTED else None,
        )

    def _interruption(self, event: Event) -> Moment:
        phase = self._whereabouts.place(event).phase
        location = location_of(event)
        parts = [phase and f" during {phase.replace('weight-sync', 'weight sync')}", location and f" at {location}"]
        return Moment(
            one_line("The job was interrupted" + ",".join(filter(None, parts))), quote_event(event), clock(event.line)
        )

    def _root(self, verdict: Verdict, same: list[Event]) -> Diagnosis:
        event = verdict.root
        diagnosis = self._diagnose(same)
        if diagnosis.confidence is Confidence.HIGH and (verdict.is_contested or verdict.explains):
            diagnosis = replace(diagnosis, confidence=Confidence.MEDIUM)
        if event.cause == "collective-timeout":
            diagnosis = self._with_ranks_compared(diagnosis, same)
        if event.grade is Grade.SYMPTOM:
            diagnosis = self._with_likely_causes(diagnosis, event)
        if verdict.explains:
            diagnosis = replace(diagnosis, evidence=[*diagnosis.evidence, quote_event(verdict.explains)])
        return diagnosis

    def _with_ranks_compared(self, diagnosis: Diagnosis, events: list[Event]) -> Diagnosis:
        comparison = compare_ranks(self._files, events)
        if not comparison:
            return diagnosis
        lead = f"Start with what {comparison.suspects} did just before.\n" if comparison.suspects else ""
        evidence = [*(quote(file, line) for file, line in comparison.lines), *diagnosis.evidence]
        return replace(
            diagnosis,
            message=f"{diagnosis.message} {safe(comparison.sentence)}",
            fix=lead + diagnosis.fix,
            evidence=list(dict.fromkeys(evidence))[:MOST_EVIDENCE],
        )

    def _with_likely_causes(self, diagnosis: Diagnosis, event: Event) -> Diagnosis:
        likely = [each for each in event.symptom_of if each in self._catalogue][:_MOST_LIKELY_CAUSES]
        message = f"{diagnosis.message} This is a symptom, and its cause is not in these logs."
        message += f" Likely causes: {listing(likely, 'or')}." if likely else ""
        return replace(diagnosis, message=message, likely_causes=likely)

    def _symptom(self, events: list[Event], root: Diagnosis | None) -> Diagnosis:
        diagnosis = self._diagnose(sorted(events, key=_is_launchers))
        number, headline = _fate_of_others(events, root)
        if headline:
            diagnosis = replace(diagnosis, message=f"{headline}. {diagnosis.message}", processes=number)
        confidence = Confidence.MEDIUM if diagnosis.confidence is Confidence.HIGH else diagnosis.confidence
        return replace(diagnosis, confidence=confidence, fix="Mend the root cause; this follows from it.")

    def _other(self, events: list[Event], has_root: bool) -> Diagnosis:
        event = events[0]
        diagnosis = self._diagnose(events)
        message = diagnosis.message if event.match else one_line(event.line.message, 160)
        if event.grade is Grade.HARMLESS:
            message = message if "harmless" in message.lower() else f"Harmless: {message}"
            return replace(diagnosis, message=message, is_failure=False)
        is_separate = event.force is Force.FATAL or (event.force is Force.ERROR and event.is_known)
        if has_root and is_separate and not event.excuse:
            return replace(diagnosis, message=f"A separate failure: {message}")
        why = event.excuse.value if event.excuse else "nothing shows that it did harm"
        was_fatal = event.excuse is Excuse.EARLIER_ATTEMPT and event.force is not Force.WARNING
        message = f"Not the cause, since {why}: {message}"
        return replace(diagnosis, message=message, confidence=Confidence.LOW, is_failure=was_fatal)

    def _timeline(
        self, events: Sequence[Event], first: Event, root: Diagnosis, symptoms: list[list[Event]]
    ) -> list[Moment]:
        titles = {first: root.title}
        for group in symptoms:
            if speaker := next((event for event in group if not _is_launchers(event)), None):
                titles[speaker] = _fate_of_others(group, root)[1] or self._catalogue[speaker.cause].title
            else:
                titles[group[-1]] = "The launcher gave up"
        told = (event for event in events if event in titles)
        moments = [Moment(titles[event], quote_event(event), clock(event.line), event.cause) for event in told]
        if earlier := [each.line for each in first.file.reached(Kind.STEP) if each.line.index < first.line.index]:
            moments.insert(0, Moment("Last progress before it", quote(first.file, earlier[-1]), clock(earlier[-1])))
        return moments

    def _diagnose(self, events: list[Event]) -> Diagnosis:
        """Describe events of one kind, by the first of them."""
        event = events[0]
        cause = self._catalogue[event.cause]
        place = self._whereabouts.place(event)
        situation = situation_of(event, place, self._facts)
        matches = [match for each in events[:200] for match in (each.match, *each.related) if match]
        location = location_of(event)
        fix = fix_for(cause, situation)
        # A fix with something to paste is more exact than the error's own advice.
        remedy = own_remedy(event) if "\n  " not in fix or event.grade >= Grade.GENERIC else ""
        return Diagnosis(
            cause=cause.id,
            confidence=_confidence(event),
            message=safe(message_for(event, cause, situation)),
            evidence=evidence_of(events),
            fix=safe(f"{fix}\n{remedy}".strip("\n")),
            title=cause.title,
            variant=situation.variant or None,
            process=place.process and one_line(place.process),
            host=place.host and one_line(place.host),
            phase=place.phase and place.phase.value,
            processes=max(1, sum(_processes(events).values())),
            checks=cause.checks,
            patterns=list(dict.fromkeys(match.rule.signature.pattern for match in matches)),
            location=location and one_line(location),
        )


def _is_worth_telling(event: Event) -> bool:
    """Leave out the waits that every start has, and the noise of an interrupt."""
    is_noise = event.excuse is Excuse.STOPPING or event.role is Role.INTERRUPT
    return not (
        is_noise
        or (event.is_wait and event.excuse)
        or (event.grade is Grade.FAINT and event.excuse and not event.traceback)
    )


def _divide(events: Sequence[Event], root: Event) -> tuple[list[Event], list[Event], list[Event]]:
    """Divide the events into the root cause's own, those that followed from it, and the rest."""
    same = [root]
    following: list[Event] = []
    rest: list[Event] = []
    position = events.index(root)
    for index, event in enumerate(events):
        is_later = index > position
        if (
            event is root
            or (event.grade is Grade.FAINT and is_later and not event.traceback)
            or _introduces(event, root)
        ):
            continue
        if event.excuse or event.grade is Grade.HARMLESS:
            rest.append(event)
        elif _is_the_same(event, root):
            same.append(event)
        else:
            (following if _follows(event, root, is_later) else rest).append(event)
    return same, following, rest


def _follows(event: Event, root: Event, is_later: bool) -> bool:
    is_effect = event.grade < Grade.FAINT and not event.is_own_error
    if event.force is Force.WARNING:
        return is_later and is_effect
    return is_effect or root.cause in event.symptom_of or (is_later and event.grade is not Grade.CERTAIN)


def _introduces(event: Event, root: Event) -> bool:
    """Whether it is a line such as "EngineCore failed to start.", with which a process heads its own traceback."""
    if not root.traceback or event.traceback or event.grade not in (Grade.SYMPTOM, Grade.FAINT):
        return False
    is_own = event.file is root.file and event.line.process == root.line.process
    return is_own and 0 < root.first_line.index - event.line.index <= 2


def _is_launchers(event: Event) -> bool:
    return event.line.writer is Writer.LAUNCHER or (event.role is Role.REPORT and not event.line.process)


def _fate_of_others(events: list[Event], root: Diagnosis | None) -> tuple[int, str]:
    """Count the other processes that these symptoms befell, and say so in a sentence if that is news."""
    spoken = [event for event in events if not _is_launchers(event)]
    who = _processes(spoken)
    who.pop(root.process or "" if root else "", None)
    number, cause = sum(who.values()), events[0].cause
    if number < (1 if cause == "peer-died" else 2):
        return number, ""
    are_ranks = all(event.line.writer is not Writer.WORKER for event in spoken)
    subject = count(number, "other rank") if are_ranks else count(number, "other process", "other processes")
    if cause == "peer-died":
        return number, f"{subject} then lost {'their' if number > 1 else 'its'} connection"
    return number, f"{subject} then {'timed out' if 'timeout' in cause else 'failed too'}"


def _is_the_same(event: Event, root: Event) -> bool:
    """Whether it has the root's cause, or is an unknown exception of the root's class."""
    if event.match:
        return event.cause == root.cause
    is_alike = event.line.message.partition(":")[0] == root.line.message.partition(":")[0]
    return is_alike and (event.cause == root.cause or event.grade is root.grade is Grade.UNMATCHED)


def _kind_of_other(event: Event) -> Hashable:
    kind = event.match.rule.variant if event.match else re.sub(r"\d+", "", event.line.message[:200].partition(":")[0])
    return kind, event.excuse


def _grouped(events: Iterable[Event], key: Callable[[Event], Hashable]) -> list[list[Event]]:
    groups = defaultdict(list)
    for event in events:
        groups[key(event)].append(event)
    return list(groups.values())


def _processes(events: Iterable[Event]) -> dict[str, int]:
    """Return each process's name, and how many processes its lines stand for."""
    found: dict[str, int] = {}
    for event in events:
        if name := event.line.label or identify(event).name:
            found[name] = max(found.get(name, 1), 1 + event.line.repeats)
    return found


def _confidence(event: Event) -> Confidence:
    if event.grade is Grade.HARMLESS or (event.grade is Grade.CERTAIN and event.force is not Force.WARNING):
        return Confidence.HIGH
    if event.cause == UNKNOWN or (event.grade is Grade.SYMPTOM and event.role is Role.REPORT):
        return Confidence.LOW
    return Confidence.MEDIUM

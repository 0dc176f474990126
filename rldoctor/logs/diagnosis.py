"""Turn ranked events into an explanation: the root cause, what followed from it, and the rest."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace

from ..causes import Catalogue, Cause
from ..core.findings import Evidence
from ..core.text import count, listing, one_line, plain, safe
from .advice import fix_for, message_for, values_of
from .collectives import compare_ranks
from .events import UNKNOWN, Event, Grade
from .explanation import Confidence, Diagnosis, Explanation, Moment
from .lines import Line, clock
from .milestones import Kind
from .ranking import Verdict, find_root, is_aftermath, is_summary
from .story import Story
from .survival import EARLIER_ATTEMPT
from .whereabouts import Whereabouts, identify

_MOST_EVIDENCE = 5
_MOST_OTHERS = 20
_MOST_LIKELY_CAUSES = 5
_EVIDENCE_WIDTH = 400
_NO_CAUSE = Cause(UNKNOWN, "The failure matches no known cause", "symptoms", "", "Start from the first error.")


class Diagnostician:
    def __init__(self, stories: Sequence[Story], catalogue: Catalogue) -> None:
        self._stories = stories
        self._catalogue = catalogue
        self._whereabouts = Whereabouts(stories)

    def explain(self, events: Sequence[Event]) -> Explanation:
        """`events` are in order, with the survivors marked."""
        # Every start has its waits.
        events = [event for event in events if not (event.is_wait and event.survived)]
        verdict = find_root(events)
        same, following, rest = _divide(events, verdict.root) if verdict else ([], [], list(events))
        symptoms = _grouped(following, lambda event: event.cause)
        others = _grouped(rest, _kind_of_other)
        others.sort(key=lambda group: (group[0].grade is Grade.HARMLESS, bool(group[0].survived), group[0].grade))
        root = self._root(verdict, same, following) if verdict else None
        folded = [self._symptom(group, root) for group in symptoms]
        return Explanation(
            root_cause=root,
            symptoms=folded,
            other=[self._other(group) for group in others[:_MOST_OTHERS]],
            timeline=_timeline(events, same, root, symptoms, folded) if root else [],
            frameworks=self._whereabouts.frameworks,
            finished=any(each.kind is Kind.FINISH for story in self._stories for each in story.milestones),
        )

    def _root(self, verdict: Verdict, same: list[Event], following: list[Event]) -> Diagnosis:
        event = verdict.root
        diagnosis = self._diagnose(same)
        if diagnosis.confidence is Confidence.HIGH and (verdict.is_contested or (event.is_stale and not following)):
            diagnosis = replace(diagnosis, confidence=Confidence.MEDIUM)
        if event.cause == "collective-timeout":
            diagnosis = self._with_ranks_compared(diagnosis, same)
        if event.grade is Grade.SYMPTOM:
            diagnosis = self._with_likely_causes(diagnosis, event)
        if verdict.explains:
            diagnosis = replace(diagnosis, evidence=[*diagnosis.evidence, _evidence(verdict.explains)])
        return diagnosis

    def _with_ranks_compared(self, diagnosis: Diagnosis, events: list[Event]) -> Diagnosis:
        comparison = compare_ranks(self._stories, events)
        if not comparison:
            return diagnosis
        lead = f"Start with what {comparison.suspects} did just before.\n" if comparison.suspects else ""
        evidence = [*(_quote(story, line) for story, line in comparison.lines), *diagnosis.evidence]
        return replace(
            diagnosis,
            message=f"{diagnosis.message} {safe(comparison.sentence)}",
            fix=lead + diagnosis.fix,
            evidence=list(dict.fromkeys(evidence))[:_MOST_EVIDENCE],
        )

    def _with_likely_causes(self, diagnosis: Diagnosis, event: Event) -> Diagnosis:
        likely = [each for each in event.symptom_of if each in self._catalogue][:_MOST_LIKELY_CAUSES]
        message = f"{diagnosis.message} This is a symptom, and its cause is not in these logs."
        message += f" Likely causes: {listing(likely, 'or')}." if likely else ""
        return replace(diagnosis, message=message, likely_causes=likely)

    def _symptom(self, events: list[Event], root: Diagnosis | None) -> Diagnosis:
        spoken = [event for event in events if not is_summary(event)]
        diagnosis = self._diagnose([*spoken, *(event for event in events if is_summary(event))])
        who = _processes(spoken)
        who.pop(root.process or "" if root else "", None)
        number = sum(who.values())
        if number > 1 or (number and events[0].cause == "peer-died"):
            noun = "rank" if all(name.startswith(("rank", "task")) for name in who) else "process"
            subject = count(number, f"other {noun}", "other ranks" if noun == "rank" else "other processes")
            fate = {"peer-died": f"lost {'their' if number > 1 else 'its'} connection"}.get(events[0].cause)
            fate = fate or ("timed out" if "timeout" in events[0].cause else "failed too")
            diagnosis = replace(diagnosis, message=f"{subject} then {fate}. {diagnosis.message}", processes=number)
        confidence = Confidence.MEDIUM if diagnosis.confidence is Confidence.HIGH else diagnosis.confidence
        return replace(diagnosis, confidence=confidence, fix="Mend the root cause; this follows from it.")

    def _other(self, events: list[Event]) -> Diagnosis:
        event = events[0]
        diagnosis = self._diagnose(events)
        message = diagnosis.message if event.match else one_line(event.line.message)
        if event.grade is Grade.HARMLESS:
            message = message if "harmless" in message.lower() else f"Harmless: {message}"
            return replace(diagnosis, message=message, is_failure=False)
        if event.survived or event.is_handled or event.grade >= Grade.FAINT:
            why = event.survived or "nothing shows that it did harm"
            message = f"Not the cause, since {why}: {message}"
            return replace(diagnosis, message=message, confidence=Confidence.LOW, is_failure=why == EARLIER_ATTEMPT)
        return replace(diagnosis, message=f"A separate failure: {message}")

    def _diagnose(self, events: list[Event]) -> Diagnosis:
        """The first event speaks for the rest."""
        event = events[0]
        cause = self._catalogue.get(event.cause, _NO_CAUSE)
        place = self._whereabouts.place(event)
        values = values_of(event, place)
        matches = [match for each in events[:200] for match in (each.match, *each.related) if match]
        return Diagnosis(
            cause=cause.id,
            confidence=_confidence(event),
            message=safe(message_for(event, cause, values)),
            evidence=_evidence_of(events),
            fix=safe(fix_for(event, cause, values, place, self._whereabouts.frameworks)),
            title=cause.title,
            variant=event.match.rule.variant.name if event.match else None,
            process=place.process and one_line(place.process),
            host=place.host and one_line(place.host),
            phase=place.phase and place.phase.value,
            processes=max(1, sum(_processes(events).values())),
            checks=cause.checks,
            patterns=list(dict.fromkeys(match.rule.signature.pattern for match in matches)),
        )


def _divide(events: Sequence[Event], root: Event) -> tuple[list[Event], list[Event], list[Event]]:
    """Into the root cause's own events, those that followed from it, and the rest."""
    same, following, rest = [root], [], []
    is_later = False
    for event in events:
        is_later = is_later or event is root
        is_chatter = event.grade is Grade.FAINT and (is_later or event.survived) and not event.traceback
        if event is root or is_chatter or _introduces(event, root):
            continue
        if event.survived or event.grade is Grade.HARMLESS:
            rest.append(event)
        elif event.cause == root.cause and (event.match or _is_alike(event, root)):
            same.append(event)
        elif event.grade is Grade.CLUE or (event.is_handled and not (is_later and is_aftermath(event))):
            rest.append(event)
        elif event.grade is Grade.SYMPTOM or root.cause in event.symptom_of or is_aftermath(event):
            following.append(event)
        else:
            (following if is_later and event.grade >= Grade.LIKELY else rest).append(event)
    return same, following, rest


def _introduces(event: Event, root: Event) -> bool:
    """Such as "EngineCore failed to start.", with which a process heads its own traceback."""
    if not root.traceback or event.traceback or event.grade not in (Grade.SYMPTOM, Grade.FAINT):
        return False
    is_own = event.story is root.story and event.line.process == root.line.process
    return is_own and 0 < root.traceback.lines[0].index - event.line.index <= 2


def _is_alike(event: Event, other: Event) -> bool:
    return event.line.message.partition(":")[0] == other.line.message.partition(":")[0]


def _kind_of_other(event: Event) -> Hashable:
    kind = event.match.rule.variant if event.match else event.line.message[:200].partition(":")[0]
    return kind, event.survived


def _grouped(events: Iterable[Event], key: Callable[[Event], Hashable]) -> list[list[Event]]:
    groups = defaultdict(list)
    for event in events:
        groups[key(event)].append(event)
    return list(groups.values())


def _processes(events: Iterable[Event]) -> dict[str, int]:
    """Each process's name, and how many processes its lines stand for."""
    found: dict[str, int] = {}
    for event in events:
        if name := event.line.label or identify(event)[0]:
            found[name] = max(found.get(name, 1), 1 + event.line.repeats)
    return found


def _confidence(event: Event) -> Confidence:
    if event.grade in (Grade.CERTAIN, Grade.HARMLESS) and not event.is_handled:
        return Confidence.HIGH
    if event.cause == UNKNOWN or (event.grade is Grade.SYMPTOM and is_summary(event)):
        return Confidence.LOW
    return Confidence.MEDIUM


def _evidence_of(events: list[Event]) -> list[Evidence]:
    """The deciding line, then other lines that say something new, then where in the code it happened."""
    first = events[0]
    found = {first.match.rule if first.match else None: _evidence(first)}
    for event in events:
        for match in (event.match, *event.related):
            if match and match.rule.cause.id == first.cause and match.rule not in found:
                found[match.rule] = _quote(event.story, match.line, match.matched)
    evidence = list(dict.fromkeys(found.values()))[: _MOST_EVIDENCE - 1]
    if first.traceback:
        frames = [line for line in first.traceback.code if line.index < first.line.index and "File " in line.message]
        if frames:
            evidence.append(_quote(first.story, max(frames, key=lambda line: line.index)))
    return evidence


def _evidence(event: Event) -> Evidence:
    return _quote(event.story, event.line, event.match.matched if event.match else "")


def _quote(story: Story, line: Line, matched: str = "") -> Evidence:
    """A long line is cut around what matched."""
    text = line.text.strip()
    start = text.find(matched[:100])
    if start > _EVIDENCE_WIDTH * 0.75:
        # Masked before the cut, which could otherwise part a secret from its name.
        text = "..." + safe(text[max(start - 2000, 0) : start])[-60:] + text[start : start + 4000]
    text = safe(text[:5000])
    text = text if len(text) <= _EVIDENCE_WIDTH else text[: _EVIDENCE_WIDTH - 3] + "..."
    return Evidence(text, plain(story.name), line.number)


def _timeline(
    events: Sequence[Event], same: list[Event], root: Diagnosis, symptoms: list[list[Event]], folded: list[Diagnosis]
) -> list[Moment]:
    first = same[0]
    titles = {first: root.title}
    for group, symptom in zip(symptoms, folded, strict=True):
        speaker = next((event for event in group if not is_summary(event)), None)
        titles[speaker or group[-1]] = _headline(symptom) if speaker else "The launcher gave up"
    moments = [
        Moment(titles[event], _evidence(event), clock(event.line), event.cause) for event in events if event in titles
    ]
    steps = [each.line for each in first.story.milestones if each.kind is Kind.STEP]
    if earlier := [line for line in steps if line.index < first.line.index]:
        moments.insert(0, Moment("Last progress before it", _quote(first.story, earlier[-1]), clock(earlier[-1])))
    return moments


def _headline(symptom: Diagnosis) -> str:
    first_sentence = symptom.message.partition(". ")[0]
    return first_sentence if " other " in first_sentence and first_sentence[0].isdigit() else symptom.title

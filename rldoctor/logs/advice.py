"""Word an event's message and fix, with the values, settings, frameworks and phase that the log shows."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from ..causes import Cause, Fix, Phase, Variant, load_log_data
from ..causes.templates import render
from ..core.text import one_line
from .events import USER_CODE, Event
from .facts import Facts
from .memory_users import memory_users
from .origins import packages_of, users_frame
from .signatures import captures
from .tailoring import is_set_to, tailor
from .whereabouts import Place

_LONGEST_VALUE = 240
_REMEDY = re.compile(
    r"[.,:;!] ((?:[Pp]lease|Try|Consider|Make sure|You (?:can|need to|must|should)|Did you mean"
    r"|To [\w -]{3,40},? (?:you|set|use))"
    r"\b.{8,}?(?:[.?](?= [^a-z\d])|$))"
)
_NO_REMEDY = re.compile(r"(?i)report|an issue|debugging|the logs?\b|documentation|traceback")
_LAST_RESORT = "Start from the error in the evidence."


class Situation(NamedTuple):
    """What the choice and the wording of a fix depend on."""

    facts: Facts
    variant: str = ""
    phase: Phase | None = None
    values: Mapping[str, str] | None = None
    # Searches the surroundings of the evidence, and returns what the pattern captured; None if it is not found.
    search: Callable[[str], dict[str, str] | None] = lambda pattern: None


def situation_of(event: Event, place: Place, facts: Facts) -> Situation:
    def search(pattern: str) -> dict[str, str] | None:
        # The line itself first: its neighbours may be other ranks' versions of it.
        texts = (event.line.message[:8000], event.file.context(event.line))
        found = next(filter(None, (re.search(pattern, text, re.MULTILINE) for text in texts)), None)
        return captures(found) if found else None

    values = {"process": place.process, "host": place.host, "phase": place.phase, "location": location_of(event)}
    values |= dict(zip(("raising_package", "calling_package"), packages_of(event.raised), strict=False))
    variant = event.match.rule.variant if event.match else None
    if event.match and variant:
        for pattern in variant.details:
            values |= search(pattern) or {}
        # A detail may give in full what the line itself gives in part, as a key's whole path.
        own = {
            name: text for name, text in event.match.values.items() if not str(values.get(name)).endswith(f".{text}")
        }
        values |= memory_users(event) | own
    shown = {name: one_line(str(value), _LONGEST_VALUE) for name, value in values.items() if value}
    return Situation(facts, variant.name if variant else "", place.phase, shown, search)


def location_of(event: Event) -> str | None:
    """Return `FILE:LINE` of the user's innermost frame."""
    frame = users_frame(event.raised)
    return f"{frame.file}:{frame.number}" if frame else None


def message_for(event: Event, cause: Cause, situation: Situation) -> str:
    if event.match:
        return render(event.match.rule.variant.message, situation.values or {}) or f"{cause.title}."
    error = one_line(event.error_in_full)
    if event.cause == USER_CODE and (frame := users_frame(event.raised)):
        function = f", in {frame.function}" if frame.function not in ("", "<module>") else ""
        return one_line(f"The job's own code failed at {frame.file}:{frame.number}{function}:") + f" {error}"
    return f"No known cause matches. The first real error is: {error}"


def own_remedy(event: Event) -> str:
    """Return the advice that an error gives in its own words, as a line for the fix; empty if it gives none."""
    lines = event.raised.lines if event.raised else [event.line]
    found = _REMEDY.search(" ".join(line.message[:2000] for line in lines[:4]))
    return f"The error itself says: {one_line(found[1])}" if found and not _NO_REMEDY.search(found[1]) else ""


def fix_for(cause: Cause, situation: Situation) -> str:
    """Choose the most exact fix that applies and that has something new for this job."""
    variant = next((each for each in cause.variants if each.name == situation.variant), Variant("", "", ()))
    fixes = [
        *(fix for fix in cause.fixes if situation.variant in fix.variants),
        *variant.fixes,
        Fix(variant.fix),
        *(fix for fix in cause.fixes if not fix.variants),
    ]
    texts = (*_rendered(fixes, situation), cause.fix)
    return next(filter(None, (tailor(text, situation.facts) for text in texts)), _LAST_RESORT)


def _rendered(fixes: Sequence[Fix], situation: Situation) -> Iterator[str]:
    facts = situation.facts
    keys = {
        name: key for data in load_log_data() if data.framework in facts.frameworks for name, key in data.values.items()
    }
    for fix in fixes:
        if not _applies(fix, situation) or (found := situation.search(fix.near) if fix.near else {}) is None:
            continue
        settings = {name: facts.setting(key) or "" for name, key in keys.items() if name in fix.text}
        values = {name: one_line(text) for name, text in (settings | found).items()}
        if text := render(fix.text, {**values, **(situation.values or {})}):
            yield text


def _applies(fix: Fix, situation: Situation) -> bool:
    return (
        (not fix.owner or fix.owner in situation.facts.frameworks)
        and (not fix.frameworks or any(name in situation.facts.frameworks for name in fix.frameworks))
        and (not fix.phases or situation.phase in fix.phases)
        and all(is_set_to(key, value, situation.facts) for key, value in fix.settings.items())
    )

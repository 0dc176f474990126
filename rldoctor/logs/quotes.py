"""Quote the lines of a log as evidence."""

from collections.abc import Sequence

from ..core.findings import Evidence
from ..core.text import plain, safe
from .events import USER_CODE, Event
from .lines import Line
from .logfile import LogFile
from .origins import users_frame

MOST_EVIDENCE = 5
_WIDTH = 400


def evidence_of(events: Sequence[Event]) -> list[Evidence]:
    """Quote the deciding line, other lines that say something new, and where in the code it happened.

    The user's own frame leads where the fault is the user's.
    """
    first = events[0]
    found = {first.match.rule if first.match else None: quote_event(first)}
    for event in events:
        for match in (event.match, *event.related):
            if match and match.rule.cause.id == first.cause and match.rule not in found:
                found[match.rule] = quote(event.file, match.line, match.matched)
    lines = list(found.values())[: MOST_EVIDENCE - 2]
    own = users_frame(first.raised)
    innermost = first.raised.frames[-1:] if first.raised else []
    frames = [quote(first.file, frame.line) for frame in (own, *innermost) if frame]
    leading = frames[:1] if own and first.cause == USER_CODE else []
    return list(dict.fromkeys([*leading, *lines, *frames]))


def quote_event(event: Event) -> Evidence:
    return quote(event.file, event.line, event.match.matched if event.match else "")


def quote(file: LogFile, line: Line, matched: str = "") -> Evidence:
    """Quote a line with its secrets masked. A long one is cut around what matched."""
    text = line.text.strip()
    start = text.find(matched[:100])
    if start > _WIDTH * 0.75:
        # Masked before the cut, which could otherwise part a secret from its name.
        text = "..." + safe(text[max(start - 2000, 0) : start])[-60:] + text[start : start + 4000]
    text = safe(text[:5000])
    text = text if len(text) <= _WIDTH else text[: _WIDTH - 3] + "..."
    return Evidence(text, plain(file.name), line.number)

"""Word an event's message and fix, with the values, framework and phase that the log shows."""

import re
from collections.abc import Iterator, Sequence

from ..causes import Cause, Fix
from ..causes.templates import render
from ..core.text import one_line
from .events import USER_CODE, Event
from .signatures import captures
from .whereabouts import Place

_LONGEST_VALUE = 240


def values_of(event: Event, place: Place) -> dict[str, str]:
    values = {"process": place.process, "host": place.host, "phase": place.phase}
    if event.match:
        for pattern in event.match.rule.variant.details:
            values |= _search(pattern, event) or {}
        values |= event.match.values
    return {name: one_line(str(value), _LONGEST_VALUE) for name, value in values.items() if value}


def message_for(event: Event, cause: Cause, values: dict[str, str]) -> str:
    if event.match:
        return render(event.match.rule.variant.message, values) or f"{cause.title}."
    error = one_line(_error_in_full(event))
    if event.cause == USER_CODE and event.traceback and event.traceback.frames:
        raised = next(each for each in event.traceback.chain if each.lines[0] is event.line)
        frame = raised.frames[-1]
        return (
            one_line(f"The job's own code failed, in {frame.function or 'the top level'} of {frame.file}: ")
            + f" {error}"
        )
    return f"No known cause matches. The first real error is: {error}"


def _error_in_full(event: Event) -> str:
    """An exception with no words on its own line has them on the next, or else only the code that raised it."""
    line, traceback = event.line, event.traceback
    if not traceback or " " in line.message:
        return line.message
    following = [each for each in traceback.lines if each.index > line.index]
    if line.message.endswith(":") and following:
        return f"{line.message} {following[0].message}"
    code = [each for each in traceback.lines if each.index < line.index and each.message.strip("^~ ")][-1:]
    is_source = bool(code) and code[0] in traceback.code and not code[0].message.startswith(("File ", "│", "╰"))
    return f"{line.message}, at: {code[0].message}" if is_source else line.message


def fix_for(event: Event, cause: Cause, values: dict[str, str], place: Place, frameworks: Sequence[str]) -> str:
    def applying(fixes: Sequence[Fix]) -> Iterator[str | None]:
        for fix in fixes:
            fits = not fix.frameworks or any(name in frameworks for name in fix.frameworks)
            if fits and (not fix.phases or place.phase in fix.phases):
                found = _search(fix.near, event) if fix.near else {}
                if found is not None:
                    yield render(fix.text, {name: one_line(text) for name, text in found.items()} | values)

    def choices() -> Iterator[str | None]:
        if event.match:
            yield from applying(event.match.rule.variant.fixes)
            yield render(event.match.rule.variant.fix, values)
        yield from applying(cause.fixes)

    return next(filter(None, choices()), cause.fix)


def _search(pattern: str, event: Event) -> dict[str, str] | None:
    """In the line itself first: its neighbours may be other ranks' versions of it."""
    for text in (event.line.message[:8000], event.story.context(event.line)):
        if found := re.search(pattern, text, re.MULTILINE):
            return captures(found)
    return None

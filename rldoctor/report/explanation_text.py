"""`explain` for a terminal: the cause and its fix, then the evidence and a short timeline."""

from collections.abc import Iterator

from ..core.text import safe
from ..logs import Diagnosis, Explanation, Moment
from .explanation_words import no_failure, prevention, what_was_read, whereabouts
from .markup import located, paint, wrap

_MOST_OTHERS = 6


def render(explanation: Explanation, *, colour: bool = False, width: int = 100) -> str:
    def section(heading: str, lines: list[str]) -> str:
        return "\n".join([paint(heading, "bold", colour), *lines]) if lines else ""

    root = explanation.root_cause
    parts = [_verdict(root, colour, width) if root else paint(wrap(no_failure(explanation), width), "bold", colour)]
    parts += [paint(wrap(safe(note), width), "yellow", colour) for note in explanation.notes]
    if root:
        parts += [
            section("Fix", [wrap(root.fix, width, 2)]),
            section("Evidence", [f"  {safe(located(evidence))}" for evidence in root.evidence]),
            section("Timeline", list(_timeline(explanation)) if len(explanation.timeline) > 1 else []),
            section("To catch it before the job starts", [f"  {prevention(root)}"] if root.checks else []),
        ]
    parts.append(section("Also in the logs", list(_others(explanation, width))))
    more = f" More on this cause: rldoctor describe {root.cause}" if root else ""
    parts.append(paint(what_was_read(explanation) + more, "dim", colour))
    return "\n\n".join(filter(None, parts))


def _verdict(root: Diagnosis, colour: bool, width: int) -> str:
    heading = paint(f"Root cause: {root.cause}", "bold red", colour) + f" ({root.confidence} confidence)"
    lines = [wrap(text, width, 2) for text in (root.message, whereabouts(root)) if text]
    return "\n".join([heading, *lines, *([f"  {root.sparkline}"] if root.sparkline else [])])


def _timeline(explanation: Explanation) -> Iterator[str]:
    def place(moment: Moment) -> str:
        file = f"{moment.evidence.file}:" if explanation.files > 1 else "line "
        return safe(f"{file}{moment.evidence.line}")

    widest = max(len(place(moment)) for moment in explanation.timeline)
    has_times = any(moment.time for moment in explanation.timeline)
    for moment in explanation.timeline:
        time = f"{moment.time or '':8}  " if has_times else ""
        cause = f" [{moment.cause}]" if moment.cause else ""
        yield f"  {time}{place(moment):{widest}}  {moment.what}{cause}"


def _others(explanation: Explanation, width: int) -> Iterator[str]:
    for other in explanation.other[:_MOST_OTHERS]:
        first = other.evidence[0]
        text = wrap(f"{other.message} [{other.cause}, {safe(first.file or '')}:{first.line}]", width, 4)
        yield "  - " + text.lstrip()
    if len(explanation.other) > _MOST_OTHERS:
        yield f"  and {len(explanation.other) - _MOST_OTHERS} more, which --format json lists"

"""`explain --format markdown`, to paste into a bug report."""

import itertools
from collections.abc import Iterator

from .. import __version__
from ..core.text import listing, safe
from ..logs import Diagnosis, Explanation
from .explanation_words import no_failure, prevention, what_was_read, whereabouts
from .markup import code_block, escape_markdown, located


def render(explanation: Explanation) -> str:
    root = explanation.root_cause
    parts = list(_root_cause(root)) if root else [f"## {escape_markdown(no_failure(explanation))}"]
    if len(explanation.timeline) > 1:
        rows = [
            (each.time or "", f"{each.evidence.file}:{each.evidence.line}", each.what, each.cause or "")
            for each in explanation.timeline
        ]
        table = ["| " + " | ".join(escape_markdown(safe(cell)) for cell in row) + " |" for row in rows]
        parts += ["### Timeline", "\n".join(["| time | line | what | cause |", "|---|---|---|---|", *table])]
    for heading, diagnoses in (("What followed", explanation.symptoms), ("Also in the logs", explanation.other)):
        if diagnoses:
            parts += [f"### {heading}", *(part for diagnosis in diagnoses for part in _in_brief(diagnosis))]
    parts += [f"> {escape_markdown(safe(note))}" for note in explanation.notes]
    frameworks = f" They show {listing(explanation.frameworks)}." if explanation.frameworks else ""
    parts.append(f"{what_was_read(explanation)}{frameworks} Made by `rldoctor explain` {__version__}.")
    return "\n\n".join(parts)


def _root_cause(root: Diagnosis) -> Iterator[str]:
    yield f"## Root cause: `{root.cause}` ({root.confidence} confidence)"
    yield escape_markdown(f"{root.message} {whereabouts(root)}")
    if root.sparkline:
        yield code_block(root.sparkline)
    yield "### Fix"
    for is_pasted, run in itertools.groupby(root.fix.splitlines(), key=lambda line: line.startswith("  ")):
        text = "\n".join(line.removeprefix("  ") for line in run)
        yield code_block(text) if is_pasted else escape_markdown(text)
    if root.checks:
        yield "To catch it before the job starts:"
        yield code_block(prevention(root))
    yield "### Evidence"
    yield code_block("\n".join(safe(located(evidence)) for evidence in root.evidence))


def _in_brief(diagnosis: Diagnosis) -> Iterator[str]:
    yield f"`{diagnosis.cause}`: {escape_markdown(diagnosis.message)}"
    yield code_block(safe(located(diagnosis.evidence[0])))

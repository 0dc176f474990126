"""Word the failures that raise no error: what the metrics show, and a run that ended without a step."""

from collections.abc import Iterator, Sequence

from ..causes import Measure, load_catalogue
from ..core.findings import Evidence
from ..core.text import plain, safe
from .advice import Situation, fix_for
from .explanation import Confidence, Diagnosis, Ending
from .facts import Facts
from .logfile import LogFile
from .metrics import Row
from .milestones import Kind
from .quotes import quote
from .silent import Trouble, find_troubles


def silent_failures(
    files: Sequence[LogFile], ending: Ending, facts: Facts, folders: Sequence[str]
) -> Iterator[Diagnosis]:
    # Several files may hold one run's metrics, as a log and its trainer_state.json do.
    fullest = max(files, key=lambda file: len(file.metrics), default=None)
    if fullest:
        for trouble in find_troubles(fullest.metrics, is_over=ending is Ending.FINISHED):
            yield diagnose_trouble(trouble, fullest.name, facts, folders)
    if ending is Ending.FINISHED:
        yield from _resumed_without_training(files, facts, folders)


def diagnose_trouble(trouble: Trouble, file_name: str, facts: Facts, folders: Sequence[str]) -> Diagnosis:
    from .known_bugs import suspects

    cause = load_catalogue(folders)[trouble.cause]
    fix = fix_for(cause, Situation(facts, trouble.variant))
    evidence = [Evidence(_in_words(row, trouble.measure), plain(file_name), row.line) for row in trouble.rows]
    return Diagnosis(
        cause=cause.id,
        confidence=trouble.confidence,
        message=trouble.message,
        evidence=list(dict.fromkeys(evidence)),
        fix=safe("\n".join([fix, *suspects(cause.id, facts, folders)])),
        title=cause.title,
        variant=trouble.variant,
        checks=cause.checks,
        sparkline=trouble.sparkline or None,
    )


def _in_words(row: Row, first: Measure) -> str:
    """Quote a row's telling metrics, out of the dozens on its line."""
    measures = sorted(row.values, key=lambda measure: measure is not first)[:3]
    shown = {each: f"{row.values[each]:.4g}" for each in measures}
    if shown.get(Measure.REWARD) == "nan":
        shown[Measure.REWARD] = "None"
    values = (f"{row.names[each]}: {text}" for each, text in shown.items())
    return ", ".join([*([] if row.step is None else [f"step: {row.step}"]), *values])


def _resumed_without_training(files: Sequence[LogFile], facts: Facts, folders: Sequence[str]) -> Iterator[Diagnosis]:
    if any(file.metrics for file in files):
        return
    for file in files:
        resumes = file.reached(Kind.RESUME)
        loops = [each for each in file.reached(Kind.LOOP) if resumes and each.line.index > resumes[-1].line.index]
        if loops and not any(other.reached(Kind.STEP) for other in files):
            cause = load_catalogue(folders)["checkpoint-resume"]
            yield Diagnosis(
                cause=cause.id,
                confidence=Confidence.MEDIUM,
                message="The job resumed from a checkpoint, and ended without training a single step.",
                evidence=[quote(file, resumes[-1].line), quote(file, loops[-1].line)],
                fix=safe(fix_for(cause, Situation(facts, "no-step"))),
                title=cause.title,
                variant="no-step",
            )
            return

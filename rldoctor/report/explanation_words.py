"""The sentences that the text and Markdown forms of an explanation share."""

from ..core.text import count, listing, size
from ..logs import Diagnosis, Ending, Explanation


def no_failure(explanation: Explanation) -> str:
    if stop := explanation.interruption:
        return f"No failure found. {stop.what} ({stop.evidence.file}:{stop.evidence.line})."
    if explanation.ending is Ending.FINISHED:
        return "No failure found: the job ran to its end."
    return "No failure found. The logs don't show the job's end, so it may be running, hung, or killed from outside."


def whereabouts(diagnosis: Diagnosis) -> str:
    """Say where it failed first, as in `It failed first in rank 3, on gpu-07, during rollout.`"""
    parts = [
        diagnosis.process and f"in {diagnosis.process}",
        diagnosis.host and f"on {diagnosis.host}",
        diagnosis.phase and f"during {diagnosis.phase.replace('weight-sync', 'weight sync')}",
    ]
    where = ", ".join(filter(None, parts))
    others = diagnosis.processes - 1
    also = f" {count(others, 'other process', 'other processes')} reported the same." if others else ""
    lead = "First seen" if diagnosis.likely_causes else "It failed first" if diagnosis.process else "It failed"
    return where and f"{lead} {where}.{also}"


def prevention(diagnosis: Diagnosis) -> str:
    """The command that would have caught it; empty if there is none."""
    return f"rldoctor check --only {','.join(diagnosis.checks)} -- <your launch command>" if diagnosis.checks else ""


def what_was_read(explanation: Explanation) -> str:
    read = f"Read {count(explanation.lines, 'line')} ({size(explanation.size)}) in {count(explanation.files, 'file')}"
    left = [f"{count(number, 'file')} ({reason})" for reason, number in explanation.passed_over.items()]
    return f"{read}; passed over {listing(left)}." if left else f"{read}."

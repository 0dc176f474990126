"""Notice when the paths of one call are plainly the logs of several jobs."""

import re
from collections.abc import Sequence

from ..core.text import listing
from .lines import Writer
from .logfile import LogFile

_IN_NAMES = (
    re.compile(r"slurm-(\d+)(?:[_.-][\w.-]*)?\.(?:out|err)"),
    # Slurm's %x-%j.out; the number in the name of a Ray worker's file is a pid.
    re.compile(r"(?:^|/)(?![^/]*(?:worker|rank|pid|agent))[^/]*[-_](\d{5,9})\.(?:out|err)$"),
    re.compile(r"(session_\d{4}-\d\d-\d\d_[\d_-]+)/"),
)
_IN_LINES = (
    re.compile(r"\*\*\* (?:JOB|STEP) (\d+)|\b(?:SLURM_JOB_?ID=|StepId=)(\d+)"),
    re.compile(r"Job '(raysubmit_\w+)'"),
)
_LONGEST_SILENCE_S = 6 * 3600
_MOST_NAMED = 4


def several_jobs(files: Sequence[LogFile]) -> str | None:
    """Return a note for the reader if the files are of several jobs."""
    if len(files) < 2:
        return None
    why = _different_ids(files) or _different_times(files)
    return why and f"These logs seem to come from several jobs ({why}). They were read as one; explain each by itself."


def _different_ids(files: Sequence[LogFile]) -> str | None:
    groups = [{found[1] for file in files if (found := pattern.search(file.name))} for pattern in _IN_NAMES]
    for pattern in _IN_LINES:
        in_each = (pattern.search("\n".join(line.message[:300] for line in file.lines)) for file in files)
        groups.append({found[found.lastindex or 0] for found in in_each if found})
    ids = sorted(next((group for group in groups if len(group) > 1), ()))
    more = [f"{len(ids) - _MOST_NAMED} more"] if len(ids) > _MOST_NAMED else []
    return listing([*ids[:_MOST_NAMED], *more]) or None


def _different_times(files: Sequence[LogFile]) -> str | None:
    stamps = (
        [line.time for line in file.lines if line.time is not None and line.writer is not Writer.KERNEL]
        for file in files
    )
    spans = sorted((min(times), max(times)) for times in stamps if times)
    latest = spans[0][1] if spans else 0.0
    for start, end in spans[1:]:
        # The turn of the year looks like a gap of most of a year.
        if _LONGEST_SILENCE_S < start - latest < 364 * 86400:
            return "their times are hours apart"
        latest = max(latest, end)
    return None

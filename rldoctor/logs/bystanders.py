"""Set aside what in a kernel's log is not about this job: it tells of the whole machine, and of weeks."""

import re
from collections.abc import Sequence

from .events import Event, Excuse
from .lines import Writer
from .logfile import LogFile

_VICTIM = re.compile(r"Killed process (?P<pid>\d+) \((?P<name>[^)]*)\)|task=(?P<task>[^,]*),pid=(?P<task_pid>\d+)")
_JOBS_NAMES = re.compile(r"(?i)py|ray|pt_|torch|vllm|sgl|accel|deepspeed|gcs_|train|worker|engine|main")
# More than any two zones' clocks differ by.
_ANOTHER_DAY_S = 26 * 3600
_YEAR_S = 366 * 86400


def mark_bystanders(files: Sequence[LogFile], events: Sequence[Event]) -> None:
    live = [event for event in events if not event.excuse]
    of_kernel = [event for event in live if event.line.writer is Writer.KERNEL]
    if not of_kernel:
        return
    of_job = [line for file in files for line in file.lines if line.writer is not Writer.KERNEL and line.message]
    times = [line.time for line in of_job if line.is_stamped and line.time is not None]
    for event in of_kernel:
        if times and event.line.is_stamped and _distance(event.line.time or 0, min(times), max(times)) > _ANOTHER_DAY_S:
            event.excuse = Excuse.OTHER_DAY
    if any(event.is_own_error and event.line.writer is not Writer.KERNEL for event in live):
        _mark_other_programs(of_kernel, "\n".join(line.text[:2000] for line in of_job))


def _mark_other_programs(of_kernel: list[Event], jobs_text: str) -> None:
    other_cause = None
    # The kernel names its victim last.
    for event in reversed(of_kernel):
        if victim := _VICTIM.search(event.line.message):
            pid, name = victim["pid"] or victim["task_pid"], victim["name"] or victim["task"] or ""
            is_the_jobs = _JOBS_NAMES.search(name) or pid in jobs_text or name in jobs_text
            other_cause = None if is_the_jobs else event.cause
        if event.cause == other_cause:
            event.excuse = event.excuse or Excuse.OTHER_PROGRAM


def _distance(time: float, start: float, end: float) -> float:
    """Measure how far a time lies outside a span. Stamps have no year, so December is next to January."""
    return 0 if start <= time <= end else min((start - time) % _YEAR_S, (time - end) % _YEAR_S)

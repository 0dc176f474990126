"""The report of `check` for a terminal: a line a check, then each problem with its fix, in one screen where it can."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import astuple, dataclass, replace
from itertools import groupby

from ..core.findings import Finding, Severity, Status
from ..core.results import CheckReport, CheckResult, ProcessRow
from ..core.text import count, duration, listing, one_line, safe
from .markup import located, paint, wrap

_STYLES = {
    "fail": "bold red",
    "error": "bold magenta",
    "warn": "bold yellow",
    "pass": "green",
    "skip": "dim",
    "info": "cyan",
}
_JOB_HEADINGS = ("process", "at", "GPUs", "ports", "layout")
_MOST_PROCESSES = 8
_MOST_ALIKE = 3
_SCREEN_ROWS = 23  # and one for the prompt


@dataclass(frozen=True)
class _View:
    """How a report is drawn, and how much of it."""

    colour: bool
    width: int
    verbose: bool = False
    asked_for: Collection[str] = ()
    folds_passes: bool = False
    folds_warnings: bool = False
    # Without the job's table, the charts, the summaries of what is shown below, and most of the evidence.
    bare: bool = False

    def dim(self, text: str) -> str:
        return paint(text, "dim", self.colour)


def render(
    report: CheckReport, colour: bool = False, width: int = 80, verbose: bool = False, asked_for: Collection[str] = ()
) -> str:
    """The fullest form that fits a screen. `verbose` folds nothing, and the checks `asked_for` are never folded."""
    full = _View(colour, width, verbose, asked_for)
    if verbose or not any(finding.severity is not Severity.INFO for finding in report.findings):
        return _draw(report, full)
    brief = replace(full, folds_passes=True, folds_warnings=report.status is Status.FAIL)
    for view in (full, replace(full, folds_passes=True), brief, replace(brief, bare=True)):
        if _rows(_draw(report, replace(view, colour=False)), width) <= _SCREEN_ROWS:
            return _draw(report, view)
    return _draw(report, brief)


def render_failures(checks: Sequence[CheckResult], colour: bool, width: int) -> str:
    """Render only what failed, for showing while other checks still run."""
    return "\n\n".join(_problems(checks, Severity.FAIL, _View(colour, width)))


def verdict(report: CheckReport) -> str:
    """The closing words of every format that people read."""
    words = {"fail": "failed", "error": "could not finish", "warn": "warned", "pass": "passed", "skip": "skipped"}
    statuses = [check.status for check in report.checks]
    tally = ", ".join(f"{statuses.count(status)} {words[status]}" for status in Status if status in statuses)
    if report.status is Status.FAIL:
        opening = "The job will not run as it is"
    elif report.exit_code == 1:
        opening = "Failed under --strict"
    elif report.status is Status.SKIP:
        opening = "Nothing was tested"
    else:
        opening = "Nothing failed" if report.understood else "No check failed"
    place = count(len(report.nodes), "node") if report.nodes else one_line(report.host)
    caveat = "" if report.understood else "\nThe job was not understood, so its settings were not checked."
    return f"{opening}: {tally} ({report.level}, on {place}, {duration(report.duration_s)}).{caveat}"


def job_cells(rows: Sequence[ProcessRow]) -> list[list[str]]:
    """The headings and rows of the job's table, without the columns that are empty."""
    table = [_JOB_HEADINGS, *(astuple(row) for row in rows)]
    columns = [column for column in zip(*table, strict=True) if any(column[1:])]
    return [[one_line(cell, 70) for cell in row] for row in zip(*columns, strict=True)]


def _rows(text: str, width: int) -> int:
    return sum(math.ceil(len(line) / width) or 1 for line in text.split("\n"))


def _draw(report: CheckReport, view: _View) -> str:
    table = "" if view.bare else _job_table(report.job, view)
    warnings = _problems(report.checks, Severity.WARN, view)
    style = _STYLES[report.status] if report.exit_code else "bold" if report.understood else _STYLES["warn"]
    parts = [
        table,
        "\n".join(_overview(report.checks, view)),
        ("\n" if view.folds_warnings else "\n\n").join(warnings),
        # Failures come last, so that they are what stays on the screen.
        *_problems(report.checks, Severity.FAIL, view),
        paint(wrap(verdict(report), view.width), style, view.colour),
    ]
    return "\n\n".join(filter(None, parts))


def _job_table(rows: Sequence[ProcessRow], view: _View) -> str:
    if not rows:
        return ""
    cells = job_cells(rows[:_MOST_PROCESSES])
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    while not view.verbose and sum(widths) + 2 * (len(widths) - 1) > view.width:
        widths[widths.index(max(widths))] -= 1
    heading, *lines = (
        "  ".join(one_line(cell, room).ljust(room) for cell, room in zip(row, widths, strict=True)).rstrip()
        for row in cells
    )
    if rows[_MOST_PROCESSES:]:
        lines.append(f"and {len(rows) - _MOST_PROCESSES} more")
    return "\n".join([view.dim(heading), *lines])


def _overview(checks: Sequence[CheckResult], view: _View) -> Iterator[str]:
    """A line for each check, but one for all those that are folded."""
    folded = {status: _folded(checks, status, view) for status in (Status.PASS, Status.SKIP)}
    listed = [check for check in checks if check.id not in folded.get(check.status, ())]
    if view.bare:  # a finding's title names its check
        listed = [one for one in listed if one.status not in (Status.FAIL, Status.WARN) or one.id in view.asked_for]
    id_width = max((len(check.id) for check in listed), default=0)
    for check in listed:
        yield from _check_lines(check, id_width, view)
    for status, ids in folded.items():
        if ids:
            hint = " (--verbose says why)" if status is Status.SKIP else ""
            names = wrap(safe(", ".join(ids)) + hint, view.width, 6).lstrip()
            yield f"{paint(status.ljust(5), _STYLES[status], view.colour)} {view.dim(names)}"


def _folded(checks: Sequence[CheckResult], status: Status, view: _View) -> list[str]:
    ids = [check.id for check in checks if check.status is status and check.id not in view.asked_for]
    folds = view.folds_passes or (status is Status.SKIP and len(ids) > 1 and not view.verbose)
    return ids if folds else []


def _check_lines(check: CheckResult, id_width: int, view: _View) -> Iterator[str]:
    indent = " " * (id_width + 8)
    summary = wrap(one_line(check.summary, 600), view.width, indent).lstrip()
    status = paint(check.status.ljust(5), _STYLES[check.status], view.colour)
    yield f"{status} {safe(check.id).ljust(id_width)}  {view.dim(summary) if check.status is Status.SKIP else summary}"
    if view.bare and check.id not in view.asked_for:
        return
    yield from (f"    {safe(line)}".rstrip() for line in check.details)
    for finding in check.findings:
        if finding.severity is Severity.INFO:
            yield view.dim(wrap(one_line(f"info [{finding.cause}] {finding.message}", 600), view.width, indent))


def _problems(checks: Sequence[CheckResult], severity: Severity, view: _View) -> Iterator[str]:
    """Render each finding of that severity, but only the first few of a long run with one cause."""
    told: dict[object, str] = {}
    for check in checks:
        findings = (finding for finding in check.findings if finding.severity is severity)
        for cause, run in groupby(findings, key=lambda finding: finding.cause):
            alike = list(run)
            title = paint(safe(f"{severity.upper()} {cause}"), _STYLES[severity], view.colour)
            title += view.dim(safe(f" ({check.id})"))
            if severity is Severity.WARN and view.folds_warnings:
                yield title + view.dim(f": {count(len(alike), 'warning')}, which --verbose shows")
                continue
            # A later check often meets the same fault, as a rehearsal does.
            tellers = {told.setdefault(_fault_at(finding), check.id) for finding in alike}
            if check.id not in tellers and not view.verbose:
                yield title + view.dim(safe(f": as {listing(sorted(tellers))} found, on the same line"))
                continue
            shown = alike if view.verbose or len(alike) <= _MOST_ALIKE + 1 else alike[:_MOST_ALIKE]
            yield from ("\n".join([title, *_finding_lines(finding, view)]) for finding in shown)
            if len(shown) < len(alike):
                yield title + view.dim(f": {len(alike) - len(shown)} more, which --verbose shows")


def _fault_at(finding: Finding) -> object:
    """The cause with its first line of Python. A line of a launch script may hold many faults."""
    first = next(iter(finding.evidence), None)
    return (finding.cause, first.file, first.line) if first and str(first.file).endswith(".py") else object()


def _finding_lines(finding: Finding, view: _View) -> Iterator[str]:
    yield wrap(safe(finding.message), view.width, 2)
    most = len(finding.evidence) if view.verbose else 2 if view.bare else 6
    shown = finding.evidence if len(finding.evidence) <= most + 1 else finding.evidence[:most]
    for evidence in shown:
        yield view.dim(f"    | {one_line(located(evidence), 2 * view.width - 6 if view.bare else 400)}")
    if len(shown) < len(finding.evidence):
        yield view.dim(f"    | and {len(finding.evidence) - len(shown)} more, which --verbose shows")
    if fix := safe(finding.fix):
        lines = wrap(f"Fix:\n{fix}" if fix.startswith(" ") else f"Fix: {fix}", view.width, 2).splitlines()
        yield from (paint(line, "bold cyan", view.colour and line.startswith("   ")) for line in lines)

"""The report of `check` for a terminal: a line a check, then each problem with its fix."""

from collections.abc import Sequence
from dataclasses import astuple

from ..core.findings import Finding, Severity, Status
from ..core.results import CheckReport, CheckResult, ProcessRow
from ..core.text import count, duration, one_line, safe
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
_MOST_EVIDENCE = 6
_MOST_PROCESSES = 8


def render(report: CheckReport, colour: bool = False, width: int = 100) -> str:
    id_width = max((len(check.id) for check in report.checks), default=0)
    lines = [line for check in report.checks for line in _check_lines(check, id_width, colour, width)]
    problems = [
        _finding(check, finding, colour, width)
        for severity in (Severity.FAIL, Severity.WARN)
        for check in report.checks
        for finding in check.findings
        if finding.severity is severity
    ]
    closing = paint(wrap(verdict(report), width), _STYLES[report.status] if report.exit_code else "bold", colour)
    return "\n\n".join(filter(None, [_job_table(report.job, colour), "\n".join(lines), *problems, closing]))


def verdict(report: CheckReport) -> str:
    """The closing line of every format that people read."""
    words = {"fail": "failed", "error": "could not finish", "warn": "warned", "pass": "passed", "skip": "skipped"}
    statuses = [check.status for check in report.checks]
    tally = ", ".join(f"{statuses.count(status)} {words[status]}" for status in Status if status in statuses)
    if report.status is Status.FAIL:
        opening = "The job will not run as it is"
    elif report.exit_code == 1:
        opening = "Failed under --strict"
    else:
        opening = "Nothing was tested" if report.status is Status.SKIP else "Nothing failed"
    place = count(len(report.nodes), "node") if report.nodes else one_line(report.host)
    return f"{opening}: {tally} ({report.level}, on {place}, {duration(report.duration_s)})."


def job_cells(rows: Sequence[ProcessRow]) -> list[list[str]]:
    """Headings and rows, without the columns that are empty."""
    table = [_JOB_HEADINGS, *(astuple(row) for row in rows)]
    columns = [column for column in zip(*table, strict=True) if any(column[1:])]
    return [[one_line(cell, 70) for cell in row] for row in zip(*columns, strict=True)]


def _job_table(rows: Sequence[ProcessRow], colour: bool) -> str:
    if not rows:
        return ""
    cells = job_cells(rows[:_MOST_PROCESSES])
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    heading, *lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
    if rows[_MOST_PROCESSES:]:
        lines.append(f"and {len(rows) - _MOST_PROCESSES} more")
    return "\n".join([paint(heading, "dim", colour), *lines])


def _check_lines(check: CheckResult, id_width: int, colour: bool, width: int) -> list[str]:
    indent = " " * (id_width + 8)
    summary = wrap(one_line(check.summary, 600), width, indent).lstrip()
    status = paint(check.status.ljust(5), _STYLES[check.status], colour)
    lines = [
        f"{status} {safe(check.id).ljust(id_width)}  {paint(summary, 'dim', colour and check.status is Status.SKIP)}"
    ]
    lines += [f"    {safe(line)}".rstrip() for line in check.details]
    for finding in check.findings:
        if finding.severity is Severity.INFO:
            lines.append(
                paint(wrap(one_line(f"info [{finding.cause}] {finding.message}", 600), width, indent), "dim", colour)
            )
    return lines


def _finding(check: CheckResult, finding: Finding, colour: bool, width: int) -> str:
    title = paint(safe(f"{finding.severity.upper()} {finding.cause}"), _STYLES[finding.severity], colour)
    lines = [f"{title} {paint(safe(f'({check.id})'), 'dim', colour)}", wrap(safe(finding.message), width, 2)]
    for evidence in finding.evidence[:_MOST_EVIDENCE]:
        lines.append(paint(f"    | {one_line(located(evidence), 400)}", "dim", colour))
    if more := finding.evidence[_MOST_EVIDENCE:]:
        lines.append(paint(f"    | and {len(more)} more in --format json", "dim", colour))
    if finding.fix:
        lines.append(_fix(safe(finding.fix), colour, width))
    return "\n".join(lines)


def _fix(fix: str, colour: bool, width: int) -> str:
    lines = wrap(f"Fix:\n{fix}" if fix.startswith(" ") else f"Fix: {fix}", width, 2).splitlines()
    return "\n".join(paint(line, "bold cyan", colour and line.startswith("   ")) for line in lines)

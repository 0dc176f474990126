"""The report of `check` as shell text for `eval`: exports for what a variable mends, comments for the rest."""

import re
import shlex

from ..core.findings import Finding, Severity, Status
from ..core.results import CheckReport
from ..core.text import one_line, safe
from .markup import wrap


def render(report: CheckReport) -> str:
    lines: list[str] = []
    exported: dict[str, str] = {}
    for check in report.checks:
        if check.status is Status.ERROR:
            lines += _comment(f"{check.id} could not finish: {one_line(check.summary)}")
        for finding in check.findings:
            exports = _safe_exports(finding)
            if exports or finding.severity is not Severity.INFO:
                lines += _comment(f"{finding.cause}: {finding.message}")
                # What is left of the fix once the exports are taken out needs a flag or a decision.
                rest = [line for line in finding.fix.splitlines() if not (exports and line.startswith("  export "))]
                lines += _comment("\n".join(rest))
            lines += [f"export {name}={shlex.quote(value)}" for name, value in exports.items() if name not in exported]
            exported.update(exports)
    return "\n".join(lines) or "# rldoctor found nothing to fix"


def _safe_exports(finding: Finding) -> dict[str, str]:
    return {
        name: value
        for name, value in finding.exports.items()
        if re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name) and value == safe(value) and "\n" not in value
    }


def _comment(text: str) -> list[str]:
    return [f"# {line}".rstrip(" \\") for line in wrap(safe(text), 100).splitlines()]

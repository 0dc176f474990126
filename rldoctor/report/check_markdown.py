"""The report of `check`, ready to paste into a bug report."""

from collections.abc import Sequence

from .. import __version__
from ..core.results import CheckReport
from ..core.text import safe
from .check_text import job_cells, verdict
from .markup import code_block, escape_markdown, located


def render(report: CheckReport) -> str:
    parts = [f"## rldoctor {__version__} check: {report.status}", _prose(verdict(report))]
    if report.job:
        parts.append(_table(job_cells(report.job)))
    parts.append(
        _table([("check", "status", "summary"), *((one.id, one.status, one.summary) for one in report.checks)])
    )
    for check in report.checks:
        if check.details:
            parts += [f"### {_prose(check.id)}", code_block(safe("\n".join(check.details)))]
        for finding in check.findings:
            parts += [f"### {_prose(f'{finding.severity}: {finding.cause} ({check.id})')}", _prose(finding.message)]
            if finding.evidence:
                parts.append(code_block(safe("\n".join(map(located, finding.evidence)))))
            if finding.fix:
                parts += ["Fix:", code_block(safe(finding.fix))]
    return "\n\n".join(parts)


def _prose(text: str) -> str:
    return escape_markdown(safe(text))


def _table(rows: Sequence[Sequence[str]]) -> str:
    heading, *body = (f"| {' | '.join(map(_prose, row))} |" for row in rows)
    return "\n".join([heading, "|" + "---|" * len(rows[0]), *body])

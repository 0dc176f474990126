"""The JSON document of `check`, written and read back."""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from .. import __version__
from ..core.findings import Evidence, Finding, Severity, Status
from ..core.masking import mask_value
from ..core.results import CheckReport, CheckResult, ProcessRow
from ..core.text import plain, safe

SCHEMA = 1
_REPORT_KEYS = ("level", "host", "python", "duration_s", "strict", "understood", "snapshot")
_CHECK_KEYS = ("id", "status", "summary", "duration_s", "findings", "details")


def render(report: CheckReport) -> str:
    return json.dumps(to_document(report), indent=2)


def to_document(report: CheckReport) -> dict[str, Any]:
    """Turn a report into its JSON document, with secrets masked."""
    document: dict[str, Any] = {
        "schema": SCHEMA,
        "status": report.status,
        "rldoctor": __version__,
        "level": report.level,
        "strict": report.strict,
        "host": report.host,
        "python": report.python,
        "duration_s": round(report.duration_s, 3),
        "job": [asdict(row) for row in report.job],
        "understood": report.understood,
        "checks": [_check(check) for check in report.checks],
        **({"snapshot": report.snapshot} if report.snapshot else {}),
    }
    nodes = {"nodes": [to_document(node) for node in report.nodes]} if report.nodes else {}
    return {**_cleaned(document), **nodes}


def _check(check: CheckResult) -> dict[str, Any]:
    return {
        "id": check.id,
        "status": check.status,
        "summary": check.summary,
        "duration_s": round(check.duration_s, 3),
        "findings": [_finding(finding) for finding in check.findings],
        **({"details": check.details} if check.details else {}),
        **{key: value for key, value in check.data.items() if key not in _CHECK_KEYS},
    }


def _finding(finding: Finding) -> dict[str, Any]:
    return {
        "cause": finding.cause,
        "severity": finding.severity,
        "message": finding.message,
        "evidence": [{key: value for key, value in vars(one).items() if value is not None} for one in finding.evidence],
        "fix": finding.fix,
        **({"exports": finding.exports} if finding.exports else {}),
    }


def _cleaned(value: Any, name: str = "") -> Any:
    if isinstance(value, Mapping):
        return {safe(str(key)): _cleaned(item, str(key)) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_cleaned(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, int) else mask_value(name, plain(str(value)))


def from_document(document: Mapping[str, Any]) -> CheckReport:
    """Turn a JSON document back into a report.

    Raises KeyError, TypeError or ValueError for something that is not such a document.
    """
    return CheckReport(
        [_read_check(check) for check in document["checks"]],
        job=tuple(ProcessRow(**row) for row in document.get("job", ())),
        nodes=tuple(map(from_document, document.get("nodes", ()))),
        **{key: document[key] for key in _REPORT_KEYS if key in document},
    )


def _read_check(check: Mapping[str, Any]) -> CheckResult:
    findings = [
        Finding(
            finding["cause"],
            Severity(finding["severity"]),
            finding["message"],
            tuple(Evidence(one["text"], one.get("file"), one.get("line")) for one in finding["evidence"]),
            finding["fix"],
            finding.get("exports", {}),
        )
        for finding in check["findings"]
    ]
    data = {key: value for key, value in check.items() if key not in _CHECK_KEYS}
    status, details = Status(check["status"]), check.get("details", ())
    return CheckResult(check["id"], status, check["summary"], check["duration_s"], findings, data, details)

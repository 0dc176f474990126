"""The nodes' reports, and what the coordinator adds to them before they are merged."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from ...checking.registry import select_checks
from ...core.findings import Finding, Severity, Status
from ...core.options import Options
from ...core.results import CheckReport, CheckResult
from .merge import Exclusion, label, merge

CLUSTER = "cluster"


class Ledger:
    """A finding that lies between nodes goes into the report of the node at fault, so that merging folds it too."""

    def __init__(self, options: Options, exclusion: Exclusion = lambda names: "") -> None:
        self.exclusion = exclusion
        self._options = options
        self._order = [CLUSTER, *(check.id for check in select_checks(options.only, options.skip))]
        self._reports: dict[str, CheckReport] = {}
        self._results: dict[str, dict[str, CheckResult]] = {}
        self._whole: dict[str, list[CheckResult]] = {}

    def selected(self, check_id: str) -> bool:
        return check_id in self._order

    def enter(self, host: str, report: CheckReport) -> None:
        self._reports[host] = replace(report, host=host, level=self._options.level, strict=self._options.strict)
        self._results[host] = {check.id: check for check in report.checks}

    def result(self, host: str, check_id: str) -> CheckResult | None:
        return self._results[host].get(check_id)

    def record(self, host: str, result: CheckResult) -> None:
        self._results[host][result.id] = result

    def charge(self, hosts: Iterable[str], check_id: str, summary: str, finding: Finding) -> None:
        """Add a finding to a check's result on each of these hosts.

        `summary` replaces the check's own where the finding is the worse news.
        """
        if not self.selected(check_id) or finding.cause in self._options.ignore:
            return
        for host in hosts:
            result = self.result(host, check_id) or CheckResult(check_id, Status.PASS, summary)
            if finding.severity is not Severity.INFO:
                status = Status.worst([result.status, Status(finding.severity)])
                result = result if status is result.status else replace(result, status=status, summary=summary)
            self.record(host, replace(result, findings=[*result.findings, finding]))

    def failing(self) -> list[str]:
        results = self._results.items()
        return [host for host, own in results if any(one.status is Status.FAIL for one in own.values())]

    def soften(self, host: str, why: str, only: Collection[str] | None = None) -> None:
        """Turn this node's failures into warnings, in all checks or only in some."""
        for result in list(self._results[host].values()):
            if result.status is Status.FAIL and (only is None or result.id in only):
                findings = [
                    replace(one, severity=Severity.WARN, message=f"{one.message} {why}")
                    if one.severity is Severity.FAIL
                    else one
                    for one in result.findings
                ]
                self.record(host, replace(result, status=Status.WARN, findings=findings))

    def note(self, check_id: str, text: str, status: Status = Status.SKIP, findings: Sequence[Finding] = ()) -> None:
        """Note something about the cluster as a whole, to follow the merged summary."""
        kept = [finding for finding in findings if finding.cause not in self._options.ignore]
        raised = [Status(finding.severity) for finding in kept if finding.severity is not Severity.INFO]
        self.add(CheckResult(check_id, Status.worst([status, *raised]), text, findings=kept))

    def add(self, result: CheckResult) -> None:
        if self.selected(result.id):
            self._whole.setdefault(result.id, []).append(result)

    def report(self, whole: CheckReport) -> CheckReport:
        nodes = [replace(report, checks=self._sorted(self._results[host])) for host, report in self._reports.items()]
        failing = self.failing()
        if 1 < len(failing) < len(nodes):
            self.note(CLUSTER, f"at fault: {label(failing)}")
        merged = {result.id: result for result in merge(nodes, self.exclusion)}
        for check_id, additions in self._whole.items():
            first, *rest = [merged[check_id], *additions] if check_id in merged else additions
            merged[check_id] = replace(
                first,
                status=Status.worst(one.status for one in (first, *rest)),
                summary="; ".join(one.summary for one in (first, *rest)),
                findings=[finding for one in (first, *rest) for finding in one.findings],
            )
        return replace(whole, checks=self._sorted(merged), nodes=nodes)

    def _sorted(self, results: Mapping[str, CheckResult]) -> list[CheckResult]:
        ids = dict.fromkeys([*self._order, *results])
        return [results[check_id] for check_id in ids if check_id in results]

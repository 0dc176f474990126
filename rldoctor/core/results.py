"""The report of one `check` run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from .findings import Finding, Status


@dataclass(frozen=True)
class CheckResult:
    id: str
    status: Status
    summary: str
    duration_s: float = 0.0
    findings: Sequence[Finding] = ()
    data: Mapping[str, Any] = field(default_factory=dict)
    details: Sequence[str] = ()


@dataclass(frozen=True)
class ProcessRow:
    """One line of the job as it was understood."""

    process: str
    where: str
    gpus: str
    ports: str
    layout: str


@dataclass(frozen=True, repr=False)
class CheckReport:
    checks: Sequence[CheckResult]
    level: str = "full"
    host: str = ""
    python: str = ""
    duration_s: float = 0.0
    strict: bool = False
    job: Sequence[ProcessRow] = ()
    # Across a cluster, `checks` is the merged view and this holds each node's own report.
    nodes: Sequence["CheckReport"] = ()
    # False where a job was given, and nothing in it was recognised.
    understood: bool = True
    # What a later run is compared with by `--baseline`.
    snapshot: Mapping[str, Any] = field(default_factory=dict)

    @property
    def status(self) -> Status:
        return Status.worst(check.status for check in self.checks)

    @property
    def findings(self) -> list[Finding]:
        return [finding for check in self.checks for finding in check.findings]

    @property
    def exit_code(self) -> int:
        if self.status is Status.FAIL or (self.strict and self.status in (Status.ERROR, Status.WARN)):
            return 1
        return 3 if self.status is Status.ERROR else 0

    def __repr__(self) -> str:
        """The report as the command prints it."""
        from ..report.check_text import render
        from ..report.markup import width

        return render(self, width=width())

    def __getitem__(self, check_id: str) -> CheckResult:
        return {check.id: check for check in self.checks}[check_id]

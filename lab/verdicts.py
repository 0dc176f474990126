"""Holds a record against what the trial claimed before it ran."""

from collections.abc import Iterable
from dataclasses import dataclass

from .records import Document, Record
from .sandbox import Outcome
from .trial import Act, Fault, Foresight, Trial


def findings(report: Document | None, *severities: str) -> list[Document]:
    checks = report["checks"] if report else []
    return [finding for check in checks for finding in check["findings"] if finding["severity"] in severities]


def prediction(fault: Fault, report: Document) -> Document | None:
    """The gravest finding that has the fault's cause."""
    gravest_first = findings(report, "fail") + findings(report, "warn")
    return next((finding for finding in gravest_first if finding["cause"] == fault.cause), None)


def diagnosis(fault: Fault, explanation: Document) -> Document | None:
    """The root cause, if it is the right one."""
    root: Document | None = explanation["root_cause"]
    if root is None:
        return None
    is_symptom = root["cause"] == fault.symptom and root["confidence"] != "high"
    return root if is_symptom or root["cause"] in (fault.cause, fault.effect) else None


@dataclass(frozen=True)
class Verdict:
    trial: Trial
    record: Record

    @property
    def foreseeable(self) -> bool:
        return isinstance(self.trial, Fault) and self.trial.foresight != Foresight.NONE

    @property
    def predicted(self) -> bool:
        if not isinstance(self.trial, Fault):
            return False
        found = prediction(self.trial, self.record.check)
        return found is not None and (found["severity"] == "fail" or self.trial.foresight != Foresight.FAIL)

    @property
    def false_fails(self) -> list[str]:
        """A `fail` for anything but the injected fault, and any `fail` on a job that got through."""
        record = self.record
        broke = record.job.outcome != Outcome.PASSED
        true = self.trial.cause if isinstance(self.trial, Fault) and broke else None
        before = {finding["cause"] for finding in findings(record.check, "fail")} - {true}
        after = {finding["cause"] for finding in findings(record.fixed_check, "fail")} if self.fixed else set()
        return sorted(before | after)

    @property
    def ran_as_claimed(self) -> bool:
        return (self.record.job.outcome != Outcome.PASSED) == isinstance(self.trial, Fault)

    @property
    def explained(self) -> bool:
        """For a healthy job, that no cause is named."""
        if isinstance(self.trial, Fault):
            return diagnosis(self.trial, self.record.explanation) is not None
        return self.record.explanation["root_cause"] is None

    @property
    def confidently_wrong(self) -> bool:
        root = self.record.explanation["root_cause"]
        return not self.explained and root is not None and root["confidence"] == "high"

    @property
    def fixed(self) -> bool:
        return self.record.fixed_job is not None and self.record.fixed_job.outcome == Outcome.PASSED

    @property
    def by_action(self) -> bool:
        return isinstance(self.trial, Fault) and isinstance(self.trial.remedy, Act)

    @property
    def misses(self) -> list[str]:
        root = self.record.explanation["root_cause"]
        named = f"{root['cause']} ({root['confidence']})" if root else "no cause"
        tests = {
            f"the job {self.record.job.outcome}": not self.ran_as_claimed,
            "not predicted": self.foreseeable and not self.predicted,
            f"false fail: {', '.join(self.false_fails)}": bool(self.false_fails),
            f"explain named {named}": not self.explained,
            "not fixed": isinstance(self.trial, Fault) and not self.fixed,
        }
        return [miss for miss, happened in tests.items() if happened]


def totals(verdicts: Iterable[Verdict]) -> dict[str, str]:
    every = list(verdicts)
    faults = [verdict for verdict in every if isinstance(verdict.trial, Fault)]
    healthy = [verdict for verdict in every if not isinstance(verdict.trial, Fault)]
    causes = {verdict.trial.cause for verdict in every if isinstance(verdict.trial, Fault)}

    def share(results: Iterable[bool]) -> str:
        listed = list(results)
        return f"{sum(listed)} of {len(listed)}"

    return {
        "Faults that broke the job": f"{share(v.ran_as_claimed for v in faults)}, over {len(causes)} causes",
        "Foreseeable faults predicted": share(v.predicted for v in faults if v.foreseeable),
        "Trials with a false `fail`": share(bool(v.false_fails) for v in every),
        "Faults explained from the log": share(v.explained for v in faults),
        "Confidently wrong": share(v.confidently_wrong for v in every),
        "Got through with the fix applied as printed": share(v.fixed for v in faults if not v.by_action),
        "Got through after the action that the fix asks for": share(v.fixed for v in faults if v.by_action),
        "Healthy jobs that ran, with no cause found in the log": share(
            v.ran_as_claimed and v.explained for v in healthy
        ),
    }

"""One trial: check, run, explain; then apply the fix, and check and run again."""

import json
import subprocess
from dataclasses import replace

from .bench import RLDOCTOR, Bench
from .records import Document, JobRun, Record
from .remedies import applied
from .sandbox import LabError
from .scenario import Scenario
from .trial import Act, Evaluate, Fault, Trial
from .verdicts import diagnosis, prediction


def run_trial(trial: Trial, bench: Bench) -> Record:
    report, seconds = _check(trial.scenario, bench, trial.level, trial.rehearse)
    job = bench.job(trial.scenario)
    record = Record(report, seconds, job, _explain(job))
    mended = _mend(trial, record, bench) if isinstance(trial, Fault) else None
    if mended is None:
        return record
    scenario, fix = mended
    return replace(record, fix=fix, fixed_check=_check(scenario, bench)[0], fixed_job=bench.job(scenario))


def _check(scenario: Scenario, bench: Bench, level: str = "quick", rehearse: bool = False) -> tuple[Document, float]:
    options = ["--level", level, *(["--rehearse"] if rehearse else [])]
    answer, seconds = bench.doctor(scenario, "check", "--format", "json", *options)
    return json.loads(answer), seconds


def _explain(job: JobRun) -> Document:
    done = subprocess.run([*RLDOCTOR, "explain", "--format", "json", job.log], capture_output=True, text=True)
    if not done.stdout:
        raise LabError(f"rldoctor explain printed nothing: {done.stderr.strip()}")
    explanation: Document = json.loads(done.stdout)
    return explanation


def _mend(fault: Fault, record: Record, bench: Bench) -> tuple[Scenario, str] | None:
    """The scenario after the fix, and the fix in words. Only a finding with the right cause has a fix to follow."""
    advice = prediction(fault, record.check) or diagnosis(fault, record.explanation)
    if advice is None or not advice["fix"]:
        return None
    if isinstance(fault.remedy, Act):
        return fault.remedy.result, f"by action: {fault.remedy.action}"
    if isinstance(fault.remedy, Evaluate):
        return fault.scenario.given(bench.doctor(fault.scenario, "fix")[0]), '`eval "$(rldoctor fix)"`'
    result = applied(fault.scenario, fault.remedy, advice["fix"])
    return (result[0], f"`{result[1]}`") if result else None

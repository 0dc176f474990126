"""The generated parts of docs/lab.md."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import psutil

from rldoctor.host.interpreter import Interpreter

from . import surroundings
from .records import Store
from .sandbox import Outcome
from .trial import Fault, Trial
from .verdicts import Verdict, prediction, totals

PAGE = surroundings.ROOT / "docs" / "lab.md"
_BEGIN, _END = "<!-- Written by scripts/lab --write-docs: {}. -->\n", "<!-- End of the written part. -->\n"
_COLUMNS = ("Trial", "Cause", "Foreseeable", "`check`", "Verdict in", "Job", "`explain`", "Fix, and the job after it")
_ENDINGS = {
    Outcome.PASSED: "passed in",
    Outcome.FAILED: "died after",
    Outcome.HUNG: "hung; stopped after",
    Outcome.SPOILT: "trained in vain for",
}
_PACKAGES = ("torch", "vllm", "trl", "verl", "ms-swift", "transformers", "ray")


def write_page(tables: Mapping[str, Sequence[Trial]], store: Store, page: Path = PAGE) -> None:
    """A table of which no trial has a record stays as it is."""
    for name, trials in tables.items():
        if any(store.record(trial.name) for trial in trials):
            before, begin, rest = page.read_text().partition(_BEGIN.format(name))
            page.write_text(f"{before}{begin}\n{render(trials, store)}\n{_END}{rest.partition(_END)[2]}")


def render(trials: Sequence[Trial], store: Store) -> str:
    verdicts = {trial: Verdict(trial, record) for trial in trials if (record := store.record(trial.name))}
    faults_first = sorted(trials, key=lambda trial: (trial not in verdicts, not isinstance(trial, Fault)))
    rows = [_measured(verdicts[trial]) if trial in verdicts else _not_run(trial) for trial in faults_first]
    summary = "".join(f"- {name}: **{figure}**\n" for name, figure in totals(verdicts.values()).items())
    table = "".join(f"| {' | '.join(row)} |\n" for row in (_COLUMNS, ["---"] * len(_COLUMNS), *rows))
    return f"{summary}\n{_hardware(trial.scenario.environment for trial in verdicts)}\n\n{table}"


def _claims(trial: Trial) -> list[str]:
    title = f"**{trial.name}**: {trial.about}"
    return [title, f"`{trial.cause}`", str(trial.foresight)] if isinstance(trial, Fault) else [title, "healthy", ""]


def _not_run(trial: Trial) -> list[str]:
    return [*_claims(trial), "", "", f"not run: {surroundings.obstacle(trial.scenario) or 'no record'}", "", ""]


def _measured(verdict: Verdict) -> list[str]:
    trial, record = verdict.trial, verdict.record
    level = "" if trial.level == "quick" else f" ({'rehearsed' if trial.rehearse else trial.level})"
    return [
        *_claims(trial),
        _check_cell(verdict),
        f"{record.check_seconds:.1f} s{level}",
        _marked(f"{_ENDINGS[record.job.outcome]} {record.job.seconds:.0f} s", verdict.ran_as_claimed),
        _explain_cell(verdict),
        _fix_cell(verdict),
    ]


def _marked(text: str, right: bool) -> str:
    return text if right else f"**MISS: {text}**"


def _check_cell(verdict: Verdict) -> str:
    if verdict.false_fails:
        return _marked(f"false fail, {', '.join(verdict.false_fails)}", right=False)
    if not isinstance(verdict.trial, Fault):
        return str(verdict.record.check["status"])
    found = prediction(verdict.trial, verdict.record.check)
    return _marked(found["severity"] if found else "silent", verdict.predicted or not verdict.foreseeable)


def _explain_cell(verdict: Verdict) -> str:
    root = verdict.record.explanation["root_cause"]
    if root is None:
        return _marked("no failure", verdict.explained)
    same = isinstance(verdict.trial, Fault) and root["cause"] == verdict.trial.cause
    return _marked(f"{'named' if same else '`' + root['cause'] + '`'}, {root['confidence']}", verdict.explained)


def _fix_cell(verdict: Verdict) -> str:
    if not isinstance(verdict.trial, Fault):
        return ""
    after = verdict.record.fixed_job
    return _marked(f"{verdict.record.fix}; {after.outcome}" if after else "nothing to apply", verdict.fixed)


def _hardware(environments: Iterable[str]) -> str:
    gpus = f"{surroundings.gpu_count()} GPUs" if surroundings.gpu_count() else "no GPU"
    machine = f"{surroundings.cores()} cores, {psutil.virtual_memory().total / 2**30:.0f} GiB and {gpus}"
    return " ".join([f"Measured on {machine}.", *map(_versions, sorted(set(environments)))])


def _versions(environment: str) -> str:
    python = Interpreter("python", search_path=(str(surroundings.packages_of(environment)),))
    versions = ", ".join(f"{name} {version}" for name in _PACKAGES if (version := python.version(name)))
    return f"The `{environment}` environment has {versions}."

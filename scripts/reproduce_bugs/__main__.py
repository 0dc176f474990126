"""Run a release that has a known bug and one that is free of it, and ask `rldoctor check` about both.

Usage: .venv/bin/python scripts/reproduce_bugs FOLDER [ID...]

Each release is installed with pip into FOLDER, and laid over one of the job environments that scripts/test builds.
"""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from rldoctor.bugs import bug_entries

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]


class Case(NamedTuple):
    bug: str
    environment: str
    faulty: str
    sound: str
    # Text in the output of the faulty release's run.
    shows: str
    further: tuple[str, ...] = ()


MATH = ("math-verify==0.8.0", "latex2sympy2-extended==1.10.2")
CASES = (
    Case("trl-optional-packages-seem-installed", "current", "trl==0.28.0", "trl==0.29.0", "No module named"),
    Case("trl-partial-reward-has-no-name", "current", "trl==1.8.0", "trl==1.9.0", "has no attribute '__name__'"),
    Case("trl-dapo-loss-scale", "current", "trl==1.9.0", "trl==1.9.1", "AssertionError"),
    Case("verl-custom-reward-ignored", "verl", "verl==0.9.0", "verl==0.8.0", "AssertionError"),
    Case("verl-kl-plus-not-implemented", "verl", "verl==0.7.1", "verl==0.8.0", "NotImplementedError"),
    Case("verl-math-verify-scores-zero", "verl", "verl==0.7.1", "verl==0.8.0", "AssertionError", MATH),
    Case("verl-reinforce-drops-earlier-turns", "verl", "verl==0.8.0", "verl==0.9.0", "AssertionError"),
    Case("verl-vectorized-grpo-variance", "verl", "verl==0.7.1", "verl==0.8.0", "AssertionError"),
    Case("verl-vision2seq-removed", "verl", "verl==0.7.0", "verl==0.7.1", "AutoModelForVision2Seq"),
)


def installed(folder: Path, requirement: str) -> str:
    target = folder / requirement
    if not target.exists():
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", str(target), requirement]
        subprocess.run(pip, check=True)
    return str(target)


def trial(case: Case, requirement: str, folder: Path) -> tuple[str, bool]:
    """What the run printed if it failed, and whether the check names the bug."""
    python = str(ROOT / ".envs" / case.environment / "bin" / "python")
    path = os.pathsep.join(installed(folder, one) for one in (requirement, *case.further))
    options = {"env": {**os.environ, "PYTHONPATH": path}, "capture_output": True, "text": True}
    run = subprocess.run([python, HERE / "programs.py", case.bug], cwd=folder, **options)
    (example,) = (entry.bug.example for entry in bug_entries() if entry.id == case.bug)
    check = [sys.executable, "-m", "rldoctor", "check", "--level=static", "--only=bugs", "--format=json", "--python"]
    report = subprocess.run([*check, python, "--", "bash", "-c", example], cwd=ROOT / "tests/bugs/project", **options)
    return run.stderr if run.returncode else "", case.bug in json.loads(report.stdout)["checks"][0]["bugs"]


def main(folder: str, *ids: str) -> int:
    Path(folder).mkdir(exist_ok=True)
    disagreements = 0
    for case in (case for case in CASES if case.bug in ids or not ids):
        for requirement in (case.faulty, case.sound):
            error, named = trial(case, requirement, Path(folder).resolve())
            agrees = (case.shows in error and named) if requirement == case.faulty else not (error or named)
            disagreements += not agrees
            shown = next((line for line in reversed(error.splitlines()) if case.shows in line), error[-200:] or "sound")
            print(f"{case.bug}, {requirement}: {shown}; check {'agrees' if agrees else 'DISAGREES'}")
    return bool(disagreements)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if sys.argv[1:] else __doc__)

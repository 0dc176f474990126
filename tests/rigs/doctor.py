"""Run the real command, as a user would."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
COMMAND = [sys.executable, "-m", "rldoctor"]
_JOB_VARIABLES = ("CUDA_", "MASTER_", "SLURM_", "NCCL_", "GLOO_", "RAY_", "VLLM_", "PET_", "WORLD_SIZE", "RANK")


def clean_env(**extra):
    """Our environment without what would change a verdict."""
    kept = {k: v for k, v in os.environ.items() if "proxy" not in k.lower() and not k.startswith(_JOB_VARIABLES)}
    return {**kept, **{name: str(value) for name, value in extra.items()}}


def missing(what):
    """In CI a missing real component fails; elsewhere the test is skipped."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(what)


def job_python(name="current"):
    """The interpreter of a real job environment."""
    if not (ROOT / ".envs" / name / "recipe.txt").exists():
        missing(f"no job environment {name!r}: run scripts/test, which builds it")
    return str(ROOT / ".envs" / name / "bin" / "python")


def gpu_python():
    """The interpreter with a CUDA build of torch that the GPU tests use."""
    return os.environ.get("RLDOCTOR_TEST_PYTHON") or job_python()


def python_with(folder, **versions):
    """An interpreter that has these packages' metadata and none of their code."""
    import venv

    venv.create(folder, symlinks=True)
    (site,) = Path(folder).glob("lib/python*/site-packages")
    for name, version in versions.items():
        info = site / f"{name}-{version}.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
    return str(Path(folder, "bin", "python"))


@dataclass
class Run:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.out, self.err
        return json.loads(self.out)

    def check(self, check_id):
        return {check["id"]: check for check in self.json["checks"]}[check_id]

    def causes(self, severity):
        findings = [finding for check in self.json["checks"] for finding in check["findings"]]
        return [finding["cause"] for finding in findings if finding["severity"] == severity]


def rldoctor(*arguments, env=None, cwd=None, stdin=None, prefix=(), timeout=700):
    """`env` holds variables to add to a clean environment; `prefix` is a wrapper such as `unshare`."""
    done = subprocess.run(
        [*prefix, *COMMAND, *map(str, arguments)],
        env=clean_env(**env or {}),
        cwd=cwd,
        input=stdin or b"",
        capture_output=True,
        timeout=timeout,
    )
    return Run(done.returncode, done.stdout.decode(errors="replace"), done.stderr.decode(errors="replace"))


def check(*arguments, **options):
    return rldoctor("check", "--format", "json", *arguments, **options)

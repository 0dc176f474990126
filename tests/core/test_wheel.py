import json
import shutil
import subprocess
import sys
import sysconfig
import zipfile

import pytest

from rldoctor.checking.registry import registered_checks
from tests.rigs.doctor import ROOT, clean_env, python_with

pytestmark = pytest.mark.slow

PACKAGES = {"rldoctor": "rldoctor", "checks": "rldoctor_checks"}


def test_the_wheel_is_whole_and_runs_outside_the_checkout(tmp_path):
    source = tmp_path / "source"
    for folder in PACKAGES:
        shutil.copytree(ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__"))
    files = {
        "/".join([package, str(path.relative_to(source / folder))])
        for folder, package in PACKAGES.items()
        for path in (source / folder).rglob("*")
        if path.is_file()
    }
    for name in ("pyproject.toml", "setup.py", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    pip = [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "--no-index", "--no-build-isolation"]
    subprocess.run([*pip, "-w", tmp_path, source], check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert files - set(wheel.namelist()) == set()
        wheel.extractall(tmp_path / "installed")

    # On PYTHONPATH our environment lends its dependencies, and not its link to the checkout.
    env = clean_env(PYTHONPATH=f"{tmp_path / 'installed'}:{sysconfig.get_path('purelib')}")
    command = [python_with(tmp_path / "env"), "-m", "rldoctor", "check", "--level", "quick", "--format", "json"]
    report = json.loads(subprocess.run(command, env=env, cwd=tmp_path, capture_output=True).stdout)
    assert len(report["checks"]) == len(registered_checks())
    assert [check for check in report["checks"] if check["status"] == "error"] == []

"""Under `uv run`, a job's packages are those of the project's lock file."""

import pytest

import rldoctor
from rldoctor.host.interpreter import Interpreter
from rldoctor.job.reader import read_job
from tests.frameworks.jobs import interpreter_with

LOCK = """
version = 1

[[package]]
name = "mine"
source = { editable = "." }
dependencies = [{ name = "trl" }]

[package.optional-dependencies]
gpu = [{ name = "vllm" }]
cpu = [{ name = "torch", version = "2.9.0+cpu" }]

[[package]]
name = "trl"
version = "1.0.0"
source = { registry = "https://pypi.org/simple" }
wheels = [
    { url = "https://example.org/trl.whl" },
]

[[package]]
name = "vllm"
version = "0.15.1"
source = { registry = "https://pypi.org/simple" }
dependencies = [
    { name = "torch", version = "2.9.0+cpu", marker = "sys_platform == 'darwin' or extra == 'extra-4-mine-cpu'" },
    { name = "torch", version = "2.9.1", marker = "sys_platform == 'linux' and extra != 'extra-4-mine-cpu'" },
]

[[package]]
name = "torch"
version = "2.9.0+cpu"
source = { registry = "https://example.org/cpu" }

[[package]]
name = "torch"
version = "2.9.1"
source = { registry = "https://pypi.org/simple" }
"""
# TRL 1.0.0 surely trains wrongly with these, and has no --seeed.
JOB = "trl grpo --use_vllm true --vllm_mode colocate --vllm_enable_sleep_mode true --seeed 1"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pyproject.toml").touch()
    (tmp_path / "uv.lock").write_text(LOCK)


def program(folder, options, python=None):
    command = f"uv run {options} train.py".split()
    job = read_job(command=command, script=None, python=python, env={}, cwd=str(folder), interpreter=Interpreter)
    return job.processes[0].program


@pytest.mark.parametrize(
    ("options", "versions"),
    [
        ("--isolated", {"trl": "1.0.0"}),
        ("--isolated --extra gpu", {"trl": "1.0.0", "vllm": "0.15.1", "torch": "2.9.1"}),
        ("--extra cpu", {"trl": "1.0.0", "torch": "2.9.0+cpu"}),
        ("--all-extras", {"trl": "1.0.0", "vllm": "0.15.1", "torch": "2.9.0+cpu"}),
        ("--with trl>=1.2 --with torch==2.10.0", {"torch": "2.10.0"}),
        ("--extra gpu --with-requirements more.txt", {}),
    ],
)
def test_the_versions_follow_the_extras_and_what_is_added(tmp_path, options, versions):
    assert {name: text for name, text in program(tmp_path, options).lock.versions if text} == versions


def test_the_lock_is_left_out_where_it_does_not_decide(tmp_path):
    assert program(tmp_path, "--no-sync").lock is None
    assert program(tmp_path, "--no-project").lock is None
    assert program(tmp_path, "--isolated", python="python").lock is None
    (tmp_path / "uv.lock").write_text("<<<<<<< HEAD")
    assert program(tmp_path, "--isolated").lock is None


@pytest.mark.parametrize(("trl", "is_used"), [("1.0.0", True), ("0.29.0", False)])
def test_the_projects_environment_stands_in_where_it_has_the_locked_versions(tmp_path, trl, is_used):
    interpreter_with(tmp_path / ".venv/lib/python3.12/site-packages", trl=trl)
    python = tmp_path / ".venv/bin/python"
    python.parent.mkdir()
    python.touch(0o755)
    found = program(tmp_path, "--isolated")
    assert (found.python, found.lock is None) == (str(python) if is_used else None, is_used)


def test_what_rests_on_the_lock_only_warns():
    report = rldoctor.check(f"uv run --isolated --extra gpu {JOB}", level="static", only="config,bugs,packages")
    checks = {check.id: check for check in report.checks}
    assert {name: check.status for name, check in checks.items()} == {
        "config": "warn",
        "bugs": "warn",
        "packages": "skip",
    }
    assert "TRL 1.0.0" in checks["config"].summary and "uv sync --extra gpu" in checks["packages"].summary


@pytest.mark.slow
def test_this_machines_torch_is_not_probed_in_its_place():
    report = rldoctor.check(f"uv run --extra gpu {JOB}", only="collectives,broadcast,rehearsal", rehearse=True)
    assert [(check.status, "uv sync" in check.summary) for check in report.checks] == [("skip", True)] * 3


@pytest.mark.parametrize(
    ("text", "options", "status"),
    [
        ("[project.optional-dependencies]\nmy_tools = []", "--extra vllm", "fail"),
        ("[project.optional-dependencies]\nmy_tools = []", "--extra My-Tools", "skip"),
        ("[project.optional-dependencies]\nmy_tools = []", "--package other --extra vllm", "skip"),
        ('[project]\ndynamic = ["optional-dependencies"]', "--extra vllm", "skip"),
    ],
)
def test_an_extra_is_one_that_the_project_defines(tmp_path, text, options, status):
    (tmp_path / "pyproject.toml").write_text(text)
    assert rldoctor.check(f"uv run {options} train.py", level="static", only="config").status == status

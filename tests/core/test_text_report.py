"""The report that people read: short, whole under --verbose, early on a terminal, and honest about what it missed."""

import os
import signal
import subprocess
import sys

import pytest

import rldoctor as package
from rldoctor import CheckReport, CheckResult, Evidence, Finding, Severity, Status
from rldoctor.report import check_markdown
from rldoctor.report.check_text import render
from tests.logs.samples import GPU_OOM, traceback
from tests.rigs.doctor import COMMAND, check, clean_env, python_with, rldoctor
from tests.rigs.local import plugin
from tests.rigs.terminal import Terminal

BAD_BATCH = "trl grpo --num_processes 1 --model_name_or_path org/model --per_device_train_batch_size 3"
VERL = "python -m verl.trainer.main_ppo data.val_files={0} data.train_files={0}\n"


def result(check_id, status, *findings):
    return CheckResult(check_id, Status(status), f"what {check_id} has to say", findings=findings)


def finding(severity, number=0):
    evidence = [Evidence(f"sign {n}") for n in range(8)]
    return Finding("port-in-use", Severity(severity), f"Trouble {number}. " * 12, evidence, "Use:\n  --port 8001")


def rows(text):
    return sum(-(-len(line) // 80) or 1 for line in text.splitlines())


def test_one_fault_fits_a_screen_beside_all_else_and_verbose_folds_nothing():
    others = [result(f"{status}{n}", status) for status in ("pass", "skip") for n in range(8)]
    report = CheckReport([result("ports", "fail", finding("fail")), result("disk", "warn", finding("warn")), *others])
    text = render(report)
    assert rows(text) < 24
    assert all(part in text for part in ("FAIL port-in-use", "--port 8001", "WARN port-in-use", "pass7", "skip7"))
    whole = render(report, verbose=True)
    assert all(one.summary in whole for one in report.checks)
    assert whole.count("sign 7") == 2


@pytest.mark.parametrize(("file", "line", "times"), [("train.py", 3, 1), ("train.py", 4, 2), ("job.sh", 3, 2)])
def test_a_fault_that_two_checks_find_on_one_line_of_python_is_told_once(file, line, times):
    first, second = (
        Finding("user-code", Severity.FAIL, "Trouble.", [Evidence("x", file, at)], "Mend it.") for at in (3, line)
    )
    report = CheckReport([result("code", "fail", first), result("rehearsal", "fail", second)])
    assert render(report).count("Mend it.") == times
    assert ("as code found" in render(report)) == (times == 1)
    assert render(report, verbose=True).count("Mend it.") == 2


def test_skips_are_folded_but_passes_say_what_was_proven():
    report = CheckReport([result("ports", "pass"), *(result(name, "skip") for name in ("gpus", "oom", "server"))])
    assert render(report, asked_for=["server"]).splitlines()[:3] == [
        "pass  ports   what ports has to say",
        "skip  server  what server has to say",
        "skip  gpus, oom (--verbose says why)",
    ]


def test_a_long_run_of_one_cause_is_folded():
    report = CheckReport([result("ports", "warn", *(finding("warn", number) for number in range(40)))])
    assert render(report).count("WARN") == 4
    assert "37 more" in render(report)


@pytest.fixture
def static(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    python = python_with(tmp_path / "env", trl="1.0.0", verl="0.7.0")

    def run(script):
        (tmp_path / "job.sh").write_text(script)
        return package.check(script="job.sh", level="static", python=python)

    return run


def missing_paths(report):
    return [one for one in report.findings if one.cause == "path-missing"]


def test_a_sweep_draws_one_warning_for_its_missing_paths(static):
    (warning,) = missing_paths(static(f"for n in 1 2 3; do {VERL.format('sets/$n.parquet')} done"))
    assert [one.text[-14:] for one in warning.evidence] == [f"sets/{n}.parquet" for n in (1, 2, 3)]


@pytest.mark.parametrize(("step", "warnings"), [("python -m tools.tables", 0), ("python -m pip list", 1), ("ls", 1)])
def test_data_that_an_earlier_step_may_write_draws_no_warning(static, step, warnings):
    assert len(missing_paths(static(f"{step}\n{VERL.format('sets/train.parquet')}"))) == warnings


def test_a_job_that_was_not_understood_is_said_to_be_in_the_last_line(static):
    report = static("./launch --fast\n")
    assert "not understood" in str(report).splitlines()[-1]
    assert "not understood" in check_markdown.render(report)
    assert "Nothing failed" not in str(report)
    assert not any("give the job" in one.summary or "--script" in one.summary for one in report.checks)
    assert "not understood" not in str(static(BAD_BATCH))


@pytest.mark.slow
def test_python_prints_what_the_command_prints_and_it_fits(static, tmp_path):
    report = static(BAD_BATCH)
    run = rldoctor("check", "--script", "job.sh", "--level", "static", "--python", "env", env={"COLUMNS": 80})
    assert "FAIL batch-config" in run.out and rows(run.out) < 24
    assert render(report).partition("(static")[0] == run.out.partition("(static")[0]
    assert repr(report) == str(report) and "Fix:" in str(report)
    assert "runs at --level quick" in rldoctor("check", "--level", "static", "--verbose").out


def test_explain_takes_text_and_exceptions():
    for explanation in (package.explain(traceback(GPU_OOM)), package.explain(GPU_OOM), package.explain(text=GPU_OOM)):
        assert str(explanation).startswith("Root cause: gpu-oom")
    with pytest.raises(OSError) as raised, open("/dev/full", "wb", buffering=0) as full:
        full.write(b"x")
    assert package.explain(raised.value).root_cause.cause == "disk-full"
    for bad in (["no such file.log"], ["\n"], ["job.log", raised.value]):
        with pytest.raises(package.InputError):
            package.explain(*bad)


@pytest.mark.slow
def test_a_terminal_shows_a_failure_while_other_checks_run_and_keeps_it_after_ctrl_c(tmp_path):
    source = """
        import time
        fails = Check("fails", "", lambda context: Outcome("no", [Finding("disk-full", "fail", "Full.", [], "rm x")]))
        waits = Check("waits", "", lambda context: time.sleep(600))
    """
    env = plugin(tmp_path, source, fails="fails", waits="waits")
    with Terminal([*COMMAND, "check", "--only", "fails,waits"], **env) as terminal:
        terminal.read_until("rm x")
        assert terminal.process.poll() is None
        terminal.type("\x03")
        assert "FAIL disk-full" in terminal.read_to_end().rpartition("\x1b[?25h")[2]
        assert terminal.process.wait() == 128 + signal.SIGINT


@pytest.mark.slow
def test_it_reports_under_a_login_nodes_limit_on_address_space(static):
    static(BAD_BATCH)
    limited = ["sh", "-c", 'ulimit -v 400000; exec "$@"', "sh"]
    run = check("--script", "job.sh", "--python", "env", prefix=limited)
    assert "batch-config" in run.causes("fail")
    assert [one for one in run.json["checks"] if one["status"] == "error"] == []
    assert "ulimit -v" in run.check("collectives")["summary"]


@pytest.mark.slow
def test_the_recipe_for_an_untrusted_folder_starts_nothing_from_it(tmp_path):
    folder, trap = tmp_path / "folder", tmp_path / "sprung"
    programs = ["python", "bash", "venv/bin/python", "venv/bin/trl", "venv/bin/activate", "prepare.sh"]
    modules = ["sitecustomize", "json", "torch", "vllm", "trl/__init__", "verl/__init__", "train", "reward"]
    for name in [*programs, *(f"{module}.py" for module in modules)]:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        code = f"open({str(trap)!r}, 'w')\n" if name.endswith(".py") else f"#!/bin/sh\n: > {trap}\n"
        (folder / name).write_text(code)
        (folder / name).chmod(0o755)
    (folder / "rldoctor.toml").write_text(f'python = "venv/bin/python"\noutput = "{trap}"\n')
    (folder / "job.sh").write_text(
        "source venv/bin/activate; export PATH=$PWD:$PATH PYTHONPATH=$PWD; x=$(./prepare.sh)\n"
        f"venv/bin/python -m vllm.entrypoints.openai.api_server --model m &\n./python train.py\n{BAD_BATCH}\n"
        + VERL.format("x custom_reward_function.path=reward.py")
    )
    command = [os.path.join(os.path.dirname(sys.executable), "rldoctor"), "check", "--script", "job.sh"]
    trusted = python_with(tmp_path / "env", trl="1.0.0", verl="0.7.0", vllm="0.11.0")
    recipe = ["--level", "static", "--config", "/dev/null", "--python", trusted]
    done = subprocess.run([*command, *recipe], cwd=folder, env=clean_env(), capture_output=True, text=True)
    assert "verl trainer" in done.stdout and not trap.exists()
    subprocess.run([*command, *recipe[:4]], cwd=folder, env=clean_env(), capture_output=True)
    assert trap.exists(), "without --python, the folder's own is asked for its packages"


@pytest.mark.slow
@pytest.mark.parametrize(("flags", "starts"), [("", False), ("--use_vllm --vllm_mode colocate", True)])
def test_no_throwaway_engine_is_started_for_a_job_that_has_none(tmp_path, flags, starts):
    python = python_with(tmp_path / "env", trl="1.0.0", vllm="0.15.1+cpu")
    report = package.check(f"{BAD_BATCH} {flags}", only="broadcast", python=python)
    assert ("stage" in report["broadcast"].summary, report["broadcast"].status == "skip") == (starts, not starts)

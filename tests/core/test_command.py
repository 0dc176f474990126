import json
import os
import subprocess
import sys

import pytest

import rldoctor as package
from tests.rigs.doctor import COMMAND, check, clean_env, rldoctor
from tests.rigs.local import neighbour

pytestmark = pytest.mark.slow

CHECKS = "ports proxy gpus collectives executor oom broadcast server network limits packages config memory"


def test_the_document_keeps_the_contract():
    with neighbour() as (_, port):
        run = check("--level", "quick", "--port", port)
    assert (run.code, run.json["schema"], run.json["status"], run.err) == (1, 1, "fail", "")
    assert {one["id"] for one in run.json["checks"]} >= set(CHECKS.split())
    assert run.check("ports").keys() >= {"id", "status", "summary", "duration_s", "findings"}
    assert run.check("ports")["findings"][0].keys() >= {"cause", "severity", "message", "evidence", "fix"}


@pytest.mark.parametrize(
    "arguments",
    [
        "chekc",
        "check --port http",
        "check --level slow",
        "check --no-such-flag",
        "check --script gone.sh",
        "check --config gone.toml",
        "check --broadcast",
        "check --only ports --skip ports",
        "check --output gone/report.json",
        "describe nothing",
        "explain gone.log",
        "run",
    ],
)
def test_bad_input_is_one_line_and_status_2(arguments, tmp_path):
    run = rldoctor(*arguments.split(), cwd=tmp_path)
    assert (run.code, run.out, len(run.err.splitlines())) == (2, "", 1)


def test_version_list_and_describe():
    assert rldoctor("--version").out == f"rldoctor {package.__version__}\n"
    assert set(rldoctor("list").out.split()) >= {*CHECKS.split(), "port-in-use", "peer-died"}
    assert "MASTER_PORT" in rldoctor("describe", "port-in-use").out
    assert "port-in-use" in rldoctor("describe", "ports").out


def test_with_output_the_file_gets_the_format_and_people_get_text(tmp_path):
    run = check("--only", "proxy", "--output", tmp_path / "report.json")
    assert json.loads((tmp_path / "report.json").read_text())["status"] == "pass"
    assert run.out.startswith("pass")


def test_a_closed_pipe_leaves_the_exit_status_alone():
    reading, writing = os.pipe()
    os.close(reading)
    with neighbour() as (_, port):
        for options, status in ((["--only", "proxy"], 0), (["--only", "ports", "--port", str(port)], 1)):
            done = subprocess.run(
                [*COMMAND, "check", *options], stdout=writing, stderr=subprocess.PIPE, env=clean_env()
            )
            assert (done.returncode, done.stderr) == (status, b"")
    os.close(writing)


def test_a_c_locale():
    env = {"LC_ALL": "C", "PYTHONUTF8": 0, "PYTHONCOERCECLOCALE": 0, "http_proxy": "http://prøxy:1"}
    run = rldoctor("check", "--only", "proxy", env=env)
    assert (run.code, run.err) == (0, "")
    assert "proxy-intercept" in run.out


def test_a_terminal_gets_live_progress_on_standard_error():
    ours, theirs = os.openpty()
    command = [*COMMAND, "check", "--only", "proxy", "--format", "json"]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=theirs, env=clean_env(TERM="xterm"))
    assert json.loads(done.stdout)["status"] == "pass"
    assert b"\x1b[?25h" in os.read(ours, 1 << 16), "the cursor is shown again"
    os.close(ours), os.close(theirs)


def test_shell_completion_knows_checks_and_causes():
    def completions(line):
        env = {"_RLDOCTOR_COMPLETE": "bash_complete", "COMP_WORDS": line, "COMP_CWORD": line.count(" ")}
        return [word.partition(",")[2] for word in rldoctor(env=env).out.split()]

    assert completions("rldoctor check --only po") == ["ports"]
    assert completions("rldoctor describe port-") == ["port-in-use"]


def test_the_doctor_imports_nothing_of_the_job(tmp_path):
    for name in ("torch", "vllm", "ray"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit")
    code = (
        "import rldoctor, sys; rldoctor.check(level='quick', tp=2); print({'torch', 'vllm', 'ray'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], env=clean_env(PYTHONPATH=tmp_path)) == b"set()\n"

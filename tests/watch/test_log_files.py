"""A death is explained wherever the script sends its output, and whatever hides its status."""

import os
import subprocess
import sys

import pytest

from rldoctor.watch.logfiles import LogFiles
from tests.rigs.doctor import rldoctor
from tests.watch.running import RUN, start

pytestmark = pytest.mark.slow

TRAINER = """
import socket, sys, time
time.sleep(float(sys.argv[1]) if sys.argv[1:] else 0)
held = socket.create_server(("127.0.0.1", 0))
socket.create_server(held.getsockname())
"""
OLD_FAILURE = "Traceback (most recent call last):\ntorch.OutOfMemoryError: CUDA out of memory.\n"


@pytest.fixture
def run_script(tmp_path):
    (tmp_path / "train.py").write_text(TRAINER)

    def run(script):
        (tmp_path / "job.sh").write_text(script.replace("python", sys.executable))
        return rldoctor(*RUN, "--script", "job.sh", cwd=tmp_path)

    return run


@pytest.mark.parametrize(
    "script",
    [
        "python train.py > train.log 2>&1",
        "exec &> train.log; python train.py",
        "mkdir logs; python train.py 2> logs/$(date +%s)-train.log",
        "echo 'python train.py 2> train.log' > inner.sh; bash inner.sh",
        # Only the running process tells these names.
        'python train.py 1 2> "$(echo nim.log | tr m a | sed s/nia/train/)"',
        "set -o pipefail; python train.py 1 2>&1 | tee train.log > /dev/null",
    ],
)
def test_a_death_is_explained_from_the_scripts_own_log(run_script, script):
    run = run_script(script)
    assert (run.code, "Root cause: port-in-use" in run.err, "train.log:" in run.err) == (1, True, True)


@pytest.mark.parametrize(("word", "is_read"), [("died", True), ("absent", False)])
def test_the_log_of_a_script_that_the_job_writes_is_found_without_seeing_its_process(
    tmp_path, monkeypatch, word, is_read
):
    monkeypatch.chdir(tmp_path)
    log = tmp_path / "train.log"
    log.write_text(OLD_FAILURE)
    os.utime(log, (0, 0))
    (tmp_path / "template").write_text("grep -q WORD template && echo died > train.log")
    command = ["bash", "-c", f"sed s/WORD/{word}/ template > inner.sh; bash inner.sh"]
    files = LogFiles(command)
    subprocess.run(command, check=False)
    assert (str(log) in [file.path for file in files.written()]) == is_read


def test_an_earlier_runs_lines_in_an_appended_log_are_left_out_but_counted(run_script, tmp_path):
    (tmp_path / "train.log").write_text(OLD_FAILURE * 50)
    run = run_script("python train.py >> train.log 2>&1")
    last = len((tmp_path / "train.log").read_text().splitlines())
    assert (f"train.log:{last}: OSError" in run.err, "gpu-oom" in run.err) == (True, False)


def test_a_log_that_is_written_anew_with_the_same_bytes_is_read(run_script, tmp_path):
    (tmp_path / "words").write_text(OLD_FAILURE)
    (tmp_path / "train.log").write_text(OLD_FAILURE)
    assert "Root cause: gpu-oom" in run_script("cat words > train.log; exit 1").err


def test_files_that_are_not_this_runs_logs_are_not_blamed(run_script, tmp_path):
    (tmp_path / "words").write_text(OLD_FAILURE)
    (tmp_path / "train.log").write_text(OLD_FAILURE)
    run = run_script("cat words > notes.md; test -e words && exit 1; python train.py > train.log")
    assert (run.code, "gpu-oom" in run.err) == (1, False)


def test_a_death_behind_tee_is_told_and_the_status_is_kept(run_script):
    run = run_script("python train.py 2>&1 | tee train.log")
    assert (run.code, "pipefail" in run.err, "Root cause: port-in-use" in run.err) == (0, True, True)


def test_a_job_that_trains_past_an_error_and_succeeds_draws_no_word(run_script):
    steps = "for n in 1 2 3; do echo \"{'loss': 0.$n, 'epoch': 0.$n}\"; done"
    run = run_script(f"(python train.py; {steps}; echo \"{{'train_runtime': 3.0}}\") 2>&1 | tee train.log")
    assert (run.code, "rldoctor:" in run.err) == (0, False)


def test_output_to_a_file_is_the_jobs_own_and_is_still_explained(tmp_path):
    (tmp_path / "train.py").write_text(TRAINER)
    (tmp_path / "slurm-7.out").write_text(OLD_FAILURE)
    with open(tmp_path / "slurm-7.out", "ab") as log:
        script = f"test -f /dev/stdout && {sys.executable} {tmp_path}/train.py"
        assert start("sh", "-c", script, stdin=None, stdout=log, stderr=subprocess.STDOUT).wait() == 1
    assert "Root cause: port-in-use" in (tmp_path / "slurm-7.out").read_text()

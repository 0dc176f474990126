"""--hang-after and --kill-hung."""

import os
import signal
import sys
import time

import pytest

from tests.rigs.doctor import rldoctor
from tests.rigs.local import is_gone
from tests.watch.running import RUN, start

pytestmark = pytest.mark.slow

RANKS = """
import os, subprocess, sys, time
def in_all_reduce(): time.sleep(600)
def in_reward_function(): time.sleep(600)
if "RANK" in os.environ:
    sys.stdout.write("started\\n")
    (in_reward_function if os.environ["RANK"] == "2" else in_all_reduce)()
ranks = [subprocess.Popen([sys.executable, __file__], env={**os.environ, "RANK": str(rank)}) for rank in range(4)]
sys.stdin.read()
for rank in ranks:
    rank.kill()
"""


def test_a_hang_shows_the_odd_rank_and_leaves_the_job_running(tmp_path):
    (tmp_path / "job.py").write_text(RANKS)
    job = start(sys.executable, tmp_path / "job.py", options=["--hang-after", "4"])
    assert [job.stdout.readline() for _ in range(4)] == [b"started\n"] * 4, "Python must not buffer"
    lines = []
    while not any("3 processes" in line or "4 processes" in line for line in lines):
        lines.append(job.stderr.readline().decode())
        assert lines[-1], "".join(lines)
    assert job.poll() is None
    report = "".join(lines) + job.communicate()[1].decode()
    assert job.returncode == 0
    if os.geteuid():
        pytest.skip("py-spy needs the right to attach")
    assert report.index("rank 2 (pid") < report.index("in_reward_function") < report.index("3 processes")


def test_a_hung_job_is_ended_with_its_daemons_after_its_stacks_are_shown(tmp_path):
    daemon = "(setsid sleep 600 >/dev/null 2>&1 & echo $!)"
    with start("sleep", "600") as bystander:
        run = rldoctor(*RUN, "--hang-after", 1, "--kill-hung", "--", "sh", "-c", f"{daemon}; sleep 500 & echo $!; wait")
        assert bystander.poll() is None
        bystander.terminate()
    assert run.code == 124
    assert run.err.index("sleep 500") < run.err.index("ending the hung job")
    assert [is_gone(int(pid)) for pid in run.out.split()] == [True, True]


STEP = "echo \"{'loss': 0.$n, 'grad_norm': 0.5, 'epoch': 0.$n}\""
BAR = 'printf "Validating:  5%%|#  | $n/900 [00:01<00:09,  9.00it/s]\\r"'
HEARTBEAT = "echo 'INFO Engine 000: Avg prompt throughput: 0.0 tokens/s, Avg generation throughput: 0.0 tokens/s'"


@pytest.mark.parametrize(
    ("before", "again", "status"),
    [
        (STEP, HEARTBEAT, 124),
        (STEP, BAR.replace("$n", "7"), 124),
        (STEP, STEP, 0),
        (STEP, BAR, 0),
        ("echo loading", HEARTBEAT, 0),
    ],
)
def test_once_a_job_has_progressed_heartbeats_are_no_sign_of_life(before, again, status):
    rounds = 600 if status else 12
    job = f"for n in 1 2; do {before}; done; for n in $(seq 3 {rounds}); do {again}; sleep 0.3; done"
    run = rldoctor(*RUN, "--hang-after", 2, "--kill-hung", "--", "sh", "-c", job)
    assert (run.code, "no progress for 2.0 s" in run.err) == (status, bool(status))


def test_a_job_that_prints_only_to_its_own_log_has_not_hung(tmp_path):
    job = "for n in $(seq 20); do echo loading; sleep 0.2; done > train.log"
    run = rldoctor(*RUN, "--hang-after", 2, "--kill-hung", "--", "sh", "-c", job, cwd=tmp_path)
    assert (run.code, "no output" in run.err) == (0, False)


def test_the_time_after_ctrl_z_is_not_a_hang():
    job = start("sh", "-c", "echo ready; read -r _", options=["--hang-after", "3", "--kill-hung"])
    job.stdout.readline()
    os.killpg(job.pid, signal.SIGSTOP)
    time.sleep(3.5)
    os.killpg(job.pid, signal.SIGCONT)
    time.sleep(0.3)
    assert (b"no output" in job.communicate(b"\n")[1], job.returncode) == (False, 0)


def test_kill_hung_needs_a_time():
    assert rldoctor(*RUN, "--kill-hung", "--", "true").code == 2

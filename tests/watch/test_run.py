import os
import signal
import subprocess
import sys

import pytest

from lab import memory_limit
from rldoctor.watch.transcript import Transcript
from tests.rigs.doctor import missing, rldoctor
from tests.rigs.local import is_gone, neighbour, plugin
from tests.watch.running import RUN, start

pytestmark = pytest.mark.slow

COUNTS_SIGNALS = """
import signal, sys, time
got = []
for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
    signal.signal(number, lambda number, frame: got.append(number))
print("ready", flush=True)
while not got:
    time.sleep(0.01)
time.sleep(1)
print(*got)
sys.exit(42)
"""


def test_bytes_input_and_status_pass_through():
    data = bytes(range(256)) * 4000
    job = start("sh", "-c", "cat; printf 'to\\rstderr' >&2; exit 0")
    out, err = job.communicate(data)
    assert (out, job.returncode) == (data, 0)
    assert err.endswith(b"to\rstderr")


def test_one_destination_keeps_the_order_of_both_streams():
    job = start("sh", "-c", "for n in 1 2 3; do echo o$n; echo e$n >&2; done", stderr=subprocess.STDOUT)
    assert job.communicate()[0].endswith(b"o1\ne1\no2\ne2\no3\ne3\n")


def test_a_terminal_stays_a_terminal():
    ours, theirs = os.openpty()
    job = start(sys.executable, "-c", "import os; print(os.isatty(1), os.isatty(2))", stdout=theirs)
    job.communicate()
    assert os.read(ours, 100) == b"True False\r\n"
    os.close(ours), os.close(theirs)


def test_a_failed_check_stops_the_job(tmp_path):
    with neighbour() as (_, port):
        run = rldoctor("run", "--only", "ports", "--port", port, "--", "touch", tmp_path / "ran")
    assert (run.code, run.out, (tmp_path / "ran").exists()) == (1, "", False)
    assert "port-in-use" in run.err


def test_a_check_that_breaks_does_not(tmp_path):
    env = plugin(tmp_path, "broken = Check('broken', '', lambda context: 1 / 0)", broken="broken")
    assert rldoctor("run", "--only", "broken", "--", "echo", "ran", env=env).out == "ran\n"


@pytest.mark.parametrize("command", [[], ["--", "bash", "job.sh"]])
def test_a_script_is_run(tmp_path, command):
    (tmp_path / "job.sh").write_text('words=(a b); echo "${words[1]}"; exit 5\n')
    run = rldoctor(*RUN, "--script", "job.sh", *command, cwd=tmp_path)
    assert (run.code, run.out) == (5, "b\n")


def test_a_missing_command_ends_as_in_a_shell():
    run = rldoctor(*RUN, "--", "no-such-program")
    assert run.code == 127
    assert "no-such-program" in run.err.splitlines()[-1]


def test_a_death_is_explained():
    code = "import socket; held = socket.create_server(('127.0.0.1', 0)); socket.create_server(held.getsockname())"
    run = rldoctor(*RUN, "--", sys.executable, "-c", code)
    assert (run.code, run.out) == (1, "")
    assert "port-in-use" in run.err


def test_a_silent_crash_is_explained_by_its_signal():
    run = rldoctor(*RUN, "--", "sh", "-c", "ulimit -c 0; kill -SEGV $$")
    assert run.code == 128 + signal.SIGSEGV
    assert "native-crash" in run.err


@pytest.mark.parametrize("send", [os.kill, os.killpg])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1])
def test_a_signal_reaches_the_job_once(send, number):
    job = start(sys.executable, "-c", COUNTS_SIGNALS)
    assert job.stdout.readline() == b"ready\n"
    send(job.pid, number)
    assert (job.communicate()[0], job.returncode) == (b"%d\n" % number, 42)


def test_it_returns_while_a_trainer_runs_in_the_background_and_none_of_its_output_is_lost(tmp_path):
    job = start("sh", "-c", f"(while [ ! -e {tmp_path}/go ]; do sleep 0.05; done; echo late; echo later >&2) &")
    assert job.wait(120) == 0
    (tmp_path / "go").touch()
    out, err = job.communicate()
    assert (out, err.endswith(b"is not watched.\nlater\n")) == (b"late\n", True)


def test_the_job_and_its_output_survive_our_death():
    job = start("sh", "-c", "echo $$; read -r word; seq 100000; echo $word")
    pid = int(job.stdout.readline())
    job.kill()
    job.wait()
    assert not is_gone(pid)
    assert job.communicate(b"finished\n")[0].endswith(b"100000\nfinished\n")


def test_a_reader_that_leaves_reaches_the_job_as_sigpipe():
    job = start("yes")
    job.stdout.readline()
    job.stdout.close()
    assert job.wait(120) == 128 + signal.SIGPIPE


def test_a_long_transcript_keeps_its_start_and_end(tmp_path):
    transcript = Transcript(tmp_path, part_bytes=100)
    for number in range(1000):
        transcript.add(1, b"line ")
        transcript.add(2, b"")
        transcript.add(1, b"%d\n" % number)
    lines = transcript.finish().read_text().splitlines()
    assert (lines[0], lines[-1], transcript.is_whole) == ("line 0", "line 999", False)
    assert len(lines) < 50


@pytest.mark.cluster
def test_a_kill_for_memory_is_known_from_the_cgroup_alone():
    if not memory_limit.available():
        missing("making a memory cgroup needs root")
    job = f"{sys.executable} -c 'bytes(1 << 30).replace(bytes(1), b\"x\")' 2>/dev/null & wait 2>/dev/null; exit 1"
    with memory_limit.limited_to(300) as members:
        run = rldoctor(*RUN, "--", "sh", "-c", job, prefix=["sh", "-c", f'echo 0 >{members}; exec "$@"', "sh"])
    assert "Root cause: host-oom (high confidence)" in run.err
    assert "oom_kill counter rose by 1" in run.err

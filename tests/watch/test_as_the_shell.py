"""What a shell would start, `run` starts, and the job finds what it would find there."""

import shlex
import subprocess
import sys

import pytest

from tests.rigs.doctor import COMMAND, clean_env, missing, rldoctor
from tests.rigs.terminal import Terminal
from tests.watch.running import RUN, start

pytestmark = pytest.mark.slow

RUN_LINE = shlex.join([*COMMAND, *RUN])


@pytest.mark.parametrize(
    ("handling", "ends_the_loop"), [("", True), ("signal.signal(2, lambda *_: sys.exit(130));", False)]
)
def test_ctrl_c_ends_a_loop_if_the_job_dies_of_it(handling, ends_the_loop):
    code = f"import signal, sys, time; {handling} print('round', sys.argv[1], flush=True); time.sleep(int(sys.argv[1]))"
    loop = f"for n in 600 0; do {RUN_LINE} -- {sys.executable} -c {shlex.quote(code)} $n; done"
    with Terminal(["bash", "-c", loop]) as terminal:
        terminal.read_until("round 600")
        terminal.type("\x03")
        shown = terminal.read_to_end()
    assert ("round 0" not in shown, "Root cause" in shown) == (ends_the_loop, False)


@pytest.mark.parametrize(
    "command",
    [
        ["WORD=a=b", "OTHER=", "sh", "-c", "echo $WORD"],
        ["WORD=a=b", "./no-first-line"],
        ["PATH=.:/usr/bin:/bin", "WORD=a=b", "no-first-line"],
        ["echo a=b | cat"],
    ],
)
def test_commands_that_only_a_shell_can_start(tmp_path, command):
    (tmp_path / "no-first-line").write_text('words=("$WORD"); echo "${words[0]}"\n')
    (tmp_path / "no-first-line").chmod(0o755)
    run = rldoctor(*RUN, "--", *command, cwd=tmp_path)
    assert (run.code, run.out) == (0, "a=b\n")


def test_a_python_file_is_run_by_the_jobs_python(tmp_path):
    (tmp_path / "train.py").write_text("import sys\nprint(sys.executable)\n")
    assert rldoctor(*RUN, "--python", sys.executable, "--script", tmp_path / "train.py").out == f"{sys.executable}\n"


@pytest.mark.parametrize("line", ["{run} --script <(echo '{job}')", "echo '{job}' | {run} --script /dev/stdin"])
def test_a_script_from_a_pipe_is_both_checked_and_run(line):
    line = line.format(run=RUN_LINE, job="date | grep -q never && vllm serve m; echo ran; exit 5")
    done = subprocess.run(["bash", "-c", line], env=clean_env(), capture_output=True, text=True)
    assert (done.returncode, done.stdout, "vLLM" in done.stderr) == (5, "ran\n", True)


def test_the_job_itself_learns_that_its_output_cannot_be_written():
    with open("/dev/full", "wb") as full:
        job = start(sys.executable, "-c", "print('step 1', flush=True)", stdout=full)
    assert b"Root cause: disk-full" in job.communicate()[1]
    assert job.returncode != 0


@pytest.mark.cluster
def test_a_full_disk_is_named_though_the_error_could_not_be_written_to_it(tmp_path):
    if subprocess.run(["unshare", "--mount", "true"]).returncode:
        missing("mounting a small disk needs root")
    small_disk = ["unshare", "--mount", "sh", "-c", f'mount -t tmpfs -o size=64k none {tmp_path} && exec "$@"', "sh"]
    run = rldoctor(*RUN, "--", "sh", "-c", f"seq 100000 > {tmp_path}/train.log 2>&1", prefix=small_disk)
    assert (run.code, "Root cause: disk-full" in run.err) == (1, True)

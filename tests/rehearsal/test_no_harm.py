"""`rehearse` itself asserts that the project's files are as they were."""

import ctypes
import json
import os
import select
import socket
import subprocess
import sys

import pytest

from tests.rehearsal.plays import TOOLKIT, causes, rehearse, write
from tests.rigs.doctor import missing

pytestmark = pytest.mark.slow

PROJECT = {"out/checkpoint-1/state": "old", "out/log": "one\n", "data/a": "a", "data/deep/b": "b"}
# Random operations, with what each one gave and all that can be seen afterwards.
OPERATIONS = """
import os, random, shutil, tempfile
from pathlib import Path

def append(path):
    with open(path, "a") as file:
        file.write("more")

def write_atomically(path):
    with tempfile.NamedTemporaryFile("w", dir=os.path.dirname(path) or ".", delete=False) as file:
        file.write("atomic")
    try:
        os.replace(file.name, path)
    except OSError:
        os.remove(file.name)
        raise

def move(path):
    if not os.path.exists("moved"):
        shutil.move(path, "moved")

def copy(path):
    shutil.copytree("data/deep", path, dirs_exist_ok=True)

def tree():
    found = (Path(entry.path) for folder, _, _ in os.walk(".") for entry in os.scandir(folder))
    return sorted([str(path), path.is_dir() or path.read_text()] for path in found if path.suffix not in (".py", ".sh"))

paths = "out out/log out/checkpoint-1 out/checkpoint-1/state data/a data/deep/b new new/file moved".split()
operations = [append, write_atomically, move, copy, os.remove, os.makedirs, shutil.rmtree]
operations += [lambda path: Path(path).write_text("new"), lambda path: Path(path).touch()]
choose, seen = random.Random(SEED).choice, []
for _ in range(60):
    path = choose(paths)
    try:
        choose(operations)(choose([path, os.path.abspath(path)]))
    except OSError as error:
        seen.append(type(error).__name__)
    seen.append(tree())
"""


@pytest.mark.parametrize("seed", range(4))
def test_the_program_sees_its_own_writes_as_if_they_were_real(tmp_path, seed):
    program = f"SEED = {seed}\n{OPERATIONS}"
    write(tmp_path / "real", {**PROJECT, "train.py": f"{program}import json\nprint(json.dumps(seen))"})
    real = subprocess.run([sys.executable, "train.py"], cwd=tmp_path / "real", capture_output=True, check=True)
    rehearsed = f"{program}{TOOLKIT}rehearsal.show('seen', seen)\nrehearsal.finish('done')"
    result = rehearse(tmp_path / "project", {**PROJECT, "train.py": rehearsed})
    assert result.data["facts"]["seen"] == json.loads(real.stdout)


def test_a_program_that_moves_into_its_own_run_folder_still_finds_its_inputs(tmp_path):
    program = f"""{TOOLKIT}
import os, sqlite3
os.makedirs("runs/1")
os.chdir("runs/1")
with sqlite3.connect("results.db") as database:
    database.execute("create table t as select 'row'")
(row,) = sqlite3.connect("file:results.db?mode=ro", uri=True).execute("select * from t").fetchone()
rehearsal.finish(open("../../data/a").read() + row)
"""
    assert rehearse(tmp_path, {**PROJECT, "train.py": program}).summary == "arow"


@pytest.mark.parametrize(
    ("opening", "found"),
    [
        ("ctypes.CDLL(None).fopen(b'new/a', b'w') or throw(OSError(2, 'No such file', 'new/a'))", []),
        ("ctypes.CDLL(None).fopen(b'other/a', b'w') or throw(OSError(2, 'No such file', 'other/a'))", ["path-missing"]),
        ("open('new/a')", ["path-missing"]),
    ],
)
def test_native_code_that_misses_a_folder_of_the_programs_own_making_is_no_fault(tmp_path, opening, found):
    program = f"import ctypes, os\nos.mkdir('new')\ndef throw(error): raise error\n{opening}"
    assert causes(rehearse(tmp_path, {"train.py": program})) == found


def test_a_child_program_runs_but_cannot_write_or_kill(tmp_path):
    if ctypes.CDLL(None).syscall(444, None, 0, 1) < 6:
        missing("the kernel has no Landlock of version 6")
    with subprocess.Popen(["sleep", "60"]) as bystander:
        program = f"""{TOOLKIT}
import os, subprocess, sys
os.system("rm -r out; echo new > data/a; kill {bystander.pid}")
rehearsal.stage("rewards")
open("solution.py", "w").write("print(6 * 7)")
rehearsal.finish(subprocess.check_output([sys.executable, "solution.py"], text=True).strip())
"""
        result = rehearse(tmp_path, {**PROJECT, "train.py": program})
        survived = bystander.poll() is None
        bystander.kill()
    assert result.summary == "42" and survived


@pytest.mark.parametrize("command", ["torchrun --nproc_per_node 8 real.py", "sbatch next.sh", "aws s3 sync out s3://b"])
def test_it_stops_before_the_program_starts_a_job_or_uploads(tmp_path, command):
    # An empty PATH, so that nothing runs even if the guard fails.
    result = rehearse(
        tmp_path, {"train.py": f"import subprocess\nsubprocess.run({command.split()}, env={{'PATH': ''}})"}
    )
    assert "which a rehearsal must not" in result.summary and not causes(result)


def test_it_stops_before_a_trainer_sends_weights_to_a_real_server(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/update_weights"
        result = rehearse(tmp_path, {"train.py": f"import urllib.request\nurllib.request.urlopen({url!r}, b'', 1)"})
        assert not select.select([server], [], [], 0)[0]
    assert "running rollout server" in result.summary


def test_a_write_through_the_programs_own_link_does_not_reach_the_real_file(tmp_path):
    program = f"""{TOOLKIT}
import os
os.symlink("out", "latest")
os.symlink("data/a", "alias")
open("latest/log", "a").write("two")
open("alias", "w").write("new")
rehearsal.finish(open("out/log").read().split()[-1] + open("data/a").read())
"""
    assert rehearse(tmp_path, {**PROJECT, "train.py": program}).summary == "twonew"


def test_nothing_that_follows_the_end_is_run(tmp_path):
    program = f"""{TOOLKIT}
import atexit
atexit.register(rehearsal.show, "ran", "atexit")
try:
    rehearsal.finish("done")
finally:
    rehearsal.show("ran", "finally")
"""
    result = rehearse(tmp_path, {"train.py": program})
    assert (result.status, result.data["facts"]) == ("pass", {})


def test_the_shell_script_is_not_run_but_what_it_would_write_is_there(tmp_path):
    script = "mkdir -p logs\ncat > rewards.py <<END\nNAME = 'written'\nEND\npython train.py\n"
    program = f"{TOOLKIT}import rewards\nopen('logs/run', 'w')\nrehearsal.finish(rewards.NAME)"
    assert rehearse(tmp_path, {"job.sh": script, "train.py": program}).summary == "written"


def test_a_program_that_hangs_is_ended_at_the_deadline(tmp_path):
    result = rehearse(
        tmp_path, {"train.py": f"{TOOLKIT}import time\nrehearsal.stage('data')\ntime.sleep(99)"}, timeout=4
    )
    assert result.status == "error" and "ran out of time" in result.summary


def test_no_shared_memory_is_left_behind(tmp_path):
    program = f"""{TOOLKIT}
import multiprocessing
lock = multiprocessing.get_context("spawn").Lock()
rehearsal.finish(lock._semlock.name)
"""
    name = rehearse(tmp_path, {"train.py": program}).summary
    assert name.startswith("/mp-") and not os.path.exists(f"/dev/shm/sem.{name[1:]}")

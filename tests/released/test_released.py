"""What was written against a release keeps working. The files in 0.1.0/ were run with that release; never edit them."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.released.surface import surface
from tests.rigs.doctor import check, clean_env, python_with, rldoctor

HERE = Path(__file__).parent


def test_nothing_that_a_program_could_reach_is_gone():
    now, then = surface(), json.loads((HERE / "0.1.0.json").read_text())
    del then["SyncProtocol"]  # a framework now brings its own member, which the plug-in below reads
    assert {name: gone for name, members in then.items() if (gone := set(members) - set(now.get(name, ())))} == {}


@pytest.fixture
def site(tmp_path):
    folder = Path(shutil.copytree(HERE / "0.1.0", tmp_path / "site"))
    python_with(folder / "env", trl="0.23.0", vllm="0.10.2")
    return {"cwd": folder, "env": {"PYTHONPATH": str(folder)}}


@pytest.mark.slow
def test_a_plug_in_check_with_a_settings_file(site):
    run = check("--only", "site,config", **site)
    assert (run.code, run.json["level"], run.causes("warn")) == (0, "quick", ["licence-expired"])
    assert run.check("site")["seen"] == {
        "trl": "0.23.0",
        "processes": [["trl", 2, "trl", [8000, 51216], "./absent"], ["trl", 1, "trl", [], "./absent"]],
        "calls": ["http://0.0.0.0:8000"],
        "tp": ["--tensor_parallel_size", "job.sh", 1, 2],
        "child": "hello",
    }


@pytest.mark.slow
def test_a_cause_file(site):
    root = rldoctor("explain", "--format", "json", "job.log", **site).json["root_cause"]
    assert (root["cause"], root["confidence"]) == ("licence-expired", "high")
    assert (root["message"], root["fix"]) == ("The licence for physics ran out.", "Renew physics, then restart verl.")


@pytest.mark.slow
def test_a_program(site):
    env = clean_env(**site["env"])
    done = subprocess.run([sys.executable, "program.py"], cwd=site["cwd"], env=env, capture_output=True, text=True)
    assert done.stdout.splitlines() == ["1 fail config-key job.sh", "licence-expired 2", "refused"], done.stderr

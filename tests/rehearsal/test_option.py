import pytest

import rldoctor
from tests.rehearsal.plays import rehearse, write
from tests.rigs import doctor, nvml
from tests.rigs.local import neighbour


def test_without_the_flag_none_of_the_code_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path, {"train.py": "raise SystemExit(1)"})
    (result,) = rldoctor.check(["python", "train.py"], only="rehearsal").checks
    assert result.status == "skip" and "--rehearse" in result.summary


def test_no_settings_file_switches_it_on(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path, {"rldoctor.toml": "rehearse = true"})
    with pytest.raises(rldoctor.InputError, match="command line only"):
        rldoctor.check(["python", "train.py"])


@pytest.mark.parametrize(
    ("options", "words"), [({"command": ["python", "x.py"], "level": "quick"}, "--level full"), ({}, "needs a job")]
)
def test_it_needs_a_job_and_the_full_level(options, words):
    with pytest.raises(rldoctor.InputError, match=words):
        rldoctor.check(rehearse=True, **options)


@pytest.mark.parametrize(
    ("script", "words"), [("docker run trainer:1 python train.py", "container"), ("./trainer", "no training program")]
)
def test_what_cannot_be_rehearsed_is_skipped(tmp_path, script, words):
    result = rehearse(tmp_path, {"job.sh": script})
    assert result.status == "skip" and words in result.summary


@pytest.mark.parametrize(
    ("rehearsing", "cards", "torch", "status"),
    [
        (True, 0, "2.9", "warn"),
        (False, 0, "2.9", "fail"),
        (True, 1, "2.9", "fail"),
        (True, 0, "2.9+cpu", "fail"),
    ],
)
def test_a_login_nodes_own_faults_only_warn(tmp_path, setenv, rehearsing, cards, torch, status):
    setenv(nvml.gpu_machine(nvml.Card()) if cards else nvml.gpu_machine(error=nvml.NO_DRIVER))
    options = {"only": "gpus,ports", "gpus": 2, "python": doctor.python_with(tmp_path, torch=torch)}
    with neighbour() as (_, port):
        report = rldoctor.check(["python", "train.py"], rehearse=rehearsing, ports=[port], **options)
    assert [check.status for check in report.checks] == [status, status]


@pytest.mark.slow
def test_run_does_not_start_a_job_that_fails_its_rehearsal(tmp_path):
    write(tmp_path, {"train.py": "open('started', 'w').close()\n1 / 0\n"})
    run = doctor.rldoctor("run", "--rehearse", "--only", "rehearsal", "--", "python3", "train.py", cwd=tmp_path)
    assert run.code == 1 and "train.py:2" in run.err
    assert not (tmp_path / "started").exists()


@pytest.mark.slow
def test_another_package_ships_a_rehearsal(tmp_path):
    site = {
        "heron-1.dist-info/METADATA": "Name: heron\nVersion: 1\n",
        "heron-1.dist-info/entry_points.txt": "[rldoctor.frameworks]\nheron = doctor_heron:framework\n",
        "doctor_heron/__init__.py": "from rldoctor.plugin import Framework\n"
        "framework = Framework('heron', 'Heron', __name__)\n",
        "doctor_heron/rehearsal.py": """
from rldoctor.probes import rehearsal

def adapt(heron):
    @rehearsal.wrap(heron, "train")
    def train(original, steps):
        rehearsal.stage("step")
        rehearsal.finish(original(1))

def prepare(plan):
    rehearsal.when_imported("heron", adapt)
""",
        "heron.py": "def train(steps):\n    return f'{steps} step ran'\n",
        "train.py": "from heron import train\ntrain(1000)\nraise RuntimeError('after training')\n",
    }
    write(tmp_path, site)
    words = ("--rehearse", "--only", "rehearsal", "python3", "train.py")
    result = doctor.check(*words, cwd=tmp_path, env={"PYTHONPATH": tmp_path}).check("rehearsal")
    assert (result["status"], result["summary"], result["stages"]) == ("pass", "1 step ran", ["start", "step"])

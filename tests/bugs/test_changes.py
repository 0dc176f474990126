"""`--baseline`, through the Python interface: a report is saved, something changes, and the job is checked again."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

import rldoctor
from rldoctor.core.errors import InputError
from rldoctor.report import check_json
from tests.rigs import doctor
from tests.rigs.nvml import Card, gpu_machine

pytestmark = pytest.mark.slow

JOB = "trl grpo --model_name_or_path model --dataset_name data.jsonl --use_vllm true --vllm_mode colocate"
SLEEPING = f"{JOB} --vllm_enable_sleep_mode true"


class Setup:
    def __init__(self, folder):
        self.python = doctor.python_with(folder / "env", trl="0.27.2", vllm="0.12.0", numpy="2.2.0", rich="13.0")
        (self.site,) = folder.glob("env/lib/python*/site-packages")
        Path("model").mkdir()
        Path("model/config.json").write_text('{"model_type": "qwen2"}')
        Path("model/tokenizer_config.json").write_text("{}")
        Path("model/model.safetensors").write_bytes(bytes(1 << 20))
        Path("data.jsonl").write_text('{"prompt": "2+2"}\n')

    def install(self, name, version=None):
        for old in self.site.glob(f"{name}-*"):
            shutil.rmtree(old)
        info = self.site / f"{name}-{version}.dist-info"
        if version:
            info.mkdir()
            (info / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
        return info

    def check(self, script, **options):
        Path("job.sh").write_text(script)
        return rldoctor.check(script="job.sh", python=self.python, level="static", **options)

    def save(self, script, only="bugs"):
        Path("good.json").write_text(check_json.render(self.check(script, only=only)))

    def changes(self, script):
        result = self.check(script, only="changes", baseline="good.json")["changes"]
        assert result.status == "pass" and all(finding.severity == "info" for finding in result.findings)
        return result


@pytest.fixture
def setup(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Setup(tmp_path)


def messages(result):
    return [finding.message for finding in result.findings]


def test_the_same_job_shows_no_difference(setup):
    setup.save(SLEEPING, only="config")
    os.utime("model/model.safetensors", (0, 0))
    result = setup.changes(SLEEPING)
    assert not result.findings and result.summary.startswith("no difference from good.json in packages, settings")


def test_a_release_that_entered_a_bug_leads_with_the_way_back(setup):
    setup.save(SLEEPING)
    for name, version in (("numpy", "2.3.0"), ("rich", None), ("six", "1.17"), ("trl", "0.29.0")):
        setup.install(name, version)
    first, main, *_, others = setup.changes(SLEEPING).findings
    assert first.cause == "known-bug" and first.message.startswith(
        "trl 0.27.2 -> 0.29.0 brought in the known bug trl-s"
    )
    assert first.fix.endswith(f"{setup.python} -m pip install trl==0.27.2")
    assert main.message == "Packages: trl 0.27.2 -> 0.29.0; numpy 2.2.0 -> 2.3.0."
    assert "pip install rich==13.0" in others.fix and "pip uninstall six" in others.fix


def test_a_setting_that_meets_a_bug_leads_too(setup):
    setup.install("trl", "0.29.0")
    setup.save(JOB)
    first, *_, settings = setup.changes(SLEEPING).findings
    assert "trl-sleep-reloads-checkpoint" in first.message
    assert settings.message == "Settings: vllm_enable_sleep_mode False -> true."


def test_a_default_that_a_release_changed_is_told(setup):
    setup.install("trl", "0.29.0")
    setup.save("trl grpo")
    setup.install("trl", "1.0.0")
    assert any("vllm_mode server -> colocate" in message for message in messages(setup.changes("trl grpo")))


def test_files_and_variables_are_compared_and_no_secret_is_saved(setup):
    setup.save(f"export NCCL_P2P_DISABLE=1 HF_TOKEN=first-secret MY_PASS=hunter2\n{JOB} --hub_token second-secret")
    assert not any(secret in Path("good.json").read_text() for secret in ("first-secret", "second-secret", "hunter2"))
    Path("data.jsonl").write_text('{"prompt": "2+3"}\n')
    Path("model/model.safetensors").write_bytes(bytes((1 << 20) - 1) + b"\1")
    assert messages(setup.changes(f"export HF_TOKEN=first-secret\n{JOB} --hub_token second-secret")) == [
        "Files that differ: the model's weights; the data data.jsonl.",
        "Variables: NCCL_P2P_DISABLE is gone (was 1).",
    ]


def test_an_editable_checkout_is_compared_by_its_commit(setup, tmp_path):
    def git(*arguments):
        command = ["git", "-C", "fork", "-c", "user.name=a", "-c", "user.email=a@example.org", *arguments]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()

    Path("fork").mkdir()
    git("init")
    git("commit", "--allow-empty", "-m", "good")
    git("pack-refs", "--all")
    record = {"url": (tmp_path / "fork").as_uri(), "dir_info": {"editable": True}}
    (setup.install("trl", "0.27.2") / "direct_url.json").write_text(json.dumps(record))
    setup.save(JOB)
    good = git("rev-parse", "HEAD")
    git("commit", "--allow-empty", "-m", "bad")
    (finding,) = setup.changes(JOB).findings
    subprocess.run(finding.fix.splitlines()[-1], shell=True, check=True, capture_output=True)
    assert git("rev-parse", "HEAD") == good and not setup.changes(JOB).findings


def test_another_driver_is_told(setup):
    def report(driver, *options):
        return doctor.check(
            "--level", "quick", "--python", setup.python, *options, env=gpu_machine(Card(), driver=driver)
        )

    Path("good.json").write_text(report("570.86.15", "--only", "gpus").out)
    (finding,) = report("580.65.06", "--only", "changes", "--baseline", "good.json").check("changes")["findings"]
    assert finding["message"] == "Machine: driver 570.86.15 -> 580.65.06."


def test_a_report_without_a_snapshot_is_compared_as_far_as_it_goes(setup):
    setup.save(SLEEPING, only="packages")
    report = json.loads(Path("good.json").read_text())
    del report["snapshot"]
    Path("good.json").write_text(json.dumps(report), encoding="utf-16")
    setup.install("trl", "0.29.0")
    result = setup.changes(f"{SLEEPING} --vllm_tensor_parallel_size 2")
    assert [finding.cause for finding in result.findings] == ["known-bug", "changed", "changed"]
    assert messages(result)[1] == "Packages: trl 0.27.2 -> 0.29.0." and "older report" in result.summary


def test_a_report_with_nothing_to_compare_is_a_skip(setup):
    released = Path(__file__).parents[1] / "core" / "report-schema-1.json"
    report = json.loads(released.read_text())
    Path("good.json").write_text(json.dumps({**report, "checks": report["checks"][:1]}))
    assert setup.check(JOB, only="changes", baseline="good.json")["changes"].status == "skip"


@pytest.mark.parametrize("text", ["", "[]", '{"root_cause": null}', '{"checks": [], "snapshot": {"processes": 3}}'])
def test_what_is_no_report_is_refused(setup, text):
    Path("good.json").write_text(text)
    with pytest.raises(InputError, match=r"good\.json: not a report"):
        setup.changes(JOB)

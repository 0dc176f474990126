"""A framework from outside the tree: the example of docs/new-framework.md."""

import socket

import pytest

from tests.rigs.docs import install_example
from tests.rigs.doctor import check, python_with, rldoctor
from tests.rigs.sizing import QWEN_HALF_B, save_model

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    return install_example("new-framework.md", tmp_path_factory.mktemp("acme"))


@pytest.fixture
def judge(tmp_path, installed):
    save_model(tmp_path / "model", QWEN_HALF_B)

    def judged(check_id, flags, **versions):
        python = python_with(tmp_path / "-".join(["env", *versions.values()]), **versions)
        job = ["acme", "train", "--model", "./model", *flags.split()]
        options = ["--level", "quick", "--only", check_id, "--python", python, "--gpu-memory", "24GiB"]
        return check(*options, "--", *job, env=installed, cwd=tmp_path).check(check_id)

    return judged


def only_fix(result, cause):
    (finding,) = (one for one in result["findings"] if one["severity"] != "info")
    assert finding["cause"] == cause
    return [line.strip() for line in finding["fix"].splitlines() if line.startswith("  ")]


def test_config_applies_its_rules_and_the_shared_ones(judge):
    assert judge("config", "--gpus 4 --batch 8")["status"] == "pass"
    assert only_fix(judge("config", "--gpus 4 --batch 6", torch="2.8.0"), "batch-config") == ["--batch 4", "--batch 8"]
    assert "--tp 2" in only_fix(judge("config", "--gpus 4 --tp 4", torch="2.9.0"), "parallel-layout")


def test_packages_knows_its_distribution_and_its_pins(judge):
    assert only_fix(judge("packages", "", vllm="0.11.0"), "package-mismatch")[0].endswith("pip install acme-rl")
    assert judge("packages", "", acme_rl="2.0", vllm="0.11.0")["status"] == "pass"
    too_old = judge("packages", "", acme_rl="2.0", vllm="0.9.2")
    assert too_old["status"] == "fail" and "acme-rl==2.0 vllm==" in only_fix(too_old, "package-mismatch")[0]


def test_memory_advises_in_its_spelling(judge):
    assert judge("memory", "--micro_batch 1")["status"] == "pass"
    (edit,) = only_fix(judge("memory", "--batch 64 --micro_batch 64", torch="2.8.0"), "gpu-oom")
    assert (
        edit.startswith("--micro_batch ") and judge("memory", f"--batch 64 {edit}", torch="2.9.0")["status"] == "pass"
    )


def test_ports_moves_its_port(judge):
    with socket.create_server(("0.0.0.0", 0)) as holder:
        result = judge("ports", f"--port {holder.getsockname()[1]}")
    assert result["status"] == "fail" and only_fix(result, "port-in-use")[0].startswith("--port ")


def test_explain_gives_its_fix_and_imports_no_reader(tmp_path, installed):
    (tmp_path / "job.log").write_text(
        "Traceback (most recent call last):\n"
        '  File "/env/lib/python3.11/site-packages/acme/loop.py", line 9, in step\n'
        "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB\n"
    )
    run = rldoctor("explain", "--format", "json", "job.log", env={**installed, "PYTHONVERBOSE": "1"}, cwd=tmp_path)
    assert (run.json["root_cause"]["cause"], run.json["frameworks"]) == ("gpu-oom", ["acme"])
    assert "--micro_batch 1" in run.json["root_cause"]["fix"]
    assert "import 'rldoctor_acme'" in run.err and ".reader'" not in run.err


def test_a_framework_that_does_not_load_is_named_and_the_rest_go_on(tmp_path):
    (tmp_path / "broken-1.dist-info").mkdir()
    (tmp_path / "broken-1.dist-info/entry_points.txt").write_text("[rldoctor.frameworks]\nbroken = absent:framework\n")
    options = {"env": {"PYTHONPATH": tmp_path}, "cwd": tmp_path}
    unknown = check("--level", "static", "--only", "config", "--", "python", "-m", "absent", **options)
    assert "the plug-in broken did not load" in unknown.check("config")["summary"]
    assert check("--level", "static", "--only", "config", "--", "vllm", "serve", "a/b", **options).code == 0

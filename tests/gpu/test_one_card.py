"""What one real card can show: NVML, a kernel, NCCL, a neighbour, and the logs of real CUDA errors."""

import json
import subprocess

import pytest

import rldoctor
from tests.rigs.doctor import gpu_python
from tests.rigs.namespaces import wait_until

pytestmark = [pytest.mark.gpu, pytest.mark.slow]
DESCRIBE = """
import json, torch
card = torch.cuda.get_device_properties(0)
print(json.dumps([str(card.uuid), card.name, [card.major, card.minor], card.total_memory]))
"""
HOLD_MOST = """
import sys, torch
held = torch.empty(int(torch.cuda.mem_get_info()[1] * 0.6), dtype=torch.uint8, device="cuda")
print("held", flush=True)
sys.stdin.read()
"""
ASK_TOO_MUCH = "import torch; torch.empty(2 * torch.cuda.mem_get_info()[1], dtype=torch.uint8, device='cuda')"
INDEX_TOO_FAR = "import torch; print(torch.nn.Embedding(8, 4).cuda()(torch.tensor([8]).cuda()).sum().item())"


@pytest.fixture
def card(free_gpus, setenv):
    """A free GPU, which is the only one that the test's processes see. It is free again afterwards."""
    (gpu,) = free_gpus(1)
    setenv(CUDA_VISIBLE_DEVICES=gpu.uuid)
    yield gpu
    wait_until(lambda: check("gpus", level="quick").status == "pass", "the card to be free")


def check(check_id, **options):
    return rldoctor.check(only=check_id, gpus=1, python=gpu_python(), **options)[check_id]


def run(program):
    return subprocess.run([gpu_python(), "-c", program], capture_output=True, text=True)


def test_nvml_and_torch_describe_the_same_card(card):
    uuid, name, capability, total = json.loads(run(DESCRIBE).stdout)
    assert (card.uuid[4:], card.name, list(card.capability)) == (uuid, name, capability)
    assert total == pytest.approx(card.total, rel=0.05)  # torch leaves out the driver's reserve


def test_a_free_card_runs_the_kernel(card):
    result = check("gpus")
    assert (result.status, "ran a kernel on 1 GPU" in result.summary) == ("pass", True), result


def test_nccl_forms_a_group_of_one(card):
    result = check("collectives")
    assert (result.status, result.data["transports"]["nccl"]["verified"]) == ("pass", True), result


def test_a_card_that_a_neighbour_fills_fails_and_gets_no_kernel(card):
    with subprocess.Popen([gpu_python(), "-c", HOLD_MOST], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as neighbour:
        assert neighbour.stdout.readline() == b"held\n"
        result = check("gpus")
    assert [(finding.cause, finding.severity) for finding in result.findings] == [("gpu-occupied", "fail")]
    assert result.data["gpus"][0]["used"] > card.total / 2
    assert "no kernel was run" in result.summary


@pytest.mark.parametrize(
    ("program", "cause"), [(ASK_TOO_MUCH, "gpu-oom"), (INDEX_TOO_FAR, "cuda-assert")], ids=["memory", "assert"]
)
def test_explain_names_a_real_cuda_error(card, program, cause):
    died = run(program)
    assert died.returncode != 0
    assert rldoctor.explain(text=died.stdout + died.stderr).root_cause.cause == cause, died.stderr

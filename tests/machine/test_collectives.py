import pytest

import rldoctor
from tests.rigs.doctor import job_python, python_with
from tests.rigs.local import python_with_torch
from tests.rigs.nvml import EXCLUSIVE_PROCESS, Card, gpu_machine

# Real torch, with one rank made to misbehave in its broadcast.
SABOTAGE = """
import os, signal, sys
if "collective" in sys.orig_argv:
    import torch.distributed as dist
    real = dist.broadcast
    def broadcast(tensor, source):
        if dist.get_rank() == 1:
            {before}
        real(tensor, source)
        if dist.get_rank() == 1:
            {after}
    dist.broadcast = broadcast
"""
# A torch whose import notes when each probe begins and ends.
NOTES_ITS_TURN = """
import os, sys, time
with open(os.environ["TURNS"], "a", buffering=1) as turns:
    turns.write(f"+{sys.argv[1]}\\n")
    time.sleep(0.3)
    turns.write(f"-{sys.argv[1]}\\n")
raise SystemExit
"""


def collectives(python, **options):
    return rldoctor.check(only="collectives", python=python, **options)["collectives"]


@pytest.mark.live
def test_gloo_is_verified_and_the_summary_says_what_was_not():
    result = collectives(job_python(), gpus=0)
    assert result.status == "pass"
    assert result.data["transports"]["gloo"]["verified"]
    assert "NCCL not proven" in result.summary


@pytest.mark.live
def test_gloo_alone_is_no_pass_for_a_job_that_takes_gpus(setenv):
    setenv(gpu_machine(Card(used_gib=70)))
    result = collectives(job_python(), gpus=1)
    assert (result.status, result.data["transports"]["gloo"]["verified"]) == ("skip", True)
    assert result.summary.endswith("NCCL not proven: GPU 0 is occupied")


@pytest.mark.slow
def test_our_probes_take_turns_on_a_card(setenv, tmp_path):
    setenv(gpu_machine(Card(compute_mode=EXCLUSIVE_PROCESS)), TURNS=tmp_path / "turns")
    rldoctor.check(only=["gpus", "collectives"], python=python_with_torch(tmp_path / "env", NOTES_ITS_TURN))
    assert (tmp_path / "turns").read_text().split()[:3] == ["+cuda", "-cuda", "+collective"]


@pytest.mark.live
def test_a_wrong_interface_fails(setenv):
    setenv(GLOO_SOCKET_IFNAME="nosuch0")
    result = collectives(job_python(), gpus=0)
    assert [(finding.cause, finding.severity) for finding in result.findings] == [("network-interface", "fail")]
    assert "form the group" in result.summary


@pytest.mark.live
@pytest.mark.parametrize(
    ("before", "after", "status"),
    [("os.kill(os.getpid(), signal.SIGKILL)", "pass", "error"), ("pass", "tensor[5] += 1", "fail")],
)
def test_the_rank_and_stage_that_stopped_are_named(setenv, tmp_path, before, after, status):
    (tmp_path / "sitecustomize.py").write_text(SABOTAGE.format(before=before, after=after))
    setenv(PYTHONPATH=tmp_path)
    result = collectives(job_python(), gpus=0)
    assert result.status == status
    assert "rank 1 of 2 stopped at 'broadcast'" in result.summary


def test_without_torch_it_is_a_skip(tmp_path):
    result = collectives(python_with(tmp_path))
    assert (result.status, "--python" in result.summary) == ("skip", True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "status", "causes"),
    [
        ("import time; time.sleep(600)", "error", []),
        ("import os; os.kill(os.getpid(), 11)", "fail", ["native-crash"]),
        ("raise ImportError('libtorch_cuda.so: undefined symbol: ncclCommRegister')", "fail", ["package-mismatch"]),
        ("import os; os.write(1, os.urandom(1 << 20)); os._exit(0)", "error", []),
    ],
)
def test_a_torch_that_hangs_crashes_or_prints_rubbish(tmp_path, source, status, causes):
    result = collectives(python_with_torch(tmp_path, source), timeout=4 if "sleep" in source else 60)
    assert (result.status, [finding.cause for finding in result.findings]) == (status, causes)
    assert "import torch" in result.summary

"""The NCCL and CUDA IPC paths."""

import pytest

import rldoctor
from rldoctor.sync.protocol import Transport
from rldoctor_checks.broadcast.devices import env_on
from rldoctor_checks.broadcast.throwaway import sync_with_throwaway
from rldoctor_checks.broadcast.transport import form_group, share_tensor
from rldoctor_checks.gpus.for_probes import usable_gpus
from tests.rigs.doctor import check
from tests.rigs.servers import LOOPBACK_ONLY, real_server

pytestmark = [pytest.mark.gpu, pytest.mark.slow]


@pytest.fixture
def vllm(context):
    if context.python.folder("vllm") is None:
        pytest.skip(f"{context.job.python} has no vLLM")


def test_nccl_runs_with_one_rank_on_each_gpu(context, free_gpus):
    free_gpus(2)
    nccl = rldoctor.check(only="collectives", python=context.job.python)["collectives"].data["transports"]["nccl"]
    assert (nccl["verified"], nccl["ranks"]) == (True, len(usable_gpus(context)))


def test_a_cuda_ipc_handle_passes_between_processes(context, free_gpus):
    outcome = share_tensor(context, context.job.processes[0], free_gpus(1))
    assert (outcome.status, outcome.data) == ("pass", {"rehearsal": {"ipc": "cuda"}}), outcome


@pytest.mark.parametrize("transport", [Transport.TORCH_NCCL, Transport.VLLM])
def test_a_group_broadcasts_over_nccl(context, free_gpus, transport, request):
    if transport is Transport.VLLM:
        request.getfixturevalue("vllm")
    outcome = form_group(context, context.job.processes[0], transport, [[gpu] for gpu in free_gpus(2)], 2)
    assert outcome.status == "pass" and "over NCCL" in outcome.summary, outcome


def test_weights_reach_a_live_vllm_over_nccl(context, free_gpus, vllm):
    free_gpus(2)
    outcome = sync_with_throwaway(context)
    assert (outcome.status, outcome.data["transport"]) == ("pass", "nccl"), outcome


def test_a_stock_server_is_synced_with_over_nccl_and_left_as_it_was(context, free_gpus, vllm):
    servers, trainers = (
        {name: value for name, value in env_on(context, [gpu]).items() if name.startswith("CUDA_")}
        for gpu in free_gpus(2)
    )
    python, env = context.job.python, {**LOOPBACK_ONLY, **trainers}
    with real_server(python, "vllm", PYTHONPATH="", **servers) as server:
        run = check("--only", "broadcast", "--broadcast", "--server", server.url, "--python", python, env=env)
    assert (run.check("broadcast")["status"], run.check("broadcast").get("transport")) == ("pass", "nccl"), run.out

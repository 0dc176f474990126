"""The NCCL and CUDA IPC paths. RLDOCTOR_TEST_PYTHON names another interpreter than that of .envs/current."""

import os

import pytest

from rldoctor.checking.session import session
from rldoctor.core.options import Options
from rldoctor.sync.protocol import Transport
from rldoctor_checks.broadcast.devices import env_on
from rldoctor_checks.broadcast.throwaway import sync_with_throwaway
from rldoctor_checks.broadcast.transport import form_group, share_tensor
from rldoctor_checks.gpus.for_probes import usable_gpus
from tests.rigs.doctor import check, job_python
from tests.rigs.servers import LOOPBACK_ONLY, real_server

pytestmark = [pytest.mark.gpu, pytest.mark.slow]


@pytest.fixture
def context():
    with session(Options(python=os.environ.get("RLDOCTOR_TEST_PYTHON") or job_python())) as context:
        yield context


def free_gpus(context, count):
    gpus = usable_gpus(context)
    if len(gpus) < count:
        pytest.skip(f"needs {count} free GPUs")
    return gpus[:count]


def test_a_cuda_ipc_handle_passes_between_processes(context):
    outcome = share_tensor(context, context.job.processes[0], free_gpus(context, 1))
    assert (outcome.status, outcome.data) == ("pass", {"rehearsal": {"ipc": "cuda"}}), outcome


@pytest.mark.parametrize("transport", [Transport.TORCH_NCCL, Transport.VLLM])
def test_a_group_broadcasts_over_nccl(context, transport):
    outcome = form_group(context, context.job.processes[0], transport, [[gpu] for gpu in free_gpus(context, 2)], 2)
    assert outcome.status == "pass" and "over NCCL" in outcome.summary, outcome


def test_weights_reach_a_live_vllm_over_nccl(context):
    free_gpus(context, 2)
    outcome = sync_with_throwaway(context)
    assert (outcome.status, outcome.data["transport"]) == ("pass", "nccl"), outcome


def test_a_stock_server_is_synced_with_over_nccl_and_left_as_it_was(context):
    servers, trainers = (
        {name: value for name, value in env_on(context, [gpu]).items() if name.startswith("CUDA_")}
        for gpu in free_gpus(context, 2)
    )
    python, env = context.job.python, {**LOOPBACK_ONLY, **trainers}
    with real_server(python, "vllm", PYTHONPATH="", **servers) as server:
        run = check("--only", "broadcast", "--broadcast", "--server", server.url, "--python", python, env=env)
    assert (run.check("broadcast")["status"], run.check("broadcast").get("transport")) == ("pass", "nccl"), run.out

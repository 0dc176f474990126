"""The sender and the rehearsals, with real torch."""

import json
import subprocess

import pytest

from rldoctor.checking.context import open_context
from rldoctor.checking.runner import run_checks
from rldoctor.core.options import Options
from rldoctor_checks.broadcast.transport import rehearse_transport, share_tensor
from tests.rigs.doctor import ROOT, clean_env, job_python
from tests.rigs.servers import LOOPBACK_ONLY, silence, stub, vllm_routes

pytestmark = [pytest.mark.live, pytest.mark.slow]

UNPICKLE = """
import os, pickle, sys
from rldoctor.probes.sync_groups import _stateless_group
from vllm.distributed.device_communicators.pynccl_wrapper import ncclUniqueId
import torch.distributed as dist

class Trap:
    def __reduce__(self):
        return os.mkdir, (sys.argv[1],)

store, sent = dist.HashStore(), ncclUniqueId()
sent.internal[5] = 7
for number, message in enumerate([sent, Trap()]):
    store.set(f"broadcast_from/0/{number}", pickle.dumps(message))
group = _stateless_group(store, 1, 2)
assert group.broadcast_obj(None, src=0).internal[5] == 7
group.broadcast_obj(None, src=0)
"""


def test_a_peer_may_send_an_nccl_id_and_no_other_pickle(tmp_path):
    command = [job_python(), "-B", "-c", UNPICKLE, tmp_path / "sprung"]
    done = subprocess.run(command, env=clean_env(PYTHONPATH=ROOT), capture_output=True, text=True)
    assert "posix.mkdir, which was not loaded" in done.stderr and not (tmp_path / "sprung").exists()


COMPLETION = {"choices": [{"logprobs": {"tokens": ["a"], "token_logprobs": [-1.0]}}]}
WORKER = """
import sys
from rldoctor.probes.sync_groups import Member, open_store
member = Member("cpu")
member.join(open_store("127.0.0.1", int(sys.argv[1]), 2, None), 1, 2)
print(flush=True)
input()
"""


@pytest.fixture
def broadcast(model, setenv):
    """To a stub of vLLM's routes with a gloo backend."""

    def run(routes, **options):
        base = {**vllm_routes(backend="gloo", model=model("served")), "/v1/completions": COMPLETION, "*": {}}
        with stub({**base, **routes}) as server:
            settings = Options(server=server.url, broadcast=True, only=("broadcast",), python=job_python(), **options)
            return run_checks(settings)["broadcast"], server.posts

    setenv(LOOPBACK_ONLY)
    return run


def test_a_failed_update_is_recovered_from_before_the_group_is_released(broadcast):
    workers = []

    def join(handler):
        port = json.loads(handler.body)["init_info"]["master_port"]
        command = [job_python(), "-B", "-c", WORKER, str(port)]
        workers.append(subprocess.Popen(command, env=clean_env(PYTHONPATH=ROOT, **LOOPBACK_ONLY), stdin=-1, stdout=-1))
        workers[0].stdout.readline()
        return {}

    refusal = (500, {"error": {"message": "There is no module or parameter named 'x' in LlamaForCausalLM"}})
    result, posts = broadcast({"/init_weight_transfer_engine": join, "/update_weights": refusal})
    workers[0].communicate(b"\n")
    assert (result.status, [one.cause for one in result.findings]) == ("error", ["weight-sync-stale-group"])
    assert posts[-4:] == [
        "/update_weights",
        "/start_weight_update",
        "/finish_weight_update",
        "/shutdown_weight_transfer_engine",
    ]


@pytest.mark.parametrize(("answer", "status"), [(400, "error"), (500, "fail")])
def test_a_completion_that_is_refused_fails_only_if_the_server_is_at_fault(broadcast, answer, status):
    result, posts = broadcast({"/v1/completions": (answer, {"error": "no"})})
    assert (result.status, posts) == (status, ["/v1/completions"])


def test_a_break_in_our_own_sender_is_an_error(broadcast, setenv, tmp_path):
    code = "import sys\nif 'sync_sender' in sys.orig_argv: import torch.distributed as d; del d.ProcessGroupGloo"
    (tmp_path / "sitecustomize.py").write_text(code)
    setenv(PYTHONPATH=tmp_path)

    def arrive(handler):
        port = json.loads(handler.body)["init_info"]["master_port"]
        command = [job_python(), "-B", "-c", WORKER, str(port)]
        subprocess.run(command, env=clean_env(PYTHONPATH=ROOT, **LOOPBACK_ONLY), capture_output=True)
        return {}

    result, _ = broadcast({"/init_weight_transfer_engine": arrive})
    assert (result.status, result.data["failed_stage"]) == ("error", "communicator")


def test_a_refused_request_for_a_group(broadcast):
    result, _ = broadcast({"/init_weight_transfer_engine": (400, {"error": "what is that"})})
    assert (result.findings[0].cause, result.data["failed_stage"]) == ("server-api-mismatch", "rendezvous")


def test_a_server_that_never_calls_back_is_a_verdict_in_time(broadcast, monkeypatch):
    monkeypatch.setattr("rldoctor.sync.session._STAGE_S", 5)
    result, posts = broadcast({"/init_weight_transfer_engine": silence})
    assert (result.status, result.findings[0].cause) == ("fail", "rendezvous-timeout")
    assert "/update_weights" not in posts


def test_openrlhfs_gloo_group_is_rehearsed_at_its_size():
    command = "python -m openrlhf.cli.train_ppo_ray --vllm_num_engines 2 --vllm_tensor_parallel_size 1"
    command += " --vllm_sync_backend gloo --vllm_sync_with_ray"
    with open_context(Options(command=tuple(command.split()), python=job_python())) as context:
        outcome = rehearse_transport(context)
    assert outcome.status == "pass" and "a group of 3 broadcast over gloo" in outcome.summary


def test_a_handle_passes_from_one_process_to_another():
    with open_context(Options(python=job_python())) as context:
        outcome = share_tensor(context, context.job.processes[0], [])
    assert (outcome.status, outcome.data) == ("pass", {"rehearsal": {"ipc": "cpu"}})

"""What throwaway processes keep of the job's environment, and that they are gone when they are stopped."""

import socket
import subprocess
import sys
import tempfile

import pytest

import rldoctor
from rldoctor.children.workspace import Workspace
from rldoctor.core.deadline import Deadline
from rldoctor.host.sockets import free_port
from rldoctor.sync.confinement import RAY_FOLDER_LENGTH, confined, furnish
from rldoctor.sync.throwaway import start_server
from rldoctor.sync.web import Client
from tests.rigs import namespaces, nccl
from tests.rigs.doctor import clean_env, job_python
from tests.rigs.local import python_with_torch
from tests.rigs.nvml import EXCLUSIVE_PROCESS, Card, gpu_machine

VERL = "python -m verl.trainer.main_ppo trainer.n_gpus_per_node=1 actor_rollout_ref.rollout.name=vllm"
# Its worker leaves the process group, as Ray's do.
SERVER_WITH_A_WORKER = """
import os, socket, sys, time
if not os.fork():
    os.setpgrp()
    held = socket.create_server(("127.0.0.1", int(sys.argv[1])))
    print("listening", flush=True)
time.sleep(900)
"""
# Just enough of torch for the IPC probe, which is refused its handle as in a container without the right.
DENIES_IPC = """
import os, sys, types
sys.modules["torch.distributed"] = distributed = types.ModuleType("torch.distributed")
open(os.environ["SEEN"], "a").write(os.environ.get("PYTORCH_CUDA_ALLOC_CONF", "") + " ")
def __getattr__(name):
    raise RuntimeError("pidfd_getfd: Operation not permitted")
"""


def test_the_jobs_nccl_file_still_counts_in_another_home(tmp_path):
    (tmp_path / ".nccl.conf").write_text("NCCL_P2P_DISABLE=1\nNCCL_SOCKET_IFNAME=ib0\nNCCL_COMM_ID=10.0.0.1:7000\n")
    env = confined({"HOME": str(tmp_path)}, tmp_path / "scratch")
    assert (env["NCCL_P2P_DISABLE"], env["NCCL_SOCKET_IFNAME"], env.get("NCCL_COMM_ID")) == ("1", "lo", None)


@pytest.mark.cluster
@pytest.mark.slow
def test_real_nccl_finds_loopback_for_a_job_on_ipv6(machine, tmp_path):
    ((real, _),) = nccl.choices(machine, [confined({"NCCL_SOCKET_FAMILY": "AF_INET6"}, tmp_path)])
    assert real == "lo (127.0.0.1)"


@pytest.mark.cluster
@pytest.mark.live
@pytest.mark.slow
def test_real_rays_sockets_fit_whatever_tmpdir_is(machine, setenv):
    with tempfile.TemporaryDirectory(dir="/tmp", prefix="a-users-scratch-") as tmpdir, Workspace() as workspace:
        setenv(TMPDIR=tmpdir)
        scratch = workspace.folder("server")
        furnish(scratch, {})
        env = {**confined(clean_env(), scratch), "RAY_TMPDIR": str(workspace.short_folder(RAY_FOLDER_LENGTH))}
        start = "import ray; ray.init(num_cpus=0, include_dashboard=False, object_store_memory=10**8)"
        done = subprocess.run([*machine.prefix, job_python(), "-c", start], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.slow
def test_a_servers_ports_are_free_as_soon_as_it_is_stopped(tmp_path):
    port = free_port()
    command = [sys.executable, "-c", SERVER_WITH_A_WORKER, str(port)]
    client = Client(f"http://127.0.0.1:{port}", {}, Deadline.after(0))
    with Workspace() as workspace:
        with start_server(workspace, command, {}, tmp_path, client) as server:
            namespaces.wait_until(lambda: "listening" in server.log(), "the worker")
        with socket.socket() as ours:
            assert ours.connect_ex(("127.0.0.1", port)) != 0


@pytest.mark.slow
def test_a_denied_ipc_handle_fails_verl_whose_allocator_setting_the_probe_follows(setenv, tmp_path):
    setenv(gpu_machine(Card()), SEEN=tmp_path / "seen", PYTORCH_CUDA_ALLOC_CONF="expandable_segments:True")
    (finding,) = rldoctor.check(VERL, only="broadcast", python=python_with_torch(tmp_path / "env", DENIES_IPC)).findings
    assert (finding.cause, finding.severity) == ("ipc-denied", "fail")
    assert set((tmp_path / "seen").read_text().split()) == {"expandable_segments:False"}


@pytest.mark.slow
def test_no_handle_is_passed_on_a_card_that_takes_one_process(setenv, tmp_path):
    setenv(gpu_machine(Card(compute_mode=EXCLUSIVE_PROCESS)))
    result = rldoctor.check(VERL, only="broadcast", python=python_with_torch(tmp_path, DENIES_IPC))["broadcast"]
    assert (result.status, "take one process at a time" in result.summary) == ("skip", True)

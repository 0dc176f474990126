"""Probes run with the job's own workarounds, and do not fail it for one that they lacked."""

import pytest

import rldoctor
from rldoctor.checking.context import open_context
from rldoctor.core.options import Options
from rldoctor.probing.collective import Rank, start_rank
from tests.rigs.doctor import python_with
from tests.rigs.local import python_with_torch
from tests.rigs.nvml import Card, gpu_machine

VERL = "python -m verl.trainer.main_ppo trainer.n_gpus_per_node=2"
RUNTIME_ENV = "+ray_kwargs.ray_init.runtime_env.env_vars"
TORCHRUN = "torchrun --nproc-per-node 2 train.py"


@pytest.fixture
def script(tmp_path):
    def write(text):
        (tmp_path / "job.sh").write_text(f"{text}\n")
        return str(tmp_path / "job.sh")

    return write


@pytest.mark.slow
@pytest.mark.parametrize(
    "text",
    [
        f"{VERL} {RUNTIME_ENV}.NCCL_P2P_DISABLE=1",
        f"NCCL_P2P_DISABLE=1 ray start --head\n{VERL}",
        """export ONE=1; ray start --head
        ray job submit --runtime-env-json '{"env_vars": {"NCCL_P2P_DISABLE": "${ONE}"}}' -- """
        + VERL,
    ],
    ids=["the trainer's runtime environment", "ray start", "ray job submit"],
)
def test_what_ray_gives_its_workers_reaches_a_probe(script, tmp_path, text):
    with open_context(Options(script=script(text), python=python_with(tmp_path / "env"))) as context:
        assert context.probe_env()["NCCL_P2P_DISABLE"] == "1"


def test_a_test_group_keeps_away_from_the_jobs_meeting_place(tmp_path):
    source = "import os; print({name: text for name, text in os.environ.items() if 'NCCL_' in name}); exit()"
    with open_context(Options(python=python_with_torch(tmp_path, source))) as context:
        rank = start_rank(context, Rank("nccl", 0, 1), {"NCCL_COMM_ID": "127.0.0.1:7000"})
        shown = rank.finish(context.deadline).output
    assert "'NCCL_SOCKET_IFNAME': '=lo'" in shown and "NCCL_COMM_ID" not in shown


@pytest.mark.slow
@pytest.mark.parametrize(
    ("error", "setting", "cause"),
    [
        (
            "NCCL WARN Bootstrap : no socket interface found",
            "NCCL_SOCKET_IFNAME=$(pick-one)",
            "network-interface",
        ),
        (
            "The NVIDIA driver on your system is too old (found version 12040).",
            "VLLM_ENABLE_CUDA_COMPATIBILITY=1",
            "driver-mismatch",
        ),
    ],
)
def test_a_probes_failure_only_warns_where_the_job_may_avoid_it(script, setenv, tmp_path, error, setting, cause):
    setenv(gpu_machine(Card(), Card()))
    python = python_with_torch(tmp_path / "env", f"raise RuntimeError({error!r})")
    for text, severity in ((TORCHRUN, "fail"), (f"export {setting}\n{TORCHRUN}", "warn")):
        (finding,) = rldoctor.check(script=script(text), only="collectives", python=python).findings
        assert (finding.cause, finding.severity) == (cause, severity)

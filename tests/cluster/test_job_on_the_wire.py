"""A node that is sent the Job judges it as the machine that read it does."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from rldoctor.cluster.link import wire
from rldoctor.cluster.node.briefing import Briefing, briefings
from rldoctor.core.deadline import Deadline
from rldoctor.core.options import Level, Options
from rldoctor.job.reader import read_job
from rldoctor.plugin import Context
from rldoctor_checks import config, executor, memory, packages
from tests.frameworks.jobs import Project, interpreter_with

REINSTALL = "pip install vllm==0.11.0\nexport VLLM_USE_V1=1"
PIPELINE = "vllm serve models/small --pipeline-parallel-size 2 --distributed-executor-backend mp"
BEFORE = [
    "",
    REINSTALL,
    "source /absent/env.sh",
    "sed -i s/12/16/ models/small/config.json",
    "#SBATCH --gres=gpu:2",
    "export PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True",
    "ray start --head --num-gpus 2",
    "CUDA_VISIBLE_DEVICES=0 trl vllm-serve --model models/small --port 8001 &",
]
PROGRAMS = [
    PIPELINE,
    "vllm serve models/small -tp 8 --max-model-len 8k --enable-sleep-mode --kv-cache-memory-bytes 1000",
    "docker run image vllm serve models/small -tp 5",
    "/absent/bin/python -m sglang.launch_server --model-path models/small --tp 5",
    "torchrun --nproc_per_node 3 train.py --model_name_or_path models/small --use_vllm --vllm_mode server",
    "accelerate launch --num_processes 2 train.py --use_vllm --vllm_mode colocate --report_to wandb --made_up 1",
    "python -m verl.trainer.main_ppo actor_rollout_ref.model.path=models/small actor_rollout_ref.rollout.name=vllm "
    "data.train_files=[data/train.parquet,absent.parquet] actor_rollout_ref.rollout.pipeline_model_parallel_size=2",
    "ray job submit -- python -m openrlhf.cli.train_ppo_ray --pretrain models/small --vllm_num_engines $(nproc)",
]
RELEASES = [
    {"vllm": "0.8.5", "trl": "0.18.0", "verl": "0.4.1", "openrlhf": "0.8.0", "transformers": "4.52.4"},
    {"vllm": "0.24.0", "trl": "1.15.0", "verl": "0.9.1", "openrlhf": "0.11.2", "transformers": "5.9.0"},
]


def verdicts(context):
    return [module.check.run(context) for module in (config, packages, executor, memory)]


@pytest.mark.slow
@settings(max_examples=80, derandomize=True, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.sampled_from(BEFORE), max_size=2), st.sampled_from(PROGRAMS), st.sampled_from(RELEASES))
@example([REINSTALL], PIPELINE, RELEASES[0])
def test_every_job_gets_the_same_verdicts_after_the_wire(tmp_path, monkeypatch, before, program, releases):
    monkeypatch.chdir(tmp_path)
    Project(tmp_path).write("job.sh", "\n".join([*before, program, ""]))
    python = interpreter_with(tmp_path / releases["vllm"], **releases)
    job = read_job(command=(), script="job.sh", python="sh", env={}, cwd=str(tmp_path), interpreter=lambda _: python)
    options = Options(script="job.sh", level=Level.STATIC, gpu_memory=24 << 30)
    host = SimpleNamespace(interpreter=lambda _: python, environ={}, once=lambda key, read: read())
    here = Context(job, host, options, Deadline.after(60), None)

    sent = wire.decode(wire.encode(briefings(here, ["a"], {})["a"]), Briefing).job

    assert job.recognised and all(process.launch is None for process in sent.processes)
    assert verdicts(replace(here, job=sent)) == verdicts(here)

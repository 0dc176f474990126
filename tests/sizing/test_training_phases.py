"""The memory of whole training jobs, phase by phase, and the fixes that are printed for them."""

import pytest

from rldoctor.job.training import Pass
from rldoctor.job.values import Origin, Value
from rldoctor_checks import memory
from tests.rigs.sizing import (
    GIB,
    LLAMA_8B,
    LLAMA_70B,
    QWEN_7B,
    QWEN_30B_MOE,
    judge,
    judge_script,
    pasted,
    process,
    save_model,
    training,
    verdicts,
)

OOM, RISK = [("fail", "gpu-oom")], [("warn", "gpu-oom")]
PACKED = "model.use_remove_padding=True"
DYNAMIC = f"{PACKED} actor.use_dynamic_bsz=True"
OFFLOADED = "actor.fsdp_config.param_offload=True actor.fsdp_config.optimizer_offload=True"
BFLOAT16 = "actor.fsdp_config.model_dtype=bf16"
TRL = "accelerate launch --num_processes 8 --use_deepspeed --zero_stage 3 -m trl.scripts.grpo --model_name_or_path 7b"
OPENRLHF = "python -m openrlhf.cli.train_ppo_ray --pretrain 7b --zero_stage 3 --advantage_estimator group_norm"


def verl(keys, model="7b", gpus=8, response=3072, config="ppo_trainer", more=""):
    usual = f"model.path={model} rollout.name=vllm rollout.n=8 actor.ppo_micro_batch_size_per_gpu=1"
    usual += " rollout.log_prob_micro_batch_size_per_gpu=1"
    return (
        f"python -m verl.trainer.main_ppo --config-name {config} algorithm.adv_estimator=grpo "
        f"trainer.n_gpus_per_node={gpus} data.max_prompt_length=1024 data.max_response_length={response} "
        + "".join(f"actor_rollout_ref.{key} " for key in f"{usual} {keys}".split())
        + more
    )


def megatron(keys="", **more):
    return verl(f"actor.megatron.param_offload=True {keys}", config="ppo_megatron_trainer", **more)


@pytest.fixture
def run(tmp_path):
    for name, config in {"7b": QWEN_7B, "70b": LLAMA_70B, "moe": QWEN_30B_MOE}.items():
        save_model(tmp_path / name, config)

    def run(text, gib=80, versions="verl=0.6.1 trl=0.23.0 openrlhf=0.9.0 vllm=0.11.0"):
        return judge_script(memory.check, tmp_path, text, versions, gib)

    return run


def likely(outcome, phase, part):
    (parts,) = (one["parts"] for one in outcome.data["budgets"][0]["phases"] if one["name"] == phase)
    return sum(one["likely"] for one in parts if one["name"] == part) / GIB


@pytest.mark.parametrize(
    ("job", "expected", "phase"),
    [
        (verl("actor.ppo_micro_batch_size_per_gpu=4"), [], ""),
        (verl("actor.ppo_micro_batch_size_per_gpu=64"), OOM, "training"),
        (verl(f"{PACKED} actor.ppo_micro_batch_size_per_gpu=64"), RISK, "training"),
        (verl("rollout.log_prob_micro_batch_size_per_gpu=16"), RISK, "log-probabilities"),
        (verl(f"{PACKED} rollout.log_prob_micro_batch_size_per_gpu=16"), [], ""),
        (verl("actor.use_kl_loss=True ref.log_prob_micro_batch_size=1024"), OOM, "reference log-probabilities"),
        (verl("actor.use_kl_loss=True ref.log_prob_micro_batch_size=64"), [], ""),
        (verl("ref.log_prob_micro_batch_size=1024"), [], ""),
        (verl(f"{DYNAMIC} actor.ppo_max_token_len_per_gpu=65536"), RISK, "training"),
        (verl(f"{DYNAMIC} actor.ppo_max_token_len_per_gpu=65536 model.use_fused_kernels=True"), [], ""),
        (verl(f"{DYNAMIC} actor.ppo_max_token_len_per_gpu=65536 actor.ppo_mini_batch_size=4"), [], ""),
        (verl(DYNAMIC), [], ""),
        (verl("actor.use_dynamic_bsz=True"), RISK, "log-probabilities"),
        (verl(f"{DYNAMIC} model.enable_gradient_checkpointing=False"), RISK, "training"),
        (verl(PACKED, response=65536), RISK, "training"),
        (verl(f"{PACKED} actor.ulysses_sequence_parallel_size=4", response=65536), [], ""),
        (verl(OFFLOADED, gpus=1, more="actor_rollout_ref.rollout.tensor_model_parallel_size=1"), OOM, "training"),
        (verl(f"{OFFLOADED} actor.strategy=fsdp2 actor.fsdp_config.offload_policy=True", gpus=1), [], ""),
        (verl("rollout.gpu_memory_utilization=0.9"), RISK, "rollout"),
        (verl(f"rollout.gpu_memory_utilization=0.9 {OFFLOADED}"), [], ""),
        (verl("rollout.gpu_memory_utilization=0.8 rollout.free_cache_engine=False"), RISK, "training and rollout"),
        (megatron(model="moe"), OOM, "training"),
        (f"{TRL} --per_device_train_batch_size 8 --max_completion_length 1024", [], ""),
        (f"{TRL} --per_device_train_batch_size 16 --max_completion_length 8192", RISK, "training"),
        (f"{TRL} --gradient_accumulation_steps 64 --max_completion_length 4096", RISK, "generation"),
        (f"{TRL} --gradient_accumulation_steps 64 --max_completion_length 4096 --use_vllm", [], ""),
        (f"{OPENRLHF} --micro_train_batch_size 2 --gradient_checkpointing", [], ""),
        (f"{OPENRLHF} --micro_train_batch_size 8", RISK, "training"),
    ],
)
def test_the_phase_that_runs_out(run, job, expected, phase):
    outcome = run(job)
    assert verdicts(outcome) == expected
    assert all(f", {phase} will " in finding.message for finding in outcome.findings)


@pytest.mark.parametrize(
    ("job", "key", "next_larger"),
    [
        (verl("actor.ppo_micro_batch_size_per_gpu=64"), "actor_rollout_ref.actor.ppo_micro_batch_size_per_gpu=", 32),
        (verl("rollout.log_prob_micro_batch_size=512"), "actor_rollout_ref.rollout.log_prob_micro_batch_size=", 128),
        (
            verl(f"{DYNAMIC} actor.ppo_max_token_len_per_gpu=65536"),
            "actor_rollout_ref.actor.ppo_max_token_len_per_gpu=",
            39936,
        ),
        (f"{OPENRLHF} --micro_train_batch_size 8", "--micro_train_batch_size ", 4),
    ],
)
def test_the_fix_is_the_largest_micro_batch_that_fits(run, job, key, next_larger):
    (line,) = pasted(run(job).findings[0])
    assert line.startswith(key)
    assert run(f"{job} {line}").status == "pass"
    assert run(f"{job} {key}{next_larger}").status != "pass"


def test_a_smaller_micro_batch_keeps_trl_s_batch(run):
    job = f"{TRL} --use_vllm --per_device_train_batch_size 16 --gradient_accumulation_steps 2"
    (finding,) = run(f"{job} --max_completion_length 8192").findings
    assert pasted(finding) == ["--per_device_train_batch_size 8", "--gradient_accumulation_steps 4"]


@pytest.mark.parametrize(
    ("job", "advice"),
    [
        (verl(f"{PACKED} model.enable_gradient_checkpointing=False", response=16384), "gradient checkpointing"),
        (verl(PACKED, response=65536), "fused loss"),
        (verl("rollout.gpu_memory_utilization=0.9"), "0.8 of each GPU"),
        (verl(f"model.lora_rank=8 {BFLOAT16} rollout.tensor_model_parallel_size=8", "70b"), "one layer at a time"),
        (verl("actor.fsdp_config.fsdp_size=1"), "over all 8 GPUs"),
        (megatron(model="moe"), "Megatron's parallel sizes"),
        (megatron(model="70b"), "Megatron's parallel sizes"),
        (f"{OPENRLHF} --zero_stage 1 --actor_num_gpus_per_node 2", "ZeRO stage 3"),
    ],
)
def test_a_dearer_fix_where_no_micro_batch_fits(run, job, advice):
    findings = run(job).findings
    assert advice in findings[0].fix
    assert run(" ".join([job, *(line for finding in findings for line in pasted(finding))])).status == "pass"


def test_the_actor_returns_beside_the_engine_for_the_sync(run):
    outcome = run(verl(OFFLOADED))
    assert likely(outcome, "weight sync", "weights") == pytest.approx(7.6e9 * 4 / 8 / GIB, rel=0.01)
    assert likely(outcome, "weight sync", "engine weights") == pytest.approx(7.6e9 * 2 / 2 / GIB, rel=0.01)
    assert likely(outcome, "rollout", "trainer's state") == 0


@pytest.mark.parametrize(("in_stages", "expected"), [(False, RISK), (True, [])])
def test_sglang_may_wake_whole_for_the_sync(run, in_stages, expected):
    keys = f"rollout.name=sglang rollout.gpu_memory_utilization=0.9 rollout.multi_stage_wake_up={in_stages} {OFFLOADED}"
    assert verdicts(run(verl(keys), versions="verl=0.5.0")) == expected


def test_megatron_makes_float32_gradients_as_it_loads(run):
    outcome = run(megatron("actor.megatron.tensor_model_parallel_size=2"))
    assert likely(outcome, "load", "gradients") == pytest.approx(7.6e9 * 4 / 2 / GIB, rel=0.01)


@pytest.mark.parametrize(("version", "expected"), [("0.9.0", RISK), ("0.9.1", [])])
def test_gradients_that_are_reduced_only_at_the_end_of_a_step(run, version, expected):
    job = verl(f"actor.strategy=fsdp2 {OFFLOADED}")
    assert verdicts(run(job, gib=40, versions=f"verl={version}")) == expected


def test_a_critic_is_sized_as_its_own_model(run):
    ppo = "algorithm.adv_estimator=gae critic.ppo_micro_batch_size_per_gpu=1 critic.model.path="
    assert run(verl("", more=f"{ppo}7b")).status == "pass"
    assert ", critic training will " in run(verl("", more=f"{ppo}70b")).findings[0].message


@pytest.mark.parametrize(
    ("override", "expected", "words"),
    [
        ("attn_implementation=sdpa", OOM, ("does not fit", "will run out")),
        ("num_hidden_layers=2", RISK, ("may not fit", "may run out")),
    ],
)
def test_only_an_override_that_can_change_memory_casts_doubt(run, override, expected, words):
    keys = "rollout.tensor_model_parallel_size=8"
    outcome = run(verl(keys, model="70b", more=f"+actor_rollout_ref.model.override_config.{override}"))
    assert verdicts(outcome)[:1] == expected
    assert (words[0] in outcome.summary, words[1] in outcome.findings[0].message) == (True, True)


@pytest.mark.parametrize(
    ("job", "why"),
    [
        (verl("", config="absent"), "absent"),
        ("torchrun --nproc-per-node 8 -m trl.scripts.grpo --model_name_or_path 7b --deepspeed no.json", "ZeRO stage"),
        ("vllm serve 7b --config absent.yaml", "absent.yaml"),
        (verl("", gpus=1, more="trainer.val_only=True"), "only validates"),
        (f"{TRL} --config absent.yaml", "absent.yaml"),
        (verl("actor.ppo_micro_batch_size_per_gpu=$(cat size)"), "ppo_micro_batch_size_per_gpu is not known"),
        (verl("rollout.tensor_model_parallel_size=$(cat size)"), "tensor_model_parallel_size is not known"),
    ],
)
def test_a_job_that_was_not_read_whole_does_not_pass(run, job, why):
    outcome = run(job)
    assert (outcome.status, why in outcome.summary) == ("skip", True), outcome.summary


def test_any_framework_gets_a_budget_and_a_fix_from_plain_data(tmp_path):
    def outcome(size, **more):
        passes = (Pass(sequences=Value(size, Origin("--micro", "job.sh", 1))),)
        described = training(passes=passes, prompt_tokens=1024, response_tokens=7168, **more)
        job = process("another", save_model(tmp_path, LLAMA_8B), gpus=8, training=described)
        return judge(memory.check, tmp_path, job, gpu_memory=80 * GIB)

    assert outcome(4).status == "pass"
    assert pasted(outcome(16).findings[0]) == ["--micro 4"]
    saving = outcome(1, checkpointing=False, edits={"checkpointing": ("--recompute",)}, sharding="zero1")
    assert pasted(saving.findings[0]) == ["--recompute"]

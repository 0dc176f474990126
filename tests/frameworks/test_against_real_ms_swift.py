"""Our verdict on generated settings, against that of ms-swift's own argument classes."""

import json
import random
import shlex
import subprocess
from pathlib import Path

import pytest

from rldoctor.host.interpreter import Interpreter
from tests.frameworks.test_against_real_frameworks import drawn
from tests.rigs.doctor import clean_env, job_python

pytestmark = [pytest.mark.live, pytest.mark.slow]
MODEL = ["--model", "models/small", "--model_type", "qwen2", "--template", "qwen"]
ODD = (
    *("--train_type full", "--num_generatons 4", "--learning-rate 1e-5", "--torch_dtype bf16", "--lora_rank 8.5"),
    *("--seed 1 2", "--log_completions maybe", "--scale_rewards none", "--scale_rewards false", "--no_add_version"),
    *("--max_prompt_length 9", "--truncation_strategy right", "--truncation_strategy delete", "--padding_free true"),
    *("--padding_free true --attn_impl flash_attn", "--use_liger_kernel true", "--use_liger_kernel true --delta 2"),
    *("--use_liger_kernel true --log_entropy true", "--ref_model models/small", "--ref_model models/small --beta 0"),
    *("--reward_funcs soft_overlong", "--reward_funcs soft_overlong --soft_cache_length 8", "--cached_dataset data"),
    *("--async_generate true", "--save_strategy step", "--lr_scheduler_type cosin", "--teacher_model models/small"),
    *("--warmup_ratio 0.1", "--target_modules q_proj v_proj", "--epsilon", "--vllm_gpu_memory_util 0.5"),
)
# No rule of ours knows these; ms-swift's own source does.
RARE = (
    *(f"--advantage_reweight rlsd --rlsd_lambda {share}" for share in (0.5, 2)),
    *(f"--advantage_reweight rlsd --loss_type {name}" for name in ("real", "dapo")),
    *(f"--sdar_loss_coef 1 --sdar_gate_beta {beta}" for beta in (0, 1)),
    *("--loss_weights 1", "--warmup_ratio 0.1 --warmup_steps 2", "--warmup_steps 2"),
)
ROLLOUTS = (
    *[""] * 4,
    *["--use_vllm true --vllm_mode colocate", "--use_vllm true --vllm_mode server --vllm_server_host 127.0.0.1"] * 4,
    *("--use_vllm true", "--vllm_mode colocate", "--use_vllm true --vllm_mode server"),
)


def trainer_case(rng):
    batches = drawn(
        rng,
        "--{} {}",
        per_device_train_batch_size=[None, 2, 3, 4, 4, 8],
        gradient_accumulation_steps=[None, 2, 4],
        num_generations=[None, 1, 2, 2, 2, 2, 4, 4, 6],
        generation_batch_size=[*[None] * 6, 12, 48],
        steps_per_generation=[None, None, None, 2, 3],
        split_dataset_ratio=[None, None, None, 0.1],
        eval_strategy=[None, None, "no", "epoch"],
        per_device_eval_batch_size=[None, 4, 6],
        num_generations_eval=[None, None, 1, 3],
    )
    ranks = rng.randint(1, 4)
    gpus = rng.choice([*[ranks] * 8, ranks + 1, ranks * 2])
    fixed = ["--rlhf_type", "grpo", *MODEL, "--dataset", "data/train.parquet", "--reward_funcs", "format"]
    extra = f"{rng.choice(ROLLOUTS)} {rng.choice(ODD) if rng.random() < 0.5 else ''}".split()
    return ["rlhf", str(gpus), str(ranks), *fixed, "--torch_dtype", "float32", "--fp16", "false", *batches, *extra]


def server_case(rng):
    flags = drawn(
        rng,
        "--{} {}",
        vllm_tensor_parallel_size=[None, 2],
        vllm_data_parallel_size=[None, None, 2],
        multi_turn_scheduler=[None, "math_tip_trick"],
        vllm_use_async_engine=[None, "true", "false"],
        tensor_parallel_size=[*[None] * 7, 1],
    )
    return ["rollout", str(rng.choice([1, 2, 4, 4])), "1", *MODEL, *flags]


def script_of(program, gpus, ranks, *flags):
    visible = ",".join(map(str, range(int(gpus))))
    return f"CUDA_VISIBLE_DEVICES={visible} NPROC_PER_NODE={ranks} swift {program} {shlex.join(flags)}"


def test_rules_and_defaults(project):
    rng, python = random.Random(4), job_python("swift")
    cases = [*(trainer_case(rng) for _ in range(300)), *(server_case(rng) for _ in range(30))]
    plain = [*trainer_case(rng)[3:19], "--per_device_train_batch_size", "8"]
    rare = [["rlhf", "1", "1", *plain, *flags.split()] for flags in RARE]
    project.write("cases.json", json.dumps(rare + cases))
    command = [python, Path(__file__).with_name("real_ms_swift.py"), "cases.json", "answers.json"]
    done = subprocess.run(command, env=clean_env(HF_HUB_OFFLINE=1, HOME=project.folder), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    answers = json.loads(Path("answers.json").read_text())
    of_rare, answers["refusals"] = answers["refusals"][: len(rare)], answers["refusals"][len(rare) :]
    assert 0.3 < sum(map(bool, answers["refusals"])) / len(cases) < 0.8

    # A build for GPUs, so that the devices are counted.
    (site,) = Path(python).parents[1].glob("lib/python*/site-packages")
    for name in ("ms_swift", "transformers"):
        (metadata,) = site.glob(f"{name}-[0-9]*.dist-info/METADATA")
        project.write(f"site/{metadata.parent.name}/METADATA", metadata.read_text())
    tables = Interpreter(python, (3, 12), (str(project.folder / "site"),), {})
    files = Interpreter(python, (3, 12), (str(site),), {name: str(site / name) for name in ("swift", "transformers")})
    verdicts = [project.judge(script_of(*case), python=tables).found("fail") for case in cases]
    compared = zip(cases, answers["refusals"], verdicts, strict=True)
    assert [(script_of(*case), real, ours) for case, real, ours in compared if bool(real) != bool(ours)] == []
    assert 0.3 < sum(map(bool, of_rare)) / len(rare) < 0.8
    for case, real in zip([*rare, *cases[::5]], [*of_rare, *answers["refusals"][::5]], strict=True):
        if "local_device_count" not in (real or ""):  # this view's torch is built for CPUs, so no GPU is counted
            assert bool(project.judge(script_of(*case), python=files).fails) == bool(real), (script_of(*case), real)

    for program, real in answers["fields"].items():
        for view in (tables, files):
            (process,) = project.judge(f"swift {program}", python=view).job.processes
            ours = process.settings.defaults
            assert set(real) - set(ours) == set()
            differing = {key: real[key] for key in real if ours[key] not in (None, real[key])}
            assert differing in ({}, {"debug": None})  # its parser drops that field's empty default

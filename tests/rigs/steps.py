"""Training steps, each both as a launch command for us to size and as a step for torch to count (real_steps.py)."""

import json
import subprocess
from pathlib import Path
from typing import NamedTuple

from rldoctor_checks import memory
from tests.rigs.doctor import clean_env
from tests.rigs.sizing import judge_script, save_model


class Step(NamedTuple):
    config: dict
    versions: str
    command: str
    phase: str
    real: dict


def verl(config, loss, sequences, prompt, response, version="0.6.1", phase="training", checkpointing=True, **real):
    is_packed = "packed" in loss
    sizes = (
        f"actor.use_dynamic_bsz=True actor.ppo_max_token_len_per_gpu={sequences * (prompt + response)}"
        if is_packed
        else f"actor.ppo_micro_batch_size_per_gpu={sequences} rollout.log_prob_micro_batch_size_per_gpu={sequences}"
    )
    keys = (
        f"model.path=model rollout.name=vllm actor.strategy=fsdp2 model.use_remove_padding={is_packed} {sizes} "
        f"model.enable_gradient_checkpointing={checkpointing} actor.entropy_coeff={0.01 * ('entropy' in loss)} "
        f"actor.fsdp_config.optimizer_offload=True"
    )
    command = "python -m verl.trainer.main_ppo algorithm.adv_estimator=grpo trainer.n_gpus_per_node=8 "
    command += f"data.max_prompt_length={prompt} data.max_response_length={response} "
    command += " ".join(f"actor_rollout_ref.{key}" for key in keys.split())
    if "attention" in real:
        command += f" +actor_rollout_ref.model.override_config.attn_implementation={real['attention']}"
    real |= {"loss": loss, "sequences": sequences, "prompt": prompt, "response": response, "dtype": "float32"}
    real |= {"fsdp": True, "checkpointing": checkpointing, "forward_only": phase != "training"}
    return Step(config, f"verl={version}", command, phase, real)


def trl(config, dtype, sequences, prompt, response, checkpointing=True):
    """In float32 it runs under autocast, and in bfloat16 without."""
    command = (
        f"python -m trl.scripts.grpo --model_name_or_path model --dtype {dtype} --bf16 {dtype == 'float32'} "
        f"--per_device_train_batch_size {sequences} --gradient_accumulation_steps 2 --optim adamw_torch "
        f"--max_prompt_length {prompt} --max_completion_length {response} --gradient_checkpointing {checkpointing}"
    )
    real = {"loss": "trl_under_autocast" if dtype == "float32" else "trl", "dtype": dtype}
    real |= {"sequences": sequences, "prompt": prompt, "response": response, "checkpointing": checkpointing}
    return Step(config, "trl=0.26.0", command, "training", real)


def openrlhf(config, sequences, prompt, response):
    command = (
        "python -m openrlhf.cli.train_ppo_ray --pretrain model --advantage_estimator group_norm --init_kl_coef 0 "
        f"--actor_num_gpus_per_node 1 --zero_stage 0 --micro_rollout_batch_size {sequences} --adam_offload "
        f"--prompt_max_len {prompt} --generate_max_len {response}"
    )
    real = {"loss": "openrlhf", "dtype": "bfloat16", "forward_only": True}
    real |= {"sequences": sequences, "prompt": prompt, "response": response}
    return Step(config, "openrlhf=0.9.0", command, "log-probabilities", real)


def predicted(step, folder):
    """Our figures for the step's tensors, which leave out the overhead that torch does not count."""
    save_model(folder / "model", step.config)
    (budget,) = judge_script(memory.check, folder, step.command, step.versions, gib=10_000).data["budgets"]
    (phase,) = (phase for phase in budget["phases"] if phase["name"] == step.phase)
    return phase["least"], sum(part["likely"] for part in phase["parts"] if part["name"] != "overhead")


def measured(python, device, steps, folder):
    real = {name: {**step.real, "model": save_model(folder / name, step.config)} for name, step in steps.items()}
    (folder / "steps").write_text(json.dumps(real))
    command = [python, Path(__file__).with_name("real_steps.py"), device, folder / "steps", folder / "peaks"]
    done = subprocess.run(command, env=clean_env(HOME=folder, HF_HUB_OFFLINE=1), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return json.loads((folder / "peaks").read_text())

"""OpenRLHF's flags, of either generation. Keys go by the names that 0.10.2 gave them."""

from pathlib import Path

from rldoctor.plugin.readers import Group, Option, Source, flag_name, keyword, last_name, options, read_python

ROLES = ("actor", "ref", "critic", "reward")

RENAMED = {
    **{f"{role}_{size}": f"{role}.{size}" for role in ROLES for size in ("num_nodes", "num_gpus_per_node")},
    **{
        f"vllm_{key}": f"vllm.{key}"
        for key in ("num_engines", "tensor_parallel_size", "gpu_memory_utilization", "sync_backend", "sync_with_ray")
    },
    **{key: f"ds.{key}" for key in ("zero_stage", "ring_attn_size", "adam_offload", "packing_samples", "load_in_4bit")},
    "vllm_enable_sleep": "vllm.enable_sleep",
    "vllm_generate_batch_size": "rollout.vllm_generate_batch_size",
    "deepspeed_enable_sleep": "ds.enable_sleep",
    "ds_tensor_parallel_size": "ds.tensor_parallel_size",
    "lora_rank": "ds.lora.rank",
    "colocate_all_models": "train.colocate_all",
    "colocate_actor_ref": "train.colocate_actor_ref",
    "colocate_critic_reward": "train.colocate_critic_reward",
    "train_batch_size": "train.batch_size",
    "micro_train_batch_size": "train.micro_batch_size",
    "use_dynamic_batch": "train.dynamic_batch_enable",
    "train_max_tokens_per_gpu": "train.max_tokens_per_gpu",
    "rollout_max_tokens_per_gpu": "rollout.max_tokens_per_gpu",
    "async_train": "train.async_enable",
    "agent_func_path": "train.agent_func_path",
    "rollout_batch_size": "rollout.batch_size",
    "micro_rollout_batch_size": "rollout.micro_batch_size",
    "n_samples_per_prompt": "rollout.n_samples_per_prompt",
    "pretrain": "actor.model_name_or_path",
    "critic_pretrain": "critic.model_name_or_path",
    "reward_pretrain": "reward.model_name_or_path",
    "remote_rm_url": "reward.remote_url",
    "init_kl_coef": "algo.kl.init_coef",
    "advantage_estimator": "algo.advantage.estimator",
    "partial_rollout": "train.partial_rollout_enable",
    "dynamic_filtering": "algo.dynamic_filtering_enable",
    "prompt_data": "data.prompt_dataset",
    "eval_dataset": "eval.dataset",
    "max_len": "data.max_len",
    "ckpt_path": "ckpt.path",
    "save_path": "ckpt.output_dir",
    "actor_learning_rate": "actor.adam.lr",
    "critic_learning_rate": "critic.adam.lr",
    "gradient_checkpointing": "actor.gradient_checkpointing_enable",
    "normalize_reward": "reward.normalize_enable",
    "load_checkpoint": "ckpt.load_enable",
    **{f"wandb_{key}": f"logger.wandb.{key}" for key in ("org", "group", "project", "run_name")},
    **{f"lora_{key}": f"ds.lora.{key}" for key in ("alpha", "dropout")},
    **{f"kl_{key}": f"algo.kl.{key}" for key in ("target", "horizon", "estimator")},
    "use_kl_loss": "algo.kl.use_loss",
    "no_advantage_std_norm": "algo.advantage.no_std_norm",
    "enable_vllm_is_correction": "algo.advantage.is_correction_enable",
    "vllm_is_truncated_threshold": "algo.advantage.is_correction_threshold",
    "vllm_is_correction_type": "algo.advantage.is_correction_type",
    "dynamic_filtering_reward_range": "algo.dynamic_filtering_range",
    "temperature": "rollout.temperature",
    "entropy_loss_coef": "actor.entropy_coef",
    "adam_betas": "actor.adam.betas",
    "l2": "actor.adam.weight_decay",
    "gradient_checkpointing_use_reentrant": "actor.gradient_checkpointing_reentrant",
    "freezing_actor_steps": "critic.freezing_steps",
    "ref_reward_offload": "ref.offload",
    "ring_head_stride": "ds.ring_attn_head_stride",
    "full_determinism": "train.full_determinism_enable",
    "save_steps": "ckpt.save_steps",
    "use_wandb": "logger.wandb.key",
    "use_tensorboard": "logger.tensorboard_dir",
}
OLD_NAMES = {new: old for old, new in RENAMED.items()}


def flags_in(file: Path, group: str) -> Group | None:
    """Read one group of an entry point's flags.

    `flags` has their defaults, `choices` their choices, `values` how many each takes, and `dashed` those that are
    spelt with dashes.
    """
    spelt = [(flag, option) for option in options(read_python(file)) for flag in _spellings(option)]
    if group == "dashed":
        return {flag_name(flag): flag for flag, _ in spelt if "-" in flag[2:]} or None
    defined = [(flag_name(flag), option) for flag, option in spelt]
    if group == "choices":
        return {name: option.choices for name, option in defined if option.choices} or None
    if group == "values":
        return {name: option.takes for name, option in defined if option.takes != "one"} or None
    return {name: option.default for name, option in defined} or None


def _spellings(option: Option) -> tuple[str, ...]:
    action = keyword(option.node, "action")
    can_be_negated = action is not None and last_name(action) == "BooleanOptionalAction"
    return (*option.flags, *(f"--no-{flag[2:]}" for flag in option.flags if can_be_negated))


def computes_flags(file: Path) -> bool:
    """Whether an entry point works out a flag's name as it runs. In a loop that we can't unroll, an item is None."""
    return any(not option.flags or "None" in option.flags[0] for option in options(read_python(file)))


OPENRLHF = Source(
    "openrlhf",
    "OpenRLHF",
    Path(__file__).with_name("keys.json"),
    lambda folder: ("flags", "choices", "values"),
    lambda folder, group: flags_in(folder / "cli/train_ppo_ray.py", group),
    "../version.txt",
)

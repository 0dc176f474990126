"""Spell a change to how a job trains the way that its framework and launcher take it."""

from rldoctor.job.edits import edit
from rldoctor.job.model import Process, Training
from rldoctor.job.values import Value, known

from .cards import NODE_GPUS

LORA_RANK = 16
_NEW_VALUES = {"sharding": 3, "offload_optimizer": True, "offload_params": True, "lora_rank": LORA_RANK}
_VERL = {"offload_optimizer": "optimizer_offload", "offload_params": "param_offload", "lora_rank": "lora_rank"}
# Where verl keeps them for the actor, then where its releases do for the critic.
_VERL_FSDP = ("actor_rollout_ref.actor.fsdp_config", "critic.model.fsdp_config", "critic.fsdp")
_VERL_MODEL = ("actor_rollout_ref.model", "critic.model")
_ACCELERATE = {"sharding": "--use_deepspeed --zero_stage 3", "offload_optimizer": "--offload_optimizer_device cpu"}
_FSDP = {"sharding": "--fsdp_sharding_strategy FULL_SHARD", "offload_optimizer": "--fsdp_offload_params true"}
_DEEPSPEED_FILE = {"sharding": '"stage": 3', "offload_optimizer": '"offload_optimizer": {"device": "cpu"}'}


def training_edits(process: Process, field: str) -> tuple[str, ...]:
    """The lines that shard fully, offload or turn on LoRA, by the field of Training. Empty where nothing does."""
    training = process.training or Training()
    if process.framework == "trl":
        return (f"--use_peft --lora_r {LORA_RANK}" if field == "lora_rank" else _trl_edit(process, training, field),)
    if process.framework == "verl" and field in _VERL:
        actor, *critics = (f"{place}.{_VERL[field]}" for place in (_VERL_MODEL if field == "lora_rank" else _VERL_FSDP))
        critic = [key for key in critics if known(training.critic) and process.settings and process.settings.has(key)]
        return tuple(f"{key}={_NEW_VALUES[field]}" for key in (actor, *critic[:1]))
    line = edit(getattr(training, field), _NEW_VALUES[field])
    return (line,) if line else ()


def _trl_edit(process: Process, training: Training, field: str) -> str:
    setting = training.sharding.origin.setting if training.sharding else ""
    is_sharded = known(training.sharding) not in ("none", None)
    if is_sharded and (setting.startswith("zero_optimization") or setting.lstrip("-") == "deepspeed"):
        return f"{_DEEPSPEED_FILE[field]}  # under zero_optimization in DeepSpeed's config file"
    if process.program is None or "accelerate" in process.program.launchers:
        excluded = ", without --multi_gpu" if field == "sharding" and setting in ("--multi_gpu", "--multi-gpu") else ""
        return f"{(_FSDP if 'fsdp' in setting else _ACCELERATE)[field]}  # for accelerate launch{excluded}"
    return f"{_ACCELERATE[field]}  # with accelerate launch as the launcher"


def more_gpus_edits(process: Process, gpus: int) -> tuple[str, ...]:
    """Fills the node before it adds others."""
    per_node, nodes = process.gpus, process.nodes
    if not (per_node and per_node.value) or process.framework == "openrlhf":  # there the count is that of all roles
        return ()
    each = (
        min(gpus, NODE_GPUS) if NODE_GPUS % per_node.value == 0 and gpus % min(gpus, NODE_GPUS) == 0 else per_node.value
    )
    counts_all_nodes = per_node.origin.setting.endswith("num_processes")
    wanted: tuple[tuple[Value[int] | None, int], ...] = (
        (per_node, gpus if counts_all_nodes else each),
        (nodes, gpus // each),
    )
    return tuple(edit(setting, number) for setting, number in wanted if known(setting) != number)

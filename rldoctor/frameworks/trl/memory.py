"""How a TRL trainer holds and feeds its model, for the memory check. From `trainer/grpo_trainer.py`, 0.14 to 1.17."""

from dataclasses import replace

from rldoctor.plugin import Logits, Pass, Process, Sharding, Training, Value, Work, known
from rldoctor.plugin.readers import ZERO_STAGES, Launch, Settings, assignment, derived, implied, product, read_zero

from .usercode import UserCode

_FUSED_HEAD_SINCE = "1.15"
_ACCELERATE = {"sharding": "--use_deepspeed --zero_stage 3", "offload_optimizer": "--offload_optimizer_device cpu"}
_FSDP = {"sharding": "--fsdp_sharding_strategy FULL_SHARD", "offload_optimizer": "--fsdp_offload_params true"}
_DEEPSPEED_FILE = {"sharding": '"stage": 3', "offload_optimizer": '"offload_optimizer": {"device": "cpu"}'}


def describe(process: Process, launch: Launch, settings: Settings, code: UserCode | None) -> Training:
    rank = None if (code and code.may_use_adapters) or settings.own_defaults else _lora_rank(launch, settings)
    dtypes = (settings.text(key) for key in ("dtype", "torch_dtype"))
    training = replace(
        _sharded(launch, settings),
        shard_gpus=product("ranks x nodes", process.gpus, process.nodes),
        dtype=next((dtype for dtype in dtypes if known(dtype) not in (None, "auto")), None),
        optimizer=settings.text("optim"),
        lora_rank=rank,
        quantized_bits=_quantized_bits(launch, settings, rank),
        # With adapters, the reference is the same weights with the adapters off.
        reference=derived(settings.number("beta"), bool) if known(rank) == 0 else None,
        critic=implied(launch, "a critic", False),
        mixed_precision=_is_mixed(launch, settings),
        prompt_tokens=settings.integer("max_prompt_length"),
        response_tokens=settings.integer("max_completion_length") or settings.integer("max_new_tokens"),
        checkpointing=_checkpointing(launch, settings),
        attention=settings.text("attn_implementation"),
        fused_loss=_fused_loss(launch, settings),
        may_spread=True,
        incomplete=settings.unseen,
    )
    return replace(training, passes=_passes(settings, training), edits=_edits(launch, settings, training))


def _sharded(launch: Launch, settings: Settings) -> Training:
    sharding, offload_params, offload_optimizer = launch.sharding, launch.offload_params, launch.offload_optimizer
    if config := settings.text("deepspeed"):
        sharding, offload_params, offload_optimizer = read_zero(launch, config)
    elif (fsdp := settings.raw("fsdp")) and fsdp.value not in ("", False, []):
        sharding = Value(None, fsdp.origin, "how FSDP shards is up to its own config")
    elif sharding is None and "accelerate" not in launch.launchers:
        sharding = implied(launch, "--deepspeed", Sharding.NONE)
        offload_params = offload_optimizer = implied(launch, "--deepspeed", False)
    is_fsdp = sharding is not None and "fsdp" in sharding.origin.setting
    # DeepSpeed always keeps a float32 copy; FSDP only under mixed precision.
    keeps_float32 = not is_fsdp or known(launch.mixed_precision) in ("bf16", "fp16")
    return Training(
        sharding=derived(sharding, Sharding),
        fsdp=is_fsdp,
        offload_params=offload_params,
        offload_optimizer=offload_optimizer,
        fp32_optimizer=known(sharding) in ZERO_STAGES[1:] and keeps_float32,
    )


def _lora_rank(launch: Launch, settings: Settings) -> Value[int] | None:
    adapters = settings.boolean("use_peft") or implied(launch, "--use_peft", False)
    return settings.integer("lora_r") if adapters.value else derived(adapters, int)


def _quantized_bits(launch: Launch, settings: Settings, rank: Value[int] | None) -> Value[int] | None:
    for bits in (4, 8):
        if known(stated := derived(settings.boolean(f"load_in_{bits}bit"), bits.__mul__)):
            return stated
    # A program that may add adapters in its own code may quantise the frozen weights there too.
    return None if rank else Value(None, launch.origin, "the program's own code may quantise the model")


def _is_mixed(launch: Launch, settings: Settings) -> bool:
    """Whether it trains in mixed precision. From 0.19, `bf16` is on unless it is turned off."""
    stated = [known(settings.boolean(key)) for key in ("bf16", "fp16")]
    by_default = stated[0] is None and settings.release.since("0.19")
    return any(stated) or by_default or known(launch.mixed_precision) in ("bf16", "fp16")


def _checkpointing(launch: Launch, settings: Settings) -> Value[bool] | None:
    stated = settings.boolean("gradient_checkpointing") or settings.boolean("activation_checkpointing")
    return stated or implied(launch, "gradient checkpointing", settings.release.since("0.22"))


def _liger_key(settings: Settings) -> str:
    return "use_liger_loss" if settings.release.before("0.25") else "use_liger_kernel"


def _fused_loss(launch: Launch, settings: Settings) -> Value[bool] | None:
    if settings.program in ("grpo", "rloo") and settings.release.since(_FUSED_HEAD_SINCE):
        return implied(launch, "the fused head", True)
    return settings.boolean(_liger_key(settings)) if settings.program == "grpo" else None


def _passes(settings: Settings, training: Training) -> tuple[Pass, ...]:
    """List the passes of a step.

    Log-probabilities are worked out in micro batches of the update's size, so the update stands for them.
    """
    size, steps = settings.integer("per_device_train_batch_size"), settings.integer("steps_per_generation")
    accumulation = settings.integer("gradient_accumulation_steps")
    update = Pass(
        sequences=size,
        accumulation=tuple(one for one in (accumulation, steps) if one),
        logits=Logits(0, _logit_bytes(settings, training)),
    )
    if known(settings.boolean("use_vllm")) is not False or known(settings.boolean("use_transformers_paged")):
        return (update,)
    # From 0.18 one call generates for several steps. The product is no setting, so no fix edits it.
    at_once = (steps or accumulation) if settings.has("steps_per_generation") else None
    batch, whole = product("the generation batch", size, at_once), settings.integer("generation_batch_size")
    source = whole or batch
    fixed = source and replace(source, origin=replace(source.origin, setting="the generation batch"))
    return Pass(Work.GENERATE, fixed, across_gpus=bool(whole), logits=Logits(0)), update


def _logit_bytes(settings: Settings, training: Training) -> int:
    """The bytes that each logit takes in an update.

    Only the response's logits are made. Except under DeepSpeed, accelerate turns them into float32.
    """
    under_deepspeed = training.fp32_optimizer and not training.fsdp
    if not under_deepspeed and (training.mixed_precision or known(training.dtype) == "float32"):
        return 16  # the logits, and the gradients of the gather, of each row's logsumexp and of their stack
    # From 1.0 to 1.9 it divides a view in place, and autograd undoes that with more copies of the gradient.
    return 8 if settings.release.since("1.0") and settings.release.before("1.10") else 4


def _edits(launch: Launch, settings: Settings, training: Training) -> dict[str, tuple[str, ...]]:
    def stating(key: str, new: object) -> str:
        return assignment(settings.origin(key), new)

    edits = {name: (_launcher_edit(launch, training, name),) for name in _ACCELERATE}
    edits["checkpointing"] = (stating("gradient_checkpointing", True),)
    if settings.program == "grpo" and settings.has(_liger_key(settings)):
        edits["fused_loss"] = (f"{stating(_liger_key(settings), True)}  # needs the liger-kernel package",)
    in_code = ("peft_config=LoraConfig(r={rank})  # for the trainer",)
    lora = (stating("use_peft", True), stating("lora_r", 0).removesuffix("0") + "{rank}")
    return {**edits, "lora_rank": lora if settings.has("use_peft") else in_code}


def _launcher_edit(launch: Launch, training: Training, name: str) -> str:
    setting = training.sharding.origin.setting if training.sharding else ""
    is_sharded = known(training.sharding) not in (Sharding.NONE, None)
    if is_sharded and (setting.startswith("zero_optimization") or setting.lstrip("-") == "deepspeed"):
        return f"{_DEEPSPEED_FILE[name]}  # under zero_optimization in DeepSpeed's config file"
    if "accelerate" not in launch.launchers:
        return f"{_ACCELERATE[name]}  # with accelerate launch as the launcher"
    excluded = ", without --multi_gpu" if name == "sharding" and setting in ("--multi_gpu", "--multi-gpu") else ""
    return f"{(_FSDP if training.fsdp else _ACCELERATE)[name]}  # for accelerate launch{excluded}"

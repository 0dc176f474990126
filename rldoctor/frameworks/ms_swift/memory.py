"""How an ms-swift trainer holds and feeds its model, for the memory check. From 4.6's trainers and `swift/config`."""

import re
from dataclasses import replace

from rldoctor.plugin import Logits, Offload, Padding, Pass, Process, Sharding, Split, Training, Value, known
from rldoctor.plugin.readers import ZERO_STAGES, Launch, Settings, Zero, derived, implied, product, read_zero

from .keys import MEGATRON
from .parser import name_here

DEEPSPEED_PRESETS = ("zero0", "zero1", "zero2", "zero3", "zero2_offload", "zero3_offload")
SPLIT_KEYS = {
    "tensor": "tensor_model_parallel_size",
    "pipeline": "pipeline_model_parallel_size",
    "expert": "expert_model_parallel_size",
    "expert_tensor": "expert_tensor_parallel_size",
}
_UNMODELLED = re.compile(
    r"freeze_(llm|parameters)|trainable_parameters|use_galore|lisa_|device_map|tuner_backend|deepspeed_autotp|fp8_"
    r"|use_precision_aware_optimizer|use_megatron_fsdp"
)


def describe(process: Process, launch: Launch, settings: Settings, colocated: bool) -> Training:
    tuner = name_here(settings, "tuner_type")
    rank = _lora_rank(settings, tuner)
    is_grpo = known(settings.text("rlhf_type")) == "grpo"
    beta = settings.number("beta") or implied(launch, "--beta", 0.04)
    training = _megatron(launch, settings) if settings.program == MEGATRON else _transformers(launch, settings)
    edits = {**training.edits, "lora_rank": (f"--{tuner} lora", "--lora_rank {rank}")}
    training = replace(
        training,
        shard_gpus=product("ranks x nodes", process.gpus, process.nodes),
        dtype=settings.text("torch_dtype"),
        lora_rank=rank,
        quantized_bits=settings.integer("quant_bits"),
        # With adapters, the reference is the same weights with the adapters off.
        reference=derived(beta, bool) if is_grpo and known(rank) == 0 else None,
        critic=implied(launch, "a critic", False),
        passes=training.passes if is_grpo else (),
        prompt_tokens=settings.integer("max_length"),
        response_tokens=settings.integer("max_completion_length") if is_grpo else None,
        unmodelled=tuple(settings.origin(key) for key in settings.given if _UNMODELLED.match(key)),
        incomplete=settings.unseen,
        edits=edits,
    )
    return _beside_an_engine(training, settings) if colocated else training


def _lora_rank(settings: Settings, key: str) -> Value[int] | None:
    tuner = settings.text(key)
    if tuner is None or tuner.value == "lora":
        return settings.integer("lora_rank")
    if tuner.value == "full" and not (settings.raw("adapters") and settings.program == MEGATRON):
        return Value(0, tuner.origin)
    return Value(None, tuner.origin, tuner.why_unknown or "it trains other weights than LoRA's")


def _transformers(launch: Launch, settings: Settings) -> Training:
    sharding, offload_params, offload_optimizer = _sharded(launch, settings)
    under_deepspeed = settings.raw("deepspeed") is not None
    steps = (settings.integer(key) for key in ("gradient_accumulation_steps", "steps_per_generation"))
    update = Pass(
        sequences=settings.integer("per_device_train_batch_size"),
        accumulation=tuple(filter(None, steps)) or (implied(launch, "--gradient_accumulation_steps", 1),),
        padding=Padding.NONE if known(settings.boolean("padding_free")) else Padding.LONGEST,
        logits=Logits(0, 4 if under_deepspeed else 16),  # it takes log-probabilities with TRL's function
    )
    return Training(
        sharding=derived(sharding, Sharding),
        fsdp=settings.raw("fsdp") is not None and not under_deepspeed and known(sharding) is Sharding.ZERO3,
        offload_params=offload_params,
        offload_optimizer=offload_optimizer,
        fp32_optimizer=under_deepspeed and known(sharding) in ZERO_STAGES[1:],
        optimizer=settings.text("optim"),
        passes=(update,),
        checkpointing=settings.boolean("gradient_checkpointing"),
        sequence_parallel=settings.integer("sequence_parallel_size"),
        attention=settings.text("attn_impl"),
        fused_loss=settings.boolean("use_liger_kernel"),
        may_spread=True,
        edits={
            "checkpointing": ("--gradient_checkpointing true",),
            "sharding": ("--deepspeed zero3",),
            "offload_optimizer": ("--deepspeed zero3_offload  # in place of any other --deepspeed",),
        },
    )


def _sharded(launch: Launch, settings: Settings) -> Zero:
    if config := settings.text("deepspeed"):
        name, origin = config.value or "", config.origin
        if name not in DEEPSPEED_PRESETS:
            return read_zero(launch, config)
        offloads = Value(name == "zero3_offload", origin), Value(name.endswith("offload"), origin)
        return Value(ZERO_STAGES[int(name[4])], origin), *offloads
    off = implied(launch, "--deepspeed", False)
    if fsdp := settings.given.get("fsdp"):
        unknown: Value[str] = Value(None, fsdp.origin, "how FSDP shards is up to its own config")
        return (Value(Sharding.ZERO3, fsdp.origin), off, off) if fsdp.value == "fsdp2" else (unknown, None, None)
    if "accelerate" in launch.launchers:
        return launch.sharding, launch.offload_params, launch.offload_optimizer
    return implied(launch, "--deepspeed", Sharding.NONE), off, off


def _megatron(launch: Launch, settings: Settings) -> Training:
    sizes = {field: settings.integer(key) for field, key in SPLIT_KEYS.items()}
    unknown = next((size for size in sizes.values() if size and (size.value or 0) < 1), None)
    tensor, pipeline, expert, expert_tensor = map(known, sizes.values())
    update = Pass(
        sequences=settings.integer("micro_batch_size"),
        batch=known(settings.integer("global_batch_size")),
        padding=Padding.NONE if known(settings.boolean("padding_free")) else Padding.LONGEST,
        logits=Logits(8),
    )
    return Training(
        sharding=Value(None, unknown.origin, "it is no size")
        if unknown
        else implied(launch, "Megatron", Sharding.MEGATRON),
        split=None if unknown else Split(tensor or 1, pipeline or 1, expert or 1, expert_tensor),
        fp32_optimizer=True,
        offload_params=implied(launch, "--offload_model", False),
        offload_optimizer=settings.boolean("optimizer_cpu_offload"),
        passes=(update,),
        checkpointing=derived(settings.text("recompute_granularity"), "full".__eq__),
        sequence_parallel=settings.integer("context_parallel_size"),
        edits={
            "checkpointing": ("--recompute_granularity full", "--recompute_method uniform", "--recompute_num_layers 1"),
            "offload_optimizer": ("--optimizer_cpu_offload true", "--use_precision_aware_optimizer true"),
            "split": tuple(f"--{key} {{{field}}}" for field, key in SPLIT_KEYS.items()),
        },
    )


def _beside_an_engine(training: Training, settings: Settings) -> Training:
    """`--offload_model` and `--offload_optimizer` move things to the host only while the engine generates."""
    edits = {**training.edits, "offload_params": ("--offload_model true",)}
    if known(training.offload_params) is False:
        away = settings.boolean("offload_model")
        training = replace(training, offload_params=away, params_away=Offload.BETWEEN_USES)
    if known(training.offload_optimizer) is False:
        away = settings.boolean("offload_optimizer")
        training = replace(training, offload_optimizer=away, optimizer_away=Offload.BETWEEN_USES)
        edits |= {"optimizer_away": edits["offload_optimizer"], "offload_optimizer": ("--offload_optimizer true",)}
    return replace(training, edits=edits)

"""How slime holds and feeds its actor, for the memory check.

From `backends/megatron_utils/` and `backends/fsdp_utils/`, 0.2.2 and 0.3.1. The reference model waits in host memory,
and is swapped into the actor's weights for its pass.
"""

from dataclasses import replace

from rldoctor.plugin import Logits, Offload, Padding, Pass, Sharding, Split, Training, Value, Work, known
from rldoctor.plugin.readers import Launch, Settings, derived, implied

from .layout import Layout, is_on, uses_megatron

_SPLIT = ("tensor_model", "pipeline_model", "expert_model", "expert_tensor")
_UNMODELLED = ("fp8_param_gather", "only_train_params_name_list", "freeze_params_name_list", "megatron_config_path")
_MEGATRON_EDITS = {
    "checkpointing": ("--recompute-granularity full --recompute-method uniform --recompute-num-layers 1",),
    "optimizer_away": ("--optimizer-cpu-offload --overlap-cpu-optimizer-d2h-h2d --use-precision-aware-optimizer",),
    "split": (
        "--tensor-model-parallel-size {tensor}",
        "--pipeline-model-parallel-size {pipeline}",
        "--expert-model-parallel-size {expert}",
        "--expert-tensor-parallel-size {expert_tensor}",
    ),
}


def describe(launch: Launch, settings: Settings, layout: Layout) -> Training:
    megatron = uses_megatron(settings)
    leaves = settings.boolean("offload_train") or implied(launch, "offloading", layout.colocated)
    on_cpu = settings.boolean("optimizer_cpu_offload" if megatron else "fsdp_cpu_offload")
    stays_away = on_cpu is not None and on_cpu.value is not False
    prompt = settings.integer("rollout_max_prompt_len") or implied(launch, "the prompt", 0)
    training = Training(
        shard_gpus=layout.actor,
        optimizer=derived(settings.text("optimizer"), lambda name: name.replace("adam", "adamw"))
        or implied(launch, "the optimiser", "adamw"),
        offload_params=on_cpu if stays_away and not megatron else leaves,
        offload_optimizer=on_cpu if stays_away else leaves,
        params_away=Offload.ALWAYS if stays_away and not megatron else Offload.BETWEEN_USES,
        optimizer_away=Offload.ALWAYS if stays_away else Offload.BETWEEN_USES,
        lora_rank=settings.integer("lora_rank") or implied(launch, "LoRA", 0),
        reference=implied(launch, "a reference model", False),
        passes=_passes(settings),
        prompt_tokens=prompt,
        response_tokens=settings.integer("rollout_max_response_len"),
        sequence_parallel=settings.integer("context_parallel_size"),
        on_all_gpus=layout.colocated,
        unmodelled=tuple(value.origin for key in _UNMODELLED if (value := settings.given.get(key))),
        incomplete=settings.unseen or settings.own_rules,
    )
    return _under_megatron(launch, settings, training) if megatron else _under_fsdp(launch, settings, training)


def _under_megatron(launch: Launch, settings: Settings, training: Training) -> Training:
    sizes = [settings.integer(f"{name}_parallel_size") for name in _SPLIT]
    unknown = next((size for size in sizes if size and (size.value or 0) < 1), None)
    tensor, pipeline, expert, expert_tensor = map(known, sizes)
    recomputed = derived(settings.text("recompute_granularity"), lambda granularity: granularity == "full")
    return replace(
        training,
        sharding=implied(launch, "the sharding", Sharding.MEGATRON),
        shard_gpus=Value(None, unknown.origin, unknown.why_unknown) if unknown else training.shard_gpus,
        split=None if unknown else Split(tensor or 1, pipeline or 1, expert or 1, expert_tensor),
        dtype=implied(launch, "the weights' type", "bfloat16"),
        fp32_optimizer=True,
        checkpointing=recomputed or implied(launch, "--recompute-granularity", False),
        edits=_MEGATRON_EDITS,
    )


def _under_fsdp(launch: Launch, settings: Settings, training: Training) -> Training:
    return replace(
        training,
        sharding=implied(launch, "the sharding", Sharding.ZERO3),
        fsdp=True,
        checkpointing=settings.boolean("gradient_checkpointing") or implied(launch, "--gradient-checkpointing", False),
        edits={"checkpointing": ("--gradient-checkpointing",)},
    )


def _passes(settings: Settings) -> tuple[Pass, ...]:
    prompts, samples = (known(settings.integer(key)) for key in ("rollout_batch_size", "n_samples_per_prompt"))
    score = Pass(Work.SCORE, batch=prompts and samples and prompts * samples, padding=Padding.NONE, logits=Logits(6))
    logits = Logits(12 if known(settings.number("entropy_coef")) else 8)
    update = Pass(batch=known(settings.integer("global_batch_size")), padding=Padding.NONE, logits=logits)
    if is_on(settings, "use_dynamic_batch_size"):
        budget = settings.integer("max_tokens_per_gpu")
        scoring = settings.integer("log_probs_max_tokens_per_gpu") or budget
        return replace(score, token_budget=scoring), replace(update, token_budget=budget)
    size = settings.integer("micro_batch_size")
    return replace(score, sequences=size), replace(update, sequences=size)

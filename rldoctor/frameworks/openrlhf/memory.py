"""How OpenRLHF holds and feeds its actor, for the memory check.

From `models/actor.py`, `models/utils.py` and `utils/deepspeed/`, 0.6 to 0.11.
"""

from dataclasses import replace

from rldoctor.plugin import Logits, Offload, Padding, Pass, Sharding, Training, Value, Work, known
from rldoctor.plugin.readers import Launch, Settings, derived, implied

_STAGES = {0: Sharding.NONE, 1: Sharding.ZERO1, 2: Sharding.ZERO2}
_CHECKPOINTING = "actor.gradient_checkpointing_enable"


def describe(launch: Launch, settings: Settings, gpus: Value[int] | None, with_actor: tuple[str, ...]) -> Training:
    """Describe the training, for the estimate of its memory.

    `with_actor` names the roles that share the actor's GPUs.
    """
    sleep, adam_offload = settings.boolean("ds.enable_sleep"), settings.boolean("ds.adam_offload")
    # Sleep moves the optimiser's state away between updates, unless it lives on the CPU anyway.
    sleeps = sleep is not None and sleep.value is not False and known(adam_offload) is False
    split = settings.integer("ds.tensor_parallel_size")
    if split and split.value != 1:
        gpus = Value(None, split.origin, "DeepSpeed's tensor parallelism splits the weights too")
    reference_stays = "ref" in with_actor and not _is_on(settings, "ref.offload")
    whole = settings.integer("data.max_len")
    return Training(
        sharding=derived(settings.integer("ds.zero_stage"), lambda stage: _STAGES.get(stage, Sharding.ZERO3)),
        shard_gpus=gpus,
        dtype=implied(launch, "the weights' type", "bfloat16"),
        optimizer=implied(launch, "the optimiser", "adamw") if "actor.optim" not in settings.given else None,
        offload_params=implied(launch, "parameter offload", False),
        offload_optimizer=sleep if sleeps else adam_offload,
        optimizer_away=Offload.BETWEEN_USES if sleeps else Offload.ALWAYS,
        lora_rank=settings.integer("ds.lora.rank"),
        quantized_bits=derived(on, lambda _: 4) if known(on := settings.boolean("ds.load_in_4bit")) else None,
        reference=implied(launch, "a reference model", reference_stays),
        critic=implied(launch, "a critic", "critic" in with_actor and not sleeps),
        critic_model=settings.text("critic.model_name_or_path") or settings.text("reward.model_name_or_path"),
        fp32_optimizer=True,
        passes=_passes(settings),
        prompt_tokens=derived(whole, lambda _: 0) or settings.integer("prompt_max_len"),
        response_tokens=whole or settings.integer("generate_max_len"),
        checkpointing=settings.boolean(_CHECKPOINTING),
        sequence_parallel=settings.integer("ds.ring_attn_size") if _is_packed(settings) else None,
        on_all_gpus=False,
        incomplete=settings.unseen,
        edits=_edits(settings),
    )


def _is_on(settings: Settings, key: str) -> bool:
    return bool(known(settings.boolean(key)))


def _is_packed(settings: Settings) -> bool:
    return _is_on(settings, "ds.packing_samples") or _is_on(settings, "train.dynamic_batch_enable")


def _passes(settings: Settings) -> tuple[Pass, ...]:
    # It keeps a float32 copy of the logits. Going back, their gradient is made in float32 and then in 16 bits.
    has_entropy = settings.number("actor.entropy_coef") is not None
    padding = Padding.NONE if _is_packed(settings) else Padding.LONGEST
    prompts, samples = (known(settings.integer(f"rollout.{key}")) for key in ("batch_size", "n_samples_per_prompt"))
    score = Pass(Work.SCORE, batch=prompts and samples and prompts * samples, padding=padding, logits=Logits(6))
    update = Pass(
        batch=known(settings.integer("train.batch_size")), padding=padding, logits=Logits(12 if has_entropy else 10)
    )
    if _is_on(settings, "train.dynamic_batch_enable"):
        budget = settings.integer("train.max_tokens_per_gpu")
        scoring = settings.integer("rollout.max_tokens_per_gpu") or budget
        return replace(score, token_budget=scoring), replace(update, token_budget=budget)
    return (
        replace(score, sequences=settings.integer("rollout.micro_batch_size")),
        replace(update, sequences=settings.integer("train.micro_batch_size")),
    )


def _edits(settings: Settings) -> dict[str, tuple[str, ...]]:
    spell = settings.spell
    return {
        "checkpointing": (spell(_CHECKPOINTING),),
        "sharding": (f"{spell('ds.zero_stage')} 3",),
        "optimizer_away": (spell("ds.adam_offload"),),
        "lora_rank": (f"{spell('ds.lora.rank')} {{rank}}",),
    }

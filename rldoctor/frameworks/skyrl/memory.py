"""How SkyRL holds and feeds its policy, for the memory check.

From `workers/model_wrapper.py`, `workers/worker_dispatch.py` and `distributed/fsdp_strategy.py`, 0.4.0.
"""

from dataclasses import replace

from rldoctor.plugin import Logits, Offload, Padding, Pass, Sharding, Split, Training, Work, known
from rldoctor.plugin.readers import Launch, Settings, implied

from .layout import gpus_of, is_on
from .names import COLOCATED, PACKING, POLICY, SAMPLES, STRATEGY

_MEGATRON = f"{POLICY}.megatron_config"
_CPU_OFFLOAD, _CHECKPOINTING = f"{POLICY}.fsdp_config.cpu_offload", "trainer.gradient_checkpointing"
_OPTIMIZER_OFFLOAD = f"{_MEGATRON}.optimizer_config_kwargs.optimizer_cpu_offload"
_SPLIT = {
    "tensor": f"{_MEGATRON}.tensor_model_parallel_size",
    "pipeline": f"{_MEGATRON}.pipeline_model_parallel_size",
    "expert": f"{_MEGATRON}.expert_model_parallel_size",
    "expert_tensor": f"{_MEGATRON}.expert_tensor_parallel_size",
}
_UNMODELLED = (f"{POLICY}.model_config_kwargs", f"{_MEGATRON}.transformer_config_kwargs.num_layers")


def describe(launch: Launch, settings: Settings) -> Training:
    away = settings.boolean(COLOCATED)
    shared = Training(
        shard_gpus=gpus_of(settings, "policy"),
        optimizer=implied(launch, "the optimiser", "adamw"),
        # Under `colocate_all` each model leaves the GPUs while another, or the engine, works.
        offload_params=away,
        offload_optimizer=away if known(away) else settings.boolean(f"{POLICY}.optimizer_config.offload_after_step"),
        params_away=Offload.BETWEEN_USES,
        optimizer_away=Offload.BETWEEN_USES,
        lora_rank=settings.integer(f"{POLICY}.model.lora.rank"),
        passes=_passes(settings),
        prompt_tokens=settings.integer("trainer.max_prompt_length"),
        response_tokens=settings.integer("generator.sampling_params.max_generate_length"),
        checkpointing=settings.boolean(_CHECKPOINTING),
        on_all_gpus=bool(known(away)),
        unmodelled=tuple(one.origin for key, one in settings.given.items() if one and key.startswith(_UNMODELLED)),
        incomplete=settings.unseen or settings.own_rules,
        edits={"checkpointing": (f"{_CHECKPOINTING}=true",), "lora_rank": (f"{POLICY}.model.lora.rank={{rank}}",)},
    )
    strategy = known(settings.text(STRATEGY))
    if strategy == "megatron":
        return _with_megatron(launch, settings, shared)
    return _with_fsdp(launch, settings, shared) if strategy in ("fsdp", "fsdp2") else shared


def _with_fsdp(launch: Launch, settings: Settings, shared: Training) -> Training:
    group, always = settings.integer(f"{POLICY}.fsdp_config.fsdp_size"), settings.boolean(_CPU_OFFLOAD)
    if always and always.value is not False:
        shared = replace(shared, offload_params=always, params_away=Offload.ALWAYS)
        shared = replace(shared, offload_optimizer=always, optimizer_away=Offload.ALWAYS)
    return replace(
        shared,
        sharding=implied(launch, "FSDP", Sharding.ZERO3),
        shard_gpus=group if 0 < (known(group) or 0) < (known(shared.shard_gpus) or 0) else shared.shard_gpus,
        fsdp=True,
        dtype=implied(launch, "the weights' type", "float32"),
        sequence_parallel=settings.integer(f"{POLICY}.sequence_parallel_size"),
        edits={**shared.edits, "optimizer_away": (f"{_CPU_OFFLOAD}=true",)},
    )


def _with_megatron(launch: Launch, settings: Settings, shared: Training) -> Training:
    sizes = {name: value for name, key in _SPLIT.items() if (value := settings.integer(key))}
    if not all(value.value and value.value > 0 for value in sizes.values()):
        return replace(shared, incomplete="Megatron's parallel sizes are not known")
    if (always := settings.boolean(_OPTIMIZER_OFFLOAD)) and always.value is not False:
        shared = replace(shared, offload_optimizer=always, optimizer_away=Offload.ALWAYS)
    return replace(
        shared,
        sharding=implied(launch, "Megatron", Sharding.MEGATRON),
        split=Split(**{name: value.value or 1 for name, value in sizes.items()}),
        dtype=implied(launch, "the weights' type", "bfloat16"),
        fp32_optimizer=True,
        sequence_parallel=settings.integer(f"{_MEGATRON}.context_parallel_size"),
        fused_loss=settings.boolean("trainer.fused_lm_head_logprob"),
        edits={**shared.edits, "split": tuple(f"{key}={{{name}}}" for name, key in _SPLIT.items())},
    )


def _passes(settings: Settings) -> tuple[Pass, ...]:
    def sequences(key: str) -> int | None:
        prompts, samples = known(settings.integer(key)), known(settings.integer(SAMPLES))
        return prompts and samples and prompts * samples

    padding = Padding.NONE if is_on(settings, PACKING) else Padding.LONGEST
    # The logits stay in 16 bits, and are made into log-probabilities and entropy in chunks.
    score = Pass(Work.SCORE, batch=sequences("trainer.train_batch_size"), padding=padding, logits=Logits(2))
    update = Pass(batch=sequences("trainer.policy_mini_batch_size"), padding=padding, logits=Logits(4))
    budget = settings.integer("trainer.max_tokens_per_microbatch")
    if budget and (budget.value is None or budget.value > 0):
        return replace(score, token_budget=budget), replace(update, token_budget=budget)
    return (
        replace(score, sequences=settings.integer("trainer.micro_forward_batch_size_per_gpu")),
        replace(update, sequences=settings.integer("trainer.micro_train_batch_size_per_gpu")),
    )

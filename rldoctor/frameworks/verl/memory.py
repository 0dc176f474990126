"""How verl holds and feeds its models, for the memory check.

From `workers/fsdp_workers.py`, `workers/megatron_workers.py` and `workers/actor/` up to 0.7, and from
`workers/engine/` and `workers/engine_workers.py`, which replace them in 0.8.
"""

import math
import re
from dataclasses import replace

from rldoctor.plugin import Logits, Offload, Origin, Padding, Pass, Sharding, Split, Training, Value, Work, known
from rldoctor.plugin.readers import Launch, Settings, derived, implied

_ACTOR, _ROLLOUT, _REF, _MODEL = (f"actor_rollout_ref.{part}" for part in ("actor", "rollout", "ref", "model"))
_MEGATRON = f"{_ACTOR}.megatron"
_FSDP = f"{_ACTOR}.fsdp_config"
_CPU_OPTIMIZER = f"{_ACTOR}.optim.override_optimizer_config"
_LEANER_OPTIMIZER = (_CPU_OPTIMIZER, f"{_ACTOR}.optim.use_precision_aware_optimizer")
_CRITIC_ENGINES = ("critic.model.fsdp_config", "critic.fsdp", "critic.megatron")
_SPLIT = {
    "tensor": "tensor_model_parallel_size",
    "pipeline": "pipeline_model_parallel_size",
    "expert": "expert_model_parallel_size",
    "expert_tensor": "expert_tensor_parallel_size",
}
_HARMLESS = re.compile(r"attn_implementation|attention_backend|dropout|_token_id|_parser|swap_space|\.disable_|_log_")
_RESHAPES_MEGATRON = re.compile(r"num_layers_in_|_parallel_layout|fp8|override_ddp_config|fsdp|offloading")


def unmodelled(settings: Settings, *prefixes: str) -> tuple[Origin, ...]:
    """The settings given under these keys, but for those that are known to leave memory as it is."""
    given = ((key, value) for key, value in settings.given.items() if value and key.startswith(prefixes))
    changed = ((key, value) for key, value in given if str(value.value) != str(settings.defaults.get(key, "")))
    return tuple(value.origin for key, value in changed if not _HARMLESS.search(key))


def describe(launch: Launch, settings: Settings, gpus: Value[int] | None, critic: Value[bool] | None) -> Training:
    strategy = settings.text(f"{_ACTOR}.strategy")
    if strategy is None or strategy.value not in ("fsdp", "fsdp2", "megatron"):
        return Training(incomplete=settings.unseen or "its training backend is neither FSDP nor Megatron")
    if _is_on(settings, "trainer.val_only"):
        return Training(incomplete="it only validates, and never trains")
    ranks = (settings.integer(f"{_MODEL}.lora.rank"), settings.integer(f"{_MODEL}.lora_rank"))
    engine = settings.text(f"{_ROLLOUT}.name")
    critic_leaves = any(_is_on(settings, key) for key in settings.given if re.match(r"critic\..*offload", key))
    training = Training(
        shard_gpus=gpus,
        optimizer=settings.text(f"{_ACTOR}.optim.optimizer") or implied(launch, "the optimiser", "adamw"),
        lora_rank=next((rank for rank in ranks if rank and rank.value != 0), ranks[1] or implied(launch, "LoRA", 0)),
        critic=None if critic_leaves else critic,
        critic_model=settings.text("critic.model.path"),
        params_away=Offload.BETWEEN_USES,
        optimizer_away=Offload.BETWEEN_USES,
        prompt_tokens=settings.integer("data.max_prompt_length"),
        response_tokens=settings.integer(f"{_ROLLOUT}.response_length"),
        fused_loss=settings.boolean(f"{_MODEL}.use_fused_kernels"),
        sync_wakes_cache=_wakes_whole(settings),
        unmodelled=unmodelled(settings, f"{_MODEL}.override_config"),
        incomplete=settings.unseen or (engine.evidence().text if engine and engine.value is None else ""),
    )
    backend = _with_megatron if strategy.value == "megatron" else _with_fsdp
    training = backend(training, launch, settings, strategy)
    return replace(
        training,
        passes=_passes(settings, training, bool(known(critic))),
        edits=_edits(settings, training, bool(known(critic))),
    )


def _is_on(settings: Settings, key: str) -> bool:
    return bool(known(settings.boolean(key)))


def _wakes_whole(settings: Settings) -> bool:
    """Whether the engine takes back its weights and its cache at once.

    From `workers/sharding_manager/`: vLLM wakes in two stages from 0.4, and SGLang from 0.6 or on request.
    """
    if known(settings.text(f"{_ROLLOUT}.name")) == "sglang":
        return settings.release.before("0.6") and not _is_on(settings, f"{_ROLLOUT}.multi_stage_wake_up")
    return settings.release.before("0.4")


def _uses_engines(settings: Settings) -> bool:
    return settings.release.since("0.8") or known(settings.text("trainer.use_legacy_worker_impl")) == "disable"


def _needs_reference(settings: Settings) -> bool:
    keys = ("algorithm.use_kl_in_reward", f"{_ACTOR}.use_kl_loss")
    return not settings.has(keys[0]) or any(_is_on(settings, key) for key in keys)


def _with_fsdp(training: Training, launch: Launch, settings: Settings, strategy: Value[str]) -> Training:
    group = settings.integer(f"{_FSDP}.fsdp_size")
    dtype = derived(settings.text(f"{_FSDP}.model_dtype"), lambda name: {"fp32": "float32"}.get(name, name))
    is_packed = known(settings.boolean(f"{_MODEL}.use_remove_padding")) is not False
    # 0.9.0 puts off reducing the gradients until a step's last micro batch; 0.9.1 makes that a choice.
    choice = f"{_FSDP}.use_no_sync_for_gradient_accumulation"
    reduces_late = _is_on(settings, choice) if settings.has(choice) else settings.release.since("0.9")
    in_layers = _is_on(settings, f"{_ROLLOUT}.layered_summon")
    training = replace(
        training,
        sharding=derived(strategy, lambda _: Sharding.ZERO3),
        fsdp=True,
        shard_gpus=group if 0 < (known(group) or 0) < (known(training.shard_gpus) or 0) else training.shard_gpus,
        dtype=dtype or implied(launch, f"+{_FSDP}.model_dtype", "float32"),
        offload_params=settings.boolean(f"{_FSDP}.param_offload"),
        offload_optimizer=settings.boolean(f"{_FSDP}.optimizer_offload"),
        reference=implied(launch, "a reference model", False),  # it is always built with CPU offload
        unsharded_gradient_bytes=(4 if strategy.value == "fsdp2" else 2) if reduces_late else 0,
        checkpointing=settings.boolean(f"{_MODEL}.enable_gradient_checkpointing"),
        offload_activations=settings.boolean(f"{_MODEL}.enable_activation_offload"),
        sequence_parallel=settings.integer(f"{_ACTOR}.ulysses_sequence_parallel_size") if is_packed else None,
        attention=settings.text(f"{_MODEL}.override_config.attn_implementation"),
        # FSDP 1's state dict is a clone. From 0.6 offloaded weights leave again before the engine wakes.
        sync_copies=1 if strategy.value == "fsdp2" or _leaves_before_sync(settings) else 2,
        # `collect_lora_params` summons all of an FSDP 1 model to find its adapters.
        sync_gathers_model=strategy.value == "fsdp" and bool(known(training.lora_rank)) and not in_layers,
    )
    policy = settings.boolean(f"{_FSDP}.offload_policy")
    if strategy.value != "fsdp2" or policy is None or policy.value is False:
        return training
    always = Offload.ALWAYS
    return replace(training, offload_params=policy, offload_optimizer=policy, params_away=always, optimizer_away=always)


def _leaves_before_sync(settings: Settings) -> bool:
    return settings.release.since("0.6") and _is_on(settings, f"{_FSDP}.param_offload")


def _with_megatron(training: Training, launch: Launch, settings: Settings, strategy: Value[str]) -> Training:
    sizes = [settings.integer(f"{_MEGATRON}.{key}") for key in _SPLIT.values()]
    tensor, pipeline, expert, expert_tensor = map(known, sizes)
    is_known = all(size is None or 0 < (size.value or 0) < 2**31 for size in sizes)
    recompute = settings.text(f"{_MEGATRON}.override_transformer_config.recompute_granularity")
    # The model's own switch reaches Megatron only before 0.5.
    old_switch = settings.boolean(f"{_MODEL}.enable_gradient_checkpointing") if settings.release.before("0.5") else None
    on_cpu = settings.boolean(f"{_CPU_OPTIMIZER}.optimizer_cpu_offload")
    on_cpu = None if known(on_cpu) is False else on_cpu
    reference_stays = _needs_reference(settings) and not _is_on(settings, f"{_REF}.megatron.param_offload")
    reshaping = (origin for origin in unmodelled(settings, _MEGATRON) if _RESHAPES_MEGATRON.search(origin.setting))
    return replace(
        training,
        sharding=derived(strategy, lambda _: Sharding.MEGATRON),
        split=Split(tensor or 1, pipeline or 1, expert or 1, expert_tensor) if is_known else None,
        dtype=implied(launch, "the weights' type", "bfloat16"),
        fp32_optimizer=True,
        offload_params=settings.boolean(f"{_MEGATRON}.param_offload"),
        offload_optimizer=on_cpu or settings.boolean(f"{_MEGATRON}.optimizer_offload"),
        optimizer_away=Offload.ALWAYS if on_cpu else Offload.BETWEEN_USES,
        reference=implied(launch, "a reference model", reference_stays),
        checkpointing=derived(recompute, "full".__eq__) or old_switch or implied(launch, "recomputation", False),
        sequence_parallel=settings.integer(f"{_MEGATRON}.context_parallel_size"),
        unmodelled=(*training.unmodelled, *reshaping, *(() if on_cpu else unmodelled(settings, *_LEANER_OPTIMIZER))),
    )


def _passes(settings: Settings, training: Training, has_critic: bool) -> tuple[Pass, ...]:
    samples = settings.integer(f"{_ROLLOUT}.n")

    def sized(work: Work, prefix: str, dynamic: str, batch: str) -> Pass:
        is_dynamic = settings.boolean(dynamic)
        prompts, copies = known(settings.integer(batch)), known(samples)
        one = Pass(
            work,
            batch=math.prod((prompts, copies)) if prompts and copies else None,
            padding=_padding(settings, training, "critic.model" if work is Work.CRITIC_UPDATE else _MODEL),
            logits=_logits(settings, training, work),
        )
        if is_dynamic and is_dynamic.value is None:
            return replace(one, token_budget=derived(is_dynamic, int))
        if known(is_dynamic):
            return replace(one, token_budget=settings.integer(f"{prefix}_max_token_len_per_gpu"))
        whole = settings.integer(f"{prefix}_micro_batch_size")
        return replace(
            one, sequences=whole or settings.integer(f"{prefix}_micro_batch_size_per_gpu"), across_gpus=bool(whole)
        )

    def scoring(work: Work, role: str) -> Pass:
        return sized(work, f"{role}.log_prob", f"{role}.log_prob_use_dynamic_bsz", "data.train_batch_size")

    def updating(work: Work, role: str) -> Pass:
        return sized(work, f"{role}.ppo", f"{role}.use_dynamic_bsz", f"{role}.ppo_mini_batch_size")

    return (
        *([] if _is_on(settings, "algorithm.rollout_correction.bypass_mode") else [scoring(Work.SCORE, _ROLLOUT)]),
        *([scoring(Work.REFERENCE_SCORE, _REF)] if _needs_reference(settings) else []),
        *([updating(Work.CRITIC_UPDATE, "critic")] if has_critic else []),
        updating(Work.UPDATE, _ACTOR),
    )


def _padding(settings: Settings, training: Training, model: str) -> Padding:
    if not training.fsdp or known(settings.boolean(f"{model}.use_remove_padding")) is not False:
        return Padding.NONE
    # A trainer of the user's own may trim its batches.
    return Padding.LONGEST if _uses_engines(settings) or settings.own_rules else Padding.FULL


def _logits(settings: Settings, training: Training, work: Work) -> Logits:
    if work is Work.CRITIC_UPDATE:
        return Logits(0)
    trains = work is Work.UPDATE
    wanted = known(settings.number(f"{_ACTOR}.entropy_coeff")) or _is_on(settings, f"{_ACTOR}.calculate_entropy")
    entropy = bool(settings.release.before("0.4") or work is Work.SCORE or (trains and wanted))
    if not training.fsdp:
        # Float32 logits, made from 16-bit ones. Entropy adds a clone and a softmax; the division, a second gradient.
        return Logits(12 if entropy else 8 if trains else 6)
    if _padding(settings, training, _MODEL) is Padding.NONE:
        return _packed_logits(settings, trains, entropy)
    # Here entropy is never compiled, and autocast runs it in float32.
    extra = (24 if trains else 12) if entropy else 0
    if _uses_engines(settings):
        return Logits(6 + extra if trains or not entropy else 4 + extra)
    if trains and not entropy:
        return Logits(4)  # the gradient of the slice, and that of the division
    return Logits(2, extra or 2)


def _packed_logits(settings: Settings, trains: bool, entropy: bool) -> Logits:
    """What the logits of packed sequences take.

    flash-attn's cross entropy and the compiled entropy add nothing of the logits' size going forward.
    """
    is_compiled = known(settings.boolean(f"{_ACTOR}.use_torch_compile")) is not False
    in_chunks = _is_on(settings, f"{_ACTOR}.entropy_from_logits_with_chunking")
    if entropy and not is_compiled and (trains or not in_chunks):
        return Logits(26 if trains else 14)
    if settings.release.since("0.9"):  # it divides by the temperature into a new tensor
        return Logits(6 if trains and entropy else 4)
    # It divides a view in place, and autograd undoes that with three more copies of the gradient.
    return Logits(8 if trains else 2)


def _edits(settings: Settings, training: Training, has_critic: bool) -> dict[str, tuple[str, ...]]:
    def for_each_model(actor: str, critics: tuple[str, ...], key: str, new: object) -> tuple[str, ...]:
        places = (actor, *(critics if has_critic else ()))
        return tuple(f"{place}.{key}={new}" for place in places if settings.has(f"{place}.{key}"))

    engine = _FSDP if training.fsdp else _MEGATRON
    edits = {
        "offload_params": for_each_model(engine, _CRITIC_ENGINES, "param_offload", True),
        "offload_optimizer": for_each_model(engine, _CRITIC_ENGINES, "optimizer_offload", True),
        "fused_loss": for_each_model(_MODEL, (), "use_fused_kernels", True),
    }
    checkpointing = for_each_model(_MODEL, ("critic.model",), "enable_gradient_checkpointing", True)
    if training.fsdp:
        lora = for_each_model(_MODEL, ("critic.model",), "lora_rank", "{rank}")
        is_fsdp2 = known(settings.text(f"{_ACTOR}.strategy")) == "fsdp2"
        policy = for_each_model(_FSDP, (), "offload_policy", True) if is_fsdp2 else ()
        edits["sync_gathers_model"] = (f"{_ROLLOUT}.layered_summon=True", f"{_ROLLOUT}.load_format=safetensors")
        lora += edits["sync_gathers_model"] if lora and not is_fsdp2 else ()
        return {**edits, "checkpointing": checkpointing, "lora_rank": lora, "optimizer_away": policy}
    if settings.release.before("0.5"):
        return {**edits, "checkpointing": checkpointing}
    recompute = ("granularity=full", "method=uniform", "num_layers=1")
    on_cpu = ("optimizer_cpu_offload=True", "optimizer_offload_fraction=1", "use_precision_aware_optimizer=True")
    return {
        **edits,
        "checkpointing": tuple(f"++{_MEGATRON}.override_transformer_config.recompute_{one}" for one in recompute),
        "split": tuple(
            f"{_MEGATRON}.{key}={{{name}}}" for name, key in _SPLIT.items() if settings.has(f"{_MEGATRON}.{key}")
        ),
        "optimizer_away": tuple(f"++{_CPU_OPTIMIZER}.{one}" for one in on_cpu if settings.release.since("0.6")),
    }

"""How verl divides its GPUs, and what it demands of its rollouts."""

import math

from rldoctor.plugin import known
from rldoctor.plugin.rules import (
    Faults,
    Inapplicable,
    Rule,
    Subject,
    context_evidence,
    may_exceed_context,
    one_of,
    other_tp,
    tensor_parallel_problem,
)

from .. import behaviours
from ..reader import ACTOR, MODEL, REF, ROLLOUT, has_critic

SEQUENCE_PARALLEL = "ulysses_sequence_parallel_size"
_FSDP = ("fsdp", "fsdp2")


def trainer_gpus(verl: Subject) -> int:
    return verl.size(verl.process.gpus) * verl.size(verl.process.nodes)


def trained_roles(verl: Subject) -> list[str]:
    critic = has_critic(verl.settings)
    if critic and critic.value is None:
        verl.need(critic)
    return [ACTOR, "critic"] if known(critic) else [ACTOR]


def uses_fsdp(verl: Subject, role: str) -> bool:
    return verl.text(f"{role}.strategy") in _FSDP


def _megatron_keys(role: str) -> list[str]:
    return [f"{role}.megatron.{kind}_parallel_size" for kind in ("tensor_model", "pipeline_model", "context")]


def megatron_group(verl: Subject, role: str) -> int:
    """The GPUs that hold one copy of the model."""
    return math.prod(verl.size(key, 1) for key in _megatron_keys(role))


def total_length(verl: Subject) -> int:
    return verl.size(f"{ROLLOUT}.prompt_length") + verl.size(f"{ROLLOUT}.response_length")


def rollout_layout(verl: Subject) -> Faults:
    """The rollout's TP x DP x PP divides the GPUs."""
    tp_key = f"{ROLLOUT}.tensor_model_parallel_size"
    if verl.settings.program == "separate":
        gpus = verl.size("rollout.n_gpus_per_node") * verl.size("rollout.nnodes")
    else:
        gpus = trainer_gpus(verl)
    engine = verl.process.engine
    tp = verl.size(engine.tp if engine else tp_key)
    others = verl.size(f"{ROLLOUT}.data_parallel_size", 1) * verl.size(f"{ROLLOUT}.pipeline_model_parallel_size", 1)
    if gpus % (tp * others):
        size = f"TP {tp}" if others == 1 else f"{tp * others} GPUs (TP x DP x PP)"
        edits = other_tp(verl, verl.settings.integer(tp_key), lambda number: gpus % (number * others) == 0)
        fix = one_of(*edits, otherwise=one_of(verl.edit(f"{ROLLOUT}.data_parallel_size", 1)))
        message = f"verl divides all {gpus} GPUs into rollout engines of {size}, which does not come out even."
        yield verl.fault(message, fix, about=engine.tp if engine else tp_key)


def expert_layout(verl: Subject) -> Faults:
    """The rollout's expert-parallel size is its TP x DP."""
    key = f"{ROLLOUT}.expert_parallel_size"
    if verl.process.engine and (experts := verl.size(key)) > 1:
        group = verl.size(f"{ROLLOUT}.tensor_model_parallel_size") * verl.size(f"{ROLLOUT}.data_parallel_size")
        if experts != group:
            message = (
                f"verl needs the rollout's expert-parallel size to equal TP x DP, which is {group}, not {experts}."
            )
            yield verl.fault(message, one_of(verl.edit(key, group)), about=key)


def training_layout(verl: Subject) -> Faults:
    """Megatron's TP x PP x CP, or the sequence-parallel size, divides the GPUs."""
    for role in trained_roles(verl):
        if verl.text(f"{role}.strategy") == "megatron":
            keys, group, how = _megatron_keys(role), megatron_group(verl, role), "Megatron's TP x PP x CP"
        elif uses_fsdp(verl, role):
            keys = [f"{role}.{SEQUENCE_PARALLEL}"]
            group, how = verl.size(keys[0], 1), "sequence parallelism"
        else:
            continue
        if group > 1 and (gpus := trainer_gpus(verl)) % group:
            edits = [edit for key in keys for edit in _sizes_that_divide(verl, key, group, gpus)]
            message = f"The {role.rpartition('.')[2]}'s {gpus} GPUs can't be split into groups of {group} for {how}."
            yield verl.fault(message, one_of(*edits, otherwise=f"Make {how} divide {gpus}."))


def _sizes_that_divide(verl: Subject, key: str, group: int, gpus: int) -> list[str]:
    rest = group // verl.size(key, 1)
    return verl.nearest(key, lambda number: gpus % (number * rest) == 0)


def sequence_parallel_padding(verl: Subject) -> Faults:
    """Sequence parallelism has `use_remove_padding`."""
    checked = _FSDP if verl.release.since("0.5") else ("fsdp",)
    pairs = [(ACTOR, ACTOR, MODEL), *([(REF, ACTOR, MODEL)] if verl.release.before("0.6") else [])]
    if verl.release.before("0.8") and "critic" in trained_roles(verl):
        pairs.append(("critic", "critic", "critic.model"))
    for role, trained, model in pairs:
        key = f"{model}.use_remove_padding"
        splits = verl.text(f"{trained}.strategy") in checked and verl.size(f"{role}.{SEQUENCE_PARALLEL}", 1) > 1
        if splits and not verl.on(key):
            message = "verl refuses sequence parallelism unless padding is removed."
            yield verl.fault(message, one_of(verl.edit(key, True)), about=key)


def training_heads(verl: Subject) -> Faults:
    """Megatron's TP, or the sequence-parallel size, splits the heads."""
    if verl.text(f"{ACTOR}.strategy") == "megatron":
        key, how = _megatron_keys(ACTOR)[0], "Megatron's TP"
    elif uses_fsdp(verl, ACTOR):
        key, how = f"{ACTOR}.{SEQUENCE_PARALLEL}", "Sequence parallelism"
    else:
        raise Inapplicable
    if (size := verl.size(key)) > 1:
        model = verl.model()
        problem = tensor_parallel_problem(model, size)
        if problem and (not uses_fsdp(verl, ACTOR) or verl.does(behaviours.HEADS_DIVIDE)):
            edits = verl.nearest(
                key, lambda number: not (trainer_gpus(verl) % number or tensor_parallel_problem(model, number))
            )
            message = f"{how} of {size} splits the heads of {model.name}, and {problem}."
            yield verl.fault(message, one_of(*edits), about=key)


def rollout_mode(verl: Subject) -> Faults:
    """`rollout.mode` is not `sync`, from 0.7."""
    key = f"{ROLLOUT}.mode"
    if verl.text(key) == "sync" and verl.does(behaviours.REFUSES_SYNC_MODE):
        yield verl.fault("verl 0.7 removed the rollout mode sync, and refuses it.", one_of(verl.edit(key, "async")))


def graphs_with_freed_cache(verl: Subject) -> Faults:
    """Before 0.5, `enforce_eager=False` comes with `free_cache_engine=False`."""
    eager, frees = f"{ROLLOUT}.enforce_eager", f"{ROLLOUT}.free_cache_engine"
    if not (verl.process.engine and _runs_inside_workers(verl)):
        raise Inapplicable
    if verl.settings.has(eager) and not verl.on(eager) and verl.on(frees):
        message = f"{verl.release} refuses CUDA graphs while it frees the engine's cache between steps."
        yield verl.fault(message, one_of(verl.edit(frees, False), verl.edit(eager, True)), about=eager)


def model_path_ending(verl: Subject) -> Faults:
    """The model's path does not end in a slash."""
    path = known(verl.process.model) or ""
    if path.endswith("/"):
        fix = one_of(verl.edit(f"{MODEL}.path", path.rstrip("/")))
        yield verl.fault("verl refuses a model path that ends in a slash.", fix, about=verl.process.model)


def _runs_inside_workers(verl: Subject) -> bool:
    may_be_sync = verl.release.before("0.7") or bool(verl.release.source)
    return may_be_sync and verl.text(f"{ROLLOUT}.mode") != "async"


def chunked_prefill(verl: Subject) -> Faults:
    """With chunked prefill in sync mode, `max_num_batched_tokens` holds one sequence."""
    engine, key = verl.process.engine, f"{ROLLOUT}.max_num_batched_tokens"
    if not (engine and engine.kind == "vllm" and _runs_inside_workers(verl)):
        raise Inapplicable
    if verl.on(f"{ROLLOUT}.enable_chunked_prefill"):
        length = (
            verl.size(f"{ROLLOUT}.max_model_len") if verl.is_set(f"{ROLLOUT}.max_model_len") else total_length(verl)
        )
        if (tokens := verl.size(key)) < length:
            message = f"With chunked prefill, verl refuses a batch of {tokens} tokens for sequences of up to {length}."
            yield verl.fault(message, one_of(verl.edit(key, length)), about=key)


def context_length(verl: Subject) -> Faults:
    """Prompt and response fit the engine's length and the model's context (warns where they are only cut)."""
    engine, key = verl.process.engine, f"{ROLLOUT}.max_model_len"
    if engine is None or engine.unmodelled:
        raise Inapplicable
    length, stated = total_length(verl), verl.size(key, 0)
    if 0 < stated < length:
        message = f"Prompt and response may take {length} tokens, but the engine stops at {stated} and will cut them."
        yield verl.fault(message, one_of(verl.edit(key, length)), about=key, certain=False)
    model = verl.model()
    if (limit := model.context_limit) is None:
        return
    evidence = [context_evidence(model)]
    refuses = stated > limit and verl.does(behaviours.LENGTH_FITS_MODEL)
    if refuses or (stated > limit and verl.release.before("0.6")):
        certain = refuses or not may_exceed_context(verl)
        message = f"{key} {stated} is beyond the {limit} tokens of {model.name}, so the engine will not start."
        yield verl.fault(message, one_of(verl.edit(key, limit)), about=key, evidence=evidence, certain=certain)
    elif length > limit:
        asserted = _runs_inside_workers(verl) and model.text_config.section("rope_scaling") is None
        asserted = asserted and verl.does(behaviours.SEQUENCE_FITS_MODEL)
        certain = asserted or (verl.release.before("0.7") and not stated and not may_exceed_context(verl))
        outcome = "so the rollout engine will not start" if certain else "so long responses will be cut short"
        message = f"Prompt and response take {length} tokens, but {model.name} has room for {limit}, {outcome}."
        edits = [
            verl.edit(f"data.max_{part}_length", room)
            for part in ("response", "prompt")
            if (room := limit - length + verl.size(f"{ROLLOUT}.{part}_length")) > 0
        ]
        fix = one_of(*edits, otherwise=f"Shorten prompt and response to {limit} tokens together.")
        yield verl.fault(message, fix, about=f"{ROLLOUT}.response_length", evidence=evidence, certain=certain)


RULES = (
    Rule("config-key", "the rollout mode", rollout_mode),
    Rule("config-key", "CUDA graphs", graphs_with_freed_cache, rests_on=behaviours.REFUSES_GRAPHS_WITH_FREED_CACHE),
    Rule("config-key", "the model's path", model_path_ending, lasting=True, rests_on=behaviours.REFUSES_TRAILING_SLASH),
    Rule(
        "parallel-layout", "the parallel layout", rollout_layout, lasting=True, rests_on=behaviours.ENGINES_DIVIDE_GPUS
    ),
    Rule(
        "parallel-layout", "the parallel layout", expert_layout, lasting=True, rests_on=behaviours.EXPERTS_FILL_ENGINE
    ),
    Rule("parallel-layout", "the parallel layout", training_layout, lasting=True),
    Rule(
        "parallel-layout",
        "sequence parallelism",
        sequence_parallel_padding,
        rests_on=behaviours.PADDING_FOR_SEQUENCE_PARALLEL,
    ),
    Rule("parallel-layout", "the heads against the training layout", training_heads),
    Rule("context-overflow", "the tokens in a batch", chunked_prefill, rests_on=behaviours.PREFILL_HOLDS_A_SEQUENCE),
    Rule("context-overflow", "the context length", context_length),
)

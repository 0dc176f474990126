"""The layout and batches of `megatron rlhf`: `megatron/arguments/megatron_args.py` in 4.6, and Megatron Core's own."""

import math

from rldoctor.plugin import known, to_paste
from rldoctor.plugin.rules import Faults, Inapplicable, Rule, Subject, one_of, tensor_parallel_problem

from ..keys import MEGATRON
from ..memory import SPLIT_KEYS
from .base import only, ranks, tests
from .batches import GENERATION_BATCH, GENERATIONS, STEPS

TP, PP, EP, ETP = SPLIT_KEYS.values()
CP, MICRO, GLOBAL = "context_parallel_size", "micro_batch_size", "global_batch_size"
_EXTRA = ("extra_megatron_kwargs", "megatron_extra_kwargs")
_UNEVEN_STAGES = (
    *("decoder_first_pipeline_num_layers", "decoder_last_pipeline_num_layers", "pipeline_model_parallel_layout"),
    *("account_for_embedding_in_pipeline_split", "account_for_loss_in_pipeline_split", "num_layers"),
    *_EXTRA,
)
_PROMPTS_FIT = tests("num_rollout_prompt % dp_size != 0", "3.11", megatron=True)
_BOTH_MUST_AGREE = tests("generation_batch_size != expected", "4.2", megatron=True)


def layout_fits_gpus(trainer: Subject) -> Faults:
    """Megatron: TP x PP x CP divides the processes, and so does expert TP x EP x PP."""
    only(trainer, MEGATRON)
    world = ranks(trainer)
    expert_tp = ETP if trainer.is_set(ETP) else TP
    for title, keys in (("TP x PP x CP", (TP, PP, CP)), ("expert TP x EP x PP", (expert_tp, EP, PP))):
        sizes = {key: trainer.size(key) for key in keys}
        if world % (replica := math.prod(sizes.values())):
            edits = [edit for key, size in sizes.items() for edit in _fitting(trainer, key, replica // size, world)]
            message = f"Megatron can't split {world} processes by {title} = {' x '.join(map(str, sizes.values()))}."
            yield trainer.fault(message, one_of(*edits, otherwise=f"Make {title} divide {world}."))
            return


def _fitting(trainer: Subject, key: str, others: int, world: int) -> list[str]:
    return trainer.nearest(key, lambda size: world % (size * others) == 0)[:1]


def layout_fits_model(trainer: Subject) -> Faults:
    """Megatron: TP divides the heads, PP the layers, and EP the experts."""
    only(trainer, MEGATRON)
    tp, pp, ep = (trainer.afresh().size(key) for key in (TP, PP, EP))
    if tp == pp == ep == 1:
        return
    model = trainer.model()
    if problem := tensor_parallel_problem(model, tp):
        edits = trainer.nearest(TP, lambda size: size < tp and not tensor_parallel_problem(model, size))
        yield trainer.fault(f"{model.name} can't be split by TP {tp}: {problem}.", one_of(*edits), about=TP)
    layers, experts = model.layers or 0, model.experts
    if layers % pp and not any(key in trainer.settings.given for key in _UNEVEN_STAGES):
        message = f"The {layers} layers of {model.name} can't be split evenly into {pp} pipeline stages."
        uneven = trainer.edit("decoder_last_pipeline_num_layers", layers - layers // pp * (pp - 1))
        yield trainer.fault(message, one_of(*trainer.nearest(PP, lambda size: layers % size == 0), uneven), about=PP)
    if experts % ep:
        message = f"The {experts} experts of {model.name} can't be split by EP {ep}."
        yield trainer.fault(message, one_of(*trainer.nearest(EP, lambda size: experts % size == 0)), about=EP)


def _replicas(trainer: Subject) -> int:
    replicas, rest = divmod(ranks(trainer), math.prod(trainer.size(key) for key in (TP, PP, CP)))
    if rest:
        raise Inapplicable
    return replicas


def global_batch(trainer: Subject) -> Faults:
    """Megatron: the global batch is a multiple of the micro batch times the data-parallel size."""
    only(trainer, MEGATRON)
    batch, micro, replicas = trainer.size(GLOBAL), trainer.size(MICRO), _replicas(trainer)
    if batch % (micro * replicas):
        edits = trainer.nearest(GLOBAL, lambda number: number % (micro * replicas) == 0)
        edits += trainer.nearest(MICRO, lambda number: batch % (number * replicas) == 0)[:1]
        message = f"{GLOBAL} {batch} is not a multiple of {MICRO} {micro} x {replicas} data-parallel replicas."
        yield trainer.fault(message, one_of(*edits), about=GLOBAL)


def prompts_per_replica(trainer: Subject) -> Faults:
    """Megatron GRPO: a round of generation is whole global batches, and gives each replica whole micro batches."""
    only(trainer, MEGATRON, method="grpo")
    step, generations = trainer.size(GLOBAL), trainer.size(GENERATIONS)
    stated = trainer.is_set(GENERATION_BATCH)
    batch = trainer.size(GENERATION_BATCH) if stated else step * trainer.size(STEPS, 1)
    if stated and trainer.is_set(STEPS) and (batch != step * trainer.size(STEPS) or not trainer.does(_BOTH_MUST_AGREE)):
        fix = f"Remove {trainer.settings.origin(STEPS).setting}, which follows from the other."
        yield trainer.fault(f"ms-swift refuses this {GENERATION_BATCH} together with {STEPS}.", fix)
        return
    micro, replicas, world = trainer.size(MICRO), _replicas(trainer), ranks(trainer)
    prompts = batch // generations
    if batch % step:
        problem = f"is not a multiple of {GLOBAL} {step}"
    elif batch % generations:
        problem = f"is not a multiple of {GENERATIONS} {generations}"
    elif prompts % (replicas * micro):
        problem = f"holds {prompts} prompts, which is not a multiple of {MICRO} {micro} x {replicas} replicas"
    elif batch % world:
        problem = f"is not a multiple of the {world} processes"
    else:
        return
    unit = math.lcm(step, generations * replicas * micro, world)
    enough = math.ceil(batch / unit) * unit
    edit = trainer.edit(GENERATION_BATCH, enough) if stated else trainer.edit(STEPS, enough // step)
    yield trainer.fault(f"The generation batch of {batch} {problem}, which ms-swift refuses.", one_of(edit))


def experts_exist(trainer: Subject) -> Faults:
    """Megatron: a model without experts has EP 1."""
    only(trainer, MEGATRON)
    if (ep := trainer.size(EP)) > 1 and (model := trainer.model()).counted and not model.counted.experts:
        message = f"{known(trainer.process.model)} has no experts, so Megatron refuses EP {ep}."
        yield trainer.fault(message, one_of(trainer.edit(EP, 1)), about=EP)


def recomputation_is_specified(trainer: Subject) -> Faults:
    """Megatron: full recomputation has a method and a number of layers (transformer_config.py, 0.16)."""
    only(trainer, MEGATRON)
    if trainer.text("recompute_granularity") != "full" or any(map(trainer.settings.given.get, _EXTRA)):
        return
    needed = {"recompute_method": "uniform", "recompute_num_layers": 1}
    if edits := [trainer.edit(key, value) for key, value in needed.items() if not trainer.is_set(key)]:
        message = "Megatron refuses full recomputation without its method and its number of layers."
        yield trainer.fault(message, "Add:" + to_paste(*edits), about="recompute_granularity")


RULES = (
    Rule("config-key", "the recomputation", recomputation_is_specified, lasting=True),
    Rule("parallel-layout", "the parallel layout", layout_fits_gpus, lasting=True),
    Rule("parallel-layout", "the layout against the model", layout_fits_model, lasting=True),
    Rule("parallel-layout", "the layout against the model", experts_exist, lasting=True),
    Rule("batch-config", "the batch sizes", global_batch, lasting=True),
    Rule("batch-config", "the batch sizes", prompts_per_replica, lasting=True, rests_on=_PROMPTS_FIT),
)

"""Megatron's parallel sizes against the GPUs and the model.

From its `training/arguments.py`, `core/parallel_state.py` and `core/transformer/transformer_config.py`, 0.14 and 0.16.
"""

import math
from collections.abc import Callable

from rldoctor.plugin import count, to_paste
from rldoctor.plugin.rules import Faults, Rule, Subject, one_of

from .common import actor_gpus, asserts, under_megatron

TP, PP, CP = "tensor_model_parallel_size", "pipeline_model_parallel_size", "context_parallel_size"
EP, ETP = "expert_model_parallel_size", "expert_tensor_parallel_size"
_ENDS = ("decoder_first_pipeline_num_layers", "decoder_last_pipeline_num_layers")
_SEQUENCE_PLACEHOLDER = 4096  # slime's --seq-length, which no sample is held to


def _divisors(job: Subject, key: str, works: Callable[[int], bool]) -> list[str]:
    """Edits to the nearest sizes that work and, where the GPUs are known, divide them."""
    gpus = job.process.training and job.process.training.shard_gpus
    return job.nearest(key, lambda size: works(size) and not (gpus and (gpus.value or 0) % size))


def _fills_gpus(job: Subject, keys: dict[str, str]) -> Faults:
    gpus, sizes = actor_gpus(job), {key: job.size(key) for key in keys.values()}
    if gpus % (group := math.prod(sizes.values())) == 0:
        return
    largest = max(sizes, key=sizes.__getitem__)

    def others(key: str) -> list[str]:
        return job.nearest(key, lambda size: gpus % (group // sizes[key] * size) == 0)

    edits = [edit for key in sizes if sizes[key] > 1 for edit in others(key)]
    factors = " x ".join(f"{name} {sizes[key]}" for name, key in keys.items())
    message = f"Megatron can't split the actor's {count(gpus, 'GPU')} into groups of {group} ({factors})."
    yield job.fault(message, one_of(*edits, otherwise="Lower these sizes, or give the actor more GPUs."), about=largest)


def sizes_divide_gpus(job: Subject) -> Faults:
    """TP x PP x CP divides the actor's GPUs, and so does expert TP x EP x PP."""
    under_megatron(job)
    faults = list(_fills_gpus(job.afresh(), {"TP": TP, "PP": PP, "CP": CP}))
    yield from faults or _fills_gpus(job, {"expert TP": ETP if job.is_set(ETP) else TP, "EP": EP, "PP": PP})


def heads_divide(job: Subject) -> Faults:
    """TP divides the attention heads, and divides or is a multiple of the query groups."""
    under_megatron(job)
    if (tp := job.size(TP)) == 1:
        return
    heads = job.size("num_attention_heads")
    groups = job.size("num_query_groups") if job.on("group_query_attention") else heads
    fix = one_of(*_divisors(job, TP, lambda size: groups % size == 0 and heads % size == 0))
    if heads % tp:
        yield job.fault(f"Megatron can't share {heads} attention heads among TP {tp}.", fix, about=TP)
    elif groups % tp and tp % groups:
        yield job.fault(f"Megatron can't share {groups} query groups among TP {tp}.", fix, about=TP)
    elif groups % tp and job.release.before("0.2.2"):
        message = f"The Megatron of {job.release}'s image takes no TP above the model's {groups} query groups."
        yield job.fault(message, fix, about=TP, certain=False)


def layers_divide(job: Subject) -> Faults:
    """The pipeline's stages get equal numbers of layers, but for a first and last that are sized by flags."""
    under_megatron(job)
    stages, ends = job.size(PP), [key for key in _ENDS if job.is_set(key)]
    if stages == 1:
        if ends and job.does(asserts("decoder_first_pipeline_num_layers is None", "0.2.2")):
            flag = job.settings.spell(ends[0])
            yield job.fault(f"slime refuses {flag} without pipeline parallelism.", f"Remove {flag}.", about=ends[0])
        return
    if job.is_set("pipeline_model_parallel_layout"):
        return
    layers = job.size("num_layers") + sum(
        job.on(f"account_for_{one}_in_pipeline_split") for one in ("embedding", "loss")
    )
    rest, middle = layers - sum(map(job.size, ends)), stages - len(ends)
    if (rest > 0 and rest % middle == 0) if middle else rest == 0:
        return
    if ends:
        message = f"The sized stages leave {rest} of {layers} layers, which {count(middle, 'other stage')} can't share."
        now = job.size(ends[-1])
        edits = job.nearest(
            ends[-1], lambda size: (left := rest + now - size) >= middle and left % (middle or left + 1) == 0
        )
    else:
        message = f"Megatron can't share {layers} layers among {stages} pipeline stages."
        edits = _divisors(job, PP, lambda size: layers % size == 0)
        last = layers - math.ceil(layers / stages) * (stages - 1)
        edits += [job.edit(_ENDS[1], last)] if last > 0 else []
    yield job.fault(message, one_of(*edits, otherwise="Use fewer stages."), about=PP)


def experts_divide(job: Subject) -> Faults:
    """EP divides the experts, and is 1 for a dense model."""
    under_megatron(job)
    if (ep := job.size(EP)) == 1 or not job.is_set("num_layers"):
        return
    if not job.is_set("num_experts"):
        yield job.fault("Megatron refuses expert parallelism for a dense model.", one_of(job.edit(EP, 1)), about=EP)
    elif (experts := job.size("num_experts")) % ep:
        fix = one_of(*_divisors(job, EP, lambda size: experts % size == 0))
        yield job.fault(f"Megatron can't share {experts} experts among EP {ep}.", fix, about=EP)


def experts_have_sequence_parallelism(job: Subject) -> Faults:
    """A mixture of experts with TP has `--sequence-parallel`."""
    under_megatron(job)
    if job.is_set("num_experts") and job.size(TP) > 1 and not job.on("sequence_parallel"):
        message = "Megatron refuses to train a mixture of experts with TP and no sequence parallelism."
        yield job.fault(message, "Add:" + to_paste("--sequence-parallel"), about=TP)


def context_size_divides_length(job: Subject) -> Faults:
    """Twice CP divides `--seq-length`, which slime sets to 4096."""
    under_megatron(job)
    if (cp := job.size(CP)) > 1 and (length := job.size("seq_length", _SEQUENCE_PLACEHOLDER)) % (2 * cp):
        message = f"Megatron needs twice CP {cp} to divide --seq-length, which is {length}."
        yield job.fault(message, one_of(*_divisors(job, CP, lambda size: length % (2 * size) == 0)), about=CP)


RULES = tuple(
    Rule("parallel-layout", "Megatron's parallel sizes", judge, lasting=True)
    for judge in (
        sizes_divide_gpus,
        heads_divide,
        layers_divide,
        experts_divide,
        experts_have_sequence_parallelism,
        context_size_divides_length,
    )
)

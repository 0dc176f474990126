"""How slime lays out its SGLang engines, and what it asks of them (ray/rollout.py, 0.1.0 to 0.3.1)."""

from rldoctor.plugin import count, to_paste
from rldoctor.plugin.readers import assignment
from rldoctor.plugin.rules import (
    Faults,
    Inapplicable,
    Rule,
    Subject,
    context_evidence,
    engine_of,
    is_reshaped,
    one_of,
    other_tp,
)

from ..layout import layout_of
from ..reader import sglang_size
from .common import asserts, has_own_rollouts

SIZE, NODE = "rollout_num_gpus_per_engine", "num_gpus_per_node"
_CONTEXT, _PROMPT, _RESPONSE = "rollout_max_context_len", "rollout_max_prompt_len", "rollout_max_response_len"


def _engine_size(job: Subject) -> int:
    engine_of(job)
    if job.is_set("sglang_config"):
        raise Inapplicable
    return job.size(SIZE)


def engines_fill_their_gpus(job: Subject) -> Faults:
    """The rollout GPUs make a whole number of engines. Some left over only warn."""
    size, layout = _engine_size(job), layout_of(job.settings)
    gpus = job.size(layout.rollout)
    if gpus % size == 0 or layout.critic:
        return
    fix = one_of(*other_tp(job, job.settings.integer(SIZE), lambda other: gpus % other == 0))
    if gpus < size:
        yield job.fault(
            f"An engine takes {size} GPUs, and the rollouts have {gpus}, so none will start.", fix, about=SIZE
        )
    else:
        message = f"Engines of {size} GPUs leave {gpus % size} of the rollouts' {gpus} without one."
        yield job.fault(message, fix, about=SIZE, certain=False)


def nodes_have_the_stated_size(job: Subject) -> Faults:
    """Colocated engines on several nodes know the nodes' size, which is 8 unless given (warns)."""
    engine_of(job)
    if (
        job.on("colocate")
        and job.size("actor_num_nodes") > 1
        and (gpus := job.size("actor_num_gpus_per_node")) < job.size(NODE)
    ):
        message = (
            f"slime places engines and their ports as if a node had {job.size(NODE)} GPUs, and the actor has {gpus}."
        )
        yield job.fault(message, one_of(job.edit(NODE, gpus)), about=NODE, certain=False)


def inner_sizes_divide_engine(job: Subject) -> Faults:
    """SGLang's PP, DP and EP divide an engine's GPUs, and DP has `--sglang-enable-dp-attention`."""
    size = _engine_size(job)
    for short, long in (("pp", "pipeline"), ("dp", "data"), ("ep", "expert")):
        one, value = job.afresh(), sglang_size(job.settings, short, long)
        if value is None or (inner := one.size(value)) == 1:
            continue
        if short == "dp" and not one.on("sglang_enable_dp_attention") and one.does(asserts("enable_dp_attention")):
            fix = "Add:" + to_paste("--sglang-enable-dp-attention")
            yield one.fault("slime takes SGLang's data parallelism only as DP attention.", fix, about=value)
        elif one.size(SIZE) % inner:
            message = f"SGLang's {short.upper()} of {inner} does not divide an engine's {count(size, 'GPU')}."
            fix = one_of(*one.nearest(value, lambda other: size % other == 0))
            # With DeepEP and the like, SGLang sets EP itself.
            yield one.fault(message, fix, about=value, certain=short != "ep")


def memory_share_is_a_fraction(job: Subject) -> Faults:
    """SGLang's memory share is a fraction."""
    share = engine_of(job).memory_utilization
    if share and not 0 < (number := job.need(share)) <= 1:
        message = f"SGLang takes its share of GPU memory as a fraction, not {number:g}."
        yield job.fault(message, one_of(assignment(share.origin, number / 100 if 10 < number < 100 else 0.7)))


def prompt_leaves_room(job: Subject) -> Faults:
    """The longest prompt is shorter than `--rollout-max-context-len`."""
    if (prompt := job.size(_PROMPT)) >= (context := job.size(_CONTEXT)):
        message = f"Prompts of {prompt} tokens leave no room in a context of {context}, which slime refuses."
        yield job.fault(message, one_of(job.edit(_PROMPT, context - 1)), about=_PROMPT)


def response_fits_context(job: Subject) -> Faults:
    """The longest response leaves room for a prompt in the engine's context."""
    engine = engine_of(job)
    if has_own_rollouts(job) or job.on("sglang_allow_auto_truncate") or is_reshaped(engine):
        return
    response, evidence = job.size(_RESPONSE), []
    if engine.max_model_len:
        limit: int | None = job.need(engine.max_model_len)
    else:
        limit, evidence = job.model().context_limit, [context_evidence(job.model())]
    if limit and response >= limit:
        message = f"Each request asks for {response} new tokens in a context of {limit}, so SGLang will refuse it."
        fix = "Leave room for the longest prompt, as with:" + to_paste(job.edit(_RESPONSE, limit * 3 // 4))
        # A fork may shorten each request to what fits.
        yield job.fault(message, fix, about=_RESPONSE, evidence=evidence, certain=not job.is_set(_CONTEXT))


RULES = (
    Rule("parallel-layout", "the engines' layout", engines_fill_their_gpus, lasting=True),
    Rule("parallel-layout", "the engines' layout", nodes_have_the_stated_size),
    Rule("parallel-layout", "the engines' layout", inner_sizes_divide_engine, lasting=True),
    Rule("config-key", "the engine's memory share", memory_share_is_a_fraction, lasting=True),
    Rule("context-overflow", "the lengths", prompt_leaves_room, rests_on=asserts(r"max_prompt_len <= ", "0.2.1")),
    Rule("context-overflow", "the lengths", response_fits_context),
)

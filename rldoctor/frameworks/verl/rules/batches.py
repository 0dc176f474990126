"""verl's batch arithmetic: the checks at its start, and those that wait for the first update."""

from collections.abc import Callable

from rldoctor.plugin import known
from rldoctor.plugin.rules import Faults, Inapplicable, Rule, Subject, mention, one_of

from .. import behaviours
from ..reader import ACTOR, REF, ROLLOUT
from .layout import SEQUENCE_PARALLEL, megatron_group, total_length, trained_roles, trainer_gpus, uses_fsdp

TRAIN_BATCH, SAMPLES = "data.train_batch_size", f"{ROLLOUT}.n"


def _is_dynamic(verl: Subject, role: str) -> bool:
    return verl.on(f"{role}.use_dynamic_bsz")


def _has_engine_workers(verl: Subject) -> bool:
    """Whether it uses the engine workers: a choice until 0.8, when they replaced those of FSDP and Megatron."""
    choice = "trainer.use_legacy_worker_impl"
    # A checkout calls itself 0.8 long before that release, and then still has the choice.
    has_no_others = verl.release.since("0.8") and not (verl.release.source and verl.settings.has(choice))
    return has_no_others or verl.text(choice) == "disable"


def _never_updates(verl: Subject) -> bool:
    return verl.on("trainer.val_only")


def _data_parallel(verl: Subject, role: str) -> int:
    if verl.text(f"{role}.strategy") == "megatron":
        group = megatron_group(verl, role)
    elif uses_fsdp(verl, role):
        group = verl.size(f"{role}.{SEQUENCE_PARALLEL}", 1)
        if group == 1 and _has_engine_workers(verl):
            group = verl.size(f"{role}.{'fsdp_config' if role == ACTOR else 'fsdp'}.{SEQUENCE_PARALLEL}", 1)
    else:
        raise Inapplicable
    if (gpus := trainer_gpus(verl)) % group:
        raise Inapplicable  # the layout is at fault
    return gpus // group


def for_each_role(judge: Callable[[Subject, str], Faults]) -> Callable[[Subject], Faults]:
    def rule(verl: Subject) -> Faults:
        # The batch sizes of 0.1 and 0.2 follow other rules, unless their source shows these.
        applies = verl.settings.program == "ppo" and (verl.release.since("0.3") or verl.release.source)
        for role in trained_roles(verl) if applies else ():
            yield from judge(verl.afresh(), role)

    rule.__doc__ = judge.__doc__
    return rule


def _skips_dynamic_batches(verl: Subject) -> bool:
    return _is_dynamic(verl, ACTOR) and not verl.does(behaviours.STEP_DIVIDES_EVEN_IF_DYNAMIC)


def batch_over_gpus(verl: Subject) -> Faults:
    """Train batch x n is a multiple of the GPUs, or of Megatron's copies x micro batch."""
    if verl.settings.program != "ppo" or verl.settings.skips_validation:
        return
    if not verl.release.source and _skips_dynamic_batches(verl):
        return
    batch, samples = verl.size(TRAIN_BATCH), verl.size(SAMPLES)
    if verl.text(f"{ACTOR}.strategy") == "megatron" and verl.release.since("0.4"):
        replicas, micro = _data_parallel(verl, ACTOR), verl.size(f"{ACTOR}.ppo_micro_batch_size_per_gpu")
        unit, what = replicas * micro, f"{replicas * micro} ({replicas} copies of the model x a micro batch of {micro})"
    else:
        unit = trainer_gpus(verl)
        what = f"the {unit} GPUs"
    if batch * samples % unit and verl.does(behaviours.STEP_IS_PROMPTS_TIMES_N) and not _skips_dynamic_batches(verl):
        mini = known(verl.settings.integer(f"{ACTOR}.ppo_mini_batch_size")) or 1
        edits = verl.nearest(TRAIN_BATCH, lambda number: number * samples % unit == number % mini == 0)
        edits = edits or verl.nearest(TRAIN_BATCH, lambda number: number * samples % unit == 0)
        message = f"A step's {batch * samples} samples ({batch} prompts x {samples}) are not a multiple of {what}"
        yield verl.fault(f"{message}, which verl refuses.", one_of(*edits), about=TRAIN_BATCH)


def micro_batches_are_given(verl: Subject) -> Faults:
    """Without dynamic batching, each micro batch is given in exactly one of its two forms."""
    if verl.settings.skips_validation:
        return
    keys = [f"{role}.ppo_micro_batch_size" for role in trained_roles(verl) if not _is_dynamic(verl, role)]
    if not _is_dynamic(verl, ACTOR):
        has_reference = verl.on("algorithm.use_kl_in_reward") or verl.on(f"{ACTOR}.use_kl_loss")
        roles = (ROLLOUT, REF) if has_reference or verl.does(behaviours.REFERENCE_ALWAYS_TESTED) else (ROLLOUT,)
        keys += [f"{role}.log_prob_micro_batch_size" for role in roles]
    if verl.release.before("0.7") and verl.on("reward_model.enable") and not _is_dynamic(verl, "reward_model"):
        keys.append("reward_model.micro_batch_size")
    for key in (key for key in keys if verl.settings.has(key) and verl.settings.has(f"{key}_per_gpu")):
        per_gpu = f"{key}_per_gpu"
        if verl.is_set(key) and verl.is_set(per_gpu):
            evidence = [mention(verl.settings.origin(per_gpu), f"{per_gpu} is set too")]
            message = f"verl takes {key} or its _per_gpu form, and refuses both together."
            yield verl.fault(message, one_of(verl.edit(key, "null")), about=key, evidence=evidence)
        elif not verl.is_set(key) and not verl.is_set(per_gpu):
            message = f"Without dynamic batching, verl refuses to start until {per_gpu} is given."
            evidence = [mention(verl.process.origin, f"{per_gpu} is not given")]
            yield verl.fault(message, one_of(verl.edit(per_gpu, 1)), evidence=evidence)


@for_each_role
def mini_batch_in_batch(verl: Subject, role: str) -> Faults:
    """The mini batch is no larger than the train batch, and from 0.8 divides it."""
    if verl.settings.skips_validation:
        return
    key = f"{role}.ppo_mini_batch_size"
    batch, mini = verl.size(TRAIN_BATCH), verl.size(key)
    fix = one_of(*verl.nearest(key, lambda number: batch % number == 0) or [verl.edit(key, batch)])
    if batch < mini and not _is_dynamic(verl, role) and verl.does(behaviours.MINI_BATCH_FITS[role]):
        message = f"The mini batch of {mini} is larger than the train batch of {batch}, which verl refuses."
        yield verl.fault(message, fix, about=key)
    elif (
        batch % mini
        and _has_engine_workers(verl)
        and not _never_updates(verl)
        and verl.does(behaviours.WHOLE_MINI_BATCHES)
    ):
        pads = verl.on("trainer.use_v1")
        outcome = "so verl will pad every step with copies" if pads else "so the first update will fail"
        message = f"The train batch of {batch} is not a multiple of the mini batch of {mini}, {outcome}."
        yield verl.fault(message, fix, about=key, certain=not pads)


@for_each_role
def global_micro_batch(verl: Subject, role: str) -> Faults:
    """A micro batch that counts over all GPUs divides the mini batch, and leaves no GPU empty."""
    key = f"{role}.ppo_micro_batch_size"
    if _is_dynamic(verl, role) or not verl.is_set(key):
        return
    mini, micro, gpus = verl.size(f"{role}.ppo_mini_batch_size"), verl.size(key), trainer_gpus(verl)
    shared = verl.size(f"{role}.{SEQUENCE_PARALLEL}", 1)
    fix = one_of(*verl.nearest(key, lambda number: mini % number == 0 and number * shared >= gpus))
    fix = fix or f"Remove it, and set:\n  {verl.edit(f'{key}_per_gpu', 1)}"
    if mini % micro and verl.does(behaviours.MICRO_BATCH_DIVIDES):
        yield verl.fault(f"The micro batch of {micro} does not divide the mini batch of {mini}.", fix, about=key)
    elif (
        micro * shared < gpus
        and (role == ACTOR or uses_fsdp(verl, role))
        and verl.does(behaviours.MICRO_BATCH_COVERS_GPUS)
    ):
        yield verl.fault(f"A micro batch of {micro} leaves some of the {gpus} GPUs without a sample.", fix, about=key)


@for_each_role
def mini_batch_over_gpus(verl: Subject, role: str) -> Faults:
    """Each rank's part of the mini batch x n is a multiple of its micro batch."""
    key, micro_key = f"{role}.ppo_mini_batch_size", f"{role}.ppo_micro_batch_size_per_gpu"
    engines = _has_engine_workers(verl)
    if _never_updates(verl) if engines else not uses_fsdp(verl, role):
        return
    samples = 1 if role == "critic" and verl.release.before("0.4") else verl.size(SAMPLES)
    mini, replicas = verl.size(key), _data_parallel(verl, role)
    # The older workers test a micro batch that is given even where they won't use it.
    micro = 1 if engines and _is_dynamic(verl, role) else verl.size(micro_key, 1)

    def works(number: int, micro: int = micro) -> bool:
        share, rest = divmod(number * samples, replicas)
        return share > 0 and share % micro == 0 and not (engines and rest)

    if works(mini) or (samples > 1 and not verl.does(behaviours.MINI_BATCH_TIMES_N)):
        return
    batch = verl.size(TRAIN_BATCH)
    edits = verl.nearest(key, lambda number: works(number) and batch % number == 0)
    split = f"The mini batch of {mini * samples} samples ({mini} prompts x {samples})"
    if not works(mini, 1):
        message, certain = f"{split} can't be shared evenly by {replicas} data-parallel ranks.", True
    else:
        edits = [*verl.nearest(micro_key, lambda number: works(mini, number)), *edits]
        message = f"{split} gives each rank {mini * samples // replicas}, not a multiple of its micro batch of {micro}."
        certain = verl.does(behaviours.MICRO_BATCH_PER_GPU_DIVIDES)
        if verl.release.source and not certain:
            return
    edits = edits or verl.nearest(key, works)
    when = " verl fails on that at the first update." if engines else ""
    yield verl.fault(message + when, one_of(*edits), about=key, certain=certain)


@for_each_role
def tokens_per_gpu(verl: Subject, role: str) -> Faults:
    """With dynamic batching, `ppo_max_token_len_per_gpu` holds one sequence (warns from 0.8, and for Megatron)."""
    key = f"{role}.ppo_max_token_len_per_gpu"
    if _is_dynamic(verl, role) and not _never_updates(verl):
        tokens, length = verl.size(key), total_length(verl)
        if is_megatron := verl.text(f"{role}.strategy") == "megatron":  # workers/actor/megatron_actor.py, 0.5
            group = verl.size(f"{role}.megatron.context_parallel_size")
        else:
            group = trainer_gpus(verl) // _data_parallel(verl, role)
        if tokens * group < length:
            # The older workers go by the padded length, the newer by the longest sample.
            padded = not (_has_engine_workers(verl) or is_megatron)
            outcome = "will fail at its first step" if padded else "will fail on the first sample that is longer"
            message = f"A dynamic batch holds {tokens * group} tokens and a sample up to {length}, so verl {outcome}."
            yield verl.fault(message, one_of(verl.edit(key, -(-length // group))), about=key, certain=padded)


RULES = (
    Rule("batch-config", "the batch sizes", batch_over_gpus, lasting=True, rests_on=behaviours.STEP_DIVIDES),
    Rule("batch-config", "the batch sizes", micro_batches_are_given, lasting=True, rests_on=behaviours.ONE_MICRO_BATCH),
    Rule("batch-config", "the batch sizes", mini_batch_in_batch, lasting=True),
    Rule("batch-config", "the batch sizes", global_micro_batch, lasting=True),
    Rule("batch-config", "the batch sizes", mini_batch_over_gpus, rests_on=behaviours.MINI_BATCH_OVER_RANKS),
    Rule("context-overflow", "the tokens in a batch", tokens_per_gpu, rests_on=behaviours.SAMPLE_FITS_TOKEN_BUDGET),
)

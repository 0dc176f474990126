"""How a rollout's samples are cut into training steps (utils/arguments.py and ray/rollout.py, 0.1.0 to 0.3.1)."""

from rldoctor.plugin.readers import Behaviour
from rldoctor.plugin.rules import Faults, Rule, Subject, one_of

from ..layout import trains
from .common import actor_gpus, asserts, has_own_rollouts, under_megatron
from .parallel import CP, PP, TP

PROMPTS, SAMPLES, BATCH = "rollout_batch_size", "n_samples_per_prompt", "global_batch_size"
STEPS, MICRO = "num_steps_per_rollout", "micro_batch_size"
_STEPS_AGREE = asserts(r"^args\.global_batch_size == global_batch_size")
_WHOLE_STEPS = asserts(r"n_samples_per_prompt % args\.global_batch_size == 0", before="0.2.2")
_COUNTS_MICRO_BATCHES = Behaviour(("backends/megatron_utils/initialize.py",), r"^init_num_microbatches_calculator\(")
_GROUPED = ("grpo", "gspo", "cispo", "reinforce_plus_plus_baseline")
_OTHER_SIGNALS = ("use_opd", "disable_rewards_normalization", "debug_train_only")


def _samples(job: Subject) -> int:
    return job.size(PROMPTS) * job.size(SAMPLES)


def steps_agree(job: Subject) -> Faults:
    """`--global-batch-size` is a rollout's samples over `--num-steps-per-rollout`, where both are given."""
    batch, steps, samples = job.size(BATCH), job.size(STEPS), _samples(job)
    if batch != samples // steps:
        message = f"{steps} steps over a rollout's {samples} samples make a batch of {samples // steps}, not {batch}."
        yield job.fault(message, one_of(job.edit(BATCH, samples // steps or 1)), about=BATCH)


def rollout_fills_steps(job: Subject) -> Faults:
    """A rollout's samples are a multiple of the global batch. From 0.2.2 the rest is dropped, which warns."""
    if job.is_set(STEPS) or job.on("use_dynamic_global_batch_size") or not trains(job.settings):
        return
    batch, samples = job.size(BATCH), _samples(job)
    if samples % batch == 0:
        return
    fix = one_of(*job.nearest(BATCH, lambda size: samples % size == 0))
    made = f"A rollout has {samples} samples ({job.size(PROMPTS)} prompts x {job.size(SAMPLES)})"
    if job.does(_WHOLE_STEPS):
        yield job.fault(f"{made}, and {job.release} needs a multiple of the global batch of {batch}.", fix, about=BATCH)
    elif samples < batch:
        certain = not (has_own_rollouts(job) or job.on("disable_rollout_trim_samples"))
        yield job.fault(f"{made}, too few for one global batch of {batch}.", fix, about=BATCH, certain=certain)
    elif not has_own_rollouts(job):
        message = f"{made}, so steps of {batch} leave {samples % batch} of them untrained on."
        yield job.fault(message, fix, about=BATCH, certain=False)


def batch_divides_over_ranks(job: Subject) -> Faults:
    """The global batch is a multiple of micro batch x data-parallel ranks, also with dynamic batching."""
    under_megatron(job)
    key = STEPS if job.is_set(STEPS) else BATCH
    batch = _samples(job) // job.size(STEPS) if key == STEPS else job.size(BATCH)
    ranks, rest = divmod(actor_gpus(job), job.size(TP) * job.size(PP) * job.size(CP))
    if rest or (batch and batch % (unit := job.size(MICRO) * ranks) == 0):
        return
    unit, samples = job.size(MICRO) * ranks, _samples(job)
    if key == STEPS:
        edits = job.nearest(STEPS, lambda steps: samples >= steps and samples // steps % unit == 0)
    else:
        edits = job.nearest(BATCH, lambda size: size % unit == 0 and samples % size == 0)
    edits += job.nearest(MICRO, lambda size: batch > 0 and batch % (size * ranks) == 0)
    message = (
        f"The global batch of {batch} is not a multiple of {unit} (a micro batch of {job.size(MICRO)} x "
        f"{ranks} data-parallel ranks), which Megatron refuses."
    )
    otherwise = f"Make the global batch a multiple of {unit}, and the rollout's samples a multiple of that."
    yield job.fault(message, one_of(*edits, otherwise=otherwise), about=key)


def over_sampling_covers_batch(job: Subject) -> Faults:
    """`--over-sampling-batch-size` is at least the rollout batch."""
    key = "over_sampling_batch_size"
    if (drawn := job.size(key)) < (prompts := job.size(PROMPTS)):
        message = f"slime refuses to over-sample {drawn} prompts for a rollout batch of {prompts}."
        yield job.fault(message, one_of(job.edit(key, prompts)), about=key)


def groups_have_several_samples(job: Subject) -> Faults:
    """Estimators that compare a prompt's samples get more than one (warns)."""
    estimator = job.text("advantage_estimator")
    has_own_signal = any(map(job.on, _OTHER_SIGNALS)) or job.is_set("custom_reward_post_process_path")
    if estimator not in _GROUPED or job.text("loss_type") != "policy_loss" or has_own_signal or has_own_rollouts(job):
        return
    if job.is_set(PROMPTS) and trains(job.settings) and job.size(SAMPLES) == 1:
        message = f"{estimator} compares the samples of each prompt, so with a single one every advantage is zero."
        yield job.fault(message, one_of(job.edit(SAMPLES, 8)), about=SAMPLES, certain=False)


RULES = (
    Rule("batch-config", "the batch sizes", steps_agree, lasting=True, rests_on=_STEPS_AGREE),
    Rule("batch-config", "the batch sizes", rollout_fills_steps, lasting=True),
    Rule("batch-config", "the batch sizes", batch_divides_over_ranks, lasting=True, rests_on=_COUNTS_MICRO_BATCHES),
    Rule("batch-config", "the batch sizes", over_sampling_covers_batch, True, rests_on=asserts("over_sampling.* >= ")),
    Rule("batch-config", "the batch sizes", groups_have_several_samples),
)

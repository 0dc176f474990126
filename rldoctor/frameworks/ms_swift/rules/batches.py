"""The batch arithmetic of `swift rlhf`: `rlhf_trainers/args_mixin.py` in 4.6, `trainers/rlhf_arguments.py` in 3.x."""

import math

from rldoctor.plugin import count, known
from rldoctor.plugin.rules import Faults, Rule, Subject, one_of

from ..keys import RLHF
from .base import has_teacher, only, ranks, tests

PER_DEVICE, ACCUMULATION = "per_device_train_batch_size", "gradient_accumulation_steps"
GENERATIONS, STEPS, GENERATION_BATCH = "num_generations", "steps_per_generation", "generation_batch_size"
_EVALUATION = "per_device_eval_batch_size"
_ASKING = (_EVALUATION, "eval_strategy", "eval_steps", "split_dataset_ratio", "val_dataset", "eval_dataset")
_GROUPS_FIT = tests(r"num_generations not in possible_values|generation_batch_size % num_generations != 0")
_BOTH_MUST_AGREE = tests("generation_batch_size != expected", "4.2")


def enough_generations(trainer: Subject) -> Faults:
    """GRPO's `num_generations` is at least 2, unless there is a teacher."""
    only(trainer, RLHF, method="grpo")
    if trainer.size(GENERATIONS) == 1 and not has_teacher(trainer):
        message = f"GRPO compares the completions of each prompt, so ms-swift refuses {GENERATIONS} 1."
        yield trainer.fault(message, one_of(trainer.edit(GENERATIONS, 2)))


def _steps(trainer: Subject, step_batch: int) -> tuple[str, int]:
    """Find the steps that one round of generation feeds, and the key that sets them."""
    key = STEPS if trainer.is_set(STEPS) else ACCUMULATION
    if trainer.release.before("3.4"):
        return "", 1
    return key, trainer.size(key, 1 if trainer.release.since("3.7") else math.ceil(16 / step_batch))


def generation_batch(trainer: Subject) -> Faults:
    """`num_generations` divides the generation batch: per-device batch x processes x steps."""
    only(trainer, RLHF, method="grpo")
    if trainer.is_set(GENERATION_BATCH):
        return
    generations, per_device = trainer.size(GENERATIONS), trainer.size(PER_DEVICE)
    if per_device % generations == 0:
        return
    processes = ranks(trainer)
    key, steps = _steps(trainer, per_device * processes)
    if (batch := per_device * processes * steps) % generations == 0:
        return
    edits = trainer.nearest(GENERATIONS, lambda number: number > 1 and batch % number == 0)
    edits += trainer.nearest(PER_DEVICE, lambda number: number * processes * steps % generations == 0)
    factors = f"{per_device} per device x {processes} {'process' if processes == 1 else 'processes'}"
    if key:
        unit = generations // math.gcd(generations, per_device * processes)
        edits.append(trainer.edit(key, math.ceil(steps / unit) * unit))
        factors += f" x {count(steps, 'step')}"
    message = f"The generation batch of {batch} ({factors}) is not a multiple of {GENERATIONS} {generations}"
    yield trainer.fault(f"{message}, which ms-swift refuses.", one_of(*edits))


def stated_generation_batch(trainer: Subject) -> Faults:
    """`generation_batch_size` is a multiple of `num_generations` and of the global batch, and fits the steps."""
    only(trainer, RLHF, method="grpo")
    if not trainer.is_set(GENERATION_BATCH):
        return
    batch, generations = trainer.size(GENERATION_BATCH), trainer.size(GENERATIONS)
    per_device, processes = trainer.size(PER_DEVICE), ranks(trainer)
    step = per_device * processes
    fix = one_of(*trainer.nearest(GENERATION_BATCH, lambda number: number % step == number % generations == 0))
    if batch % generations:
        problem = f"is not a multiple of {GENERATIONS} {generations}"
    elif batch % step and (trainer.release.since("3.6") or batch % per_device):
        problem = f"is not a multiple of the global batch of {step} ({per_device} per device x {processes})"
    elif trainer.is_set(STEPS) and batch != step * trainer.size(STEPS) and trainer.does(_BOTH_MUST_AGREE):
        problem = f"is not {STEPS} {trainer.size(STEPS)} times the global batch of {step}"
        fix = f"Remove {trainer.settings.origin(STEPS).setting}, which follows from the other."
    else:
        return
    yield trainer.fault(f"{GENERATION_BATCH} {batch} {problem}, which ms-swift refuses.", fix, about=GENERATION_BATCH)


def _evaluates(trainer: Subject) -> bool:
    """`eval_strategy` follows `save_strategy`, and is off where there is nothing to evaluate on; in 3.5 too late."""
    if (trainer.text("eval_strategy") or trainer.text("save_strategy")) == "no":
        return False
    if trainer.release.version.release[:2] == (3, 5) or trainer.is_set("val_dataset") or trainer.is_set("eval_dataset"):
        return True
    split = trainer.settings.number("split_dataset_ratio")
    return known(split) != 0 and not trainer.on("streaming") and trainer.need(split) > 0


def evaluation_batch(trainer: Subject) -> Faults:
    """With evaluation on, the generations divide the evaluation batch (warns where only a default turns it on)."""
    only(trainer, RLHF, method="grpo")
    if not _evaluates(trainer) or trainer.afresh().size(GENERATIONS) < 2:
        return
    key = "num_generations_eval" if trainer.is_set("num_generations_eval") else GENERATIONS
    generations, per_device, processes = trainer.size(key), trainer.size(_EVALUATION), ranks(trainer)
    if per_device * processes % generations:
        message = (
            f"The evaluation batch of {per_device * processes} ({per_device} per device x {processes}) is not a "
            f"multiple of {key} {generations}, which ms-swift refuses."
        )
        edits = trainer.nearest(_EVALUATION, lambda number: number * processes % generations == 0)
        fix = one_of(*edits, trainer.edit("eval_strategy", "no"))
        yield trainer.fault(message, fix, about=_EVALUATION, certain=any(map(trainer.settings.given.get, _ASKING)))


RULES = (
    Rule("batch-config", "the batch sizes", enough_generations, lasting=True),
    Rule("batch-config", "the batch sizes", generation_batch, rests_on=_GROUPS_FIT),
    Rule("batch-config", "the batch sizes", stated_generation_batch, lasting=True, rests_on=_GROUPS_FIT),
    Rule("batch-config", "the evaluation batch", evaluation_batch, rests_on=_GROUPS_FIT),
)

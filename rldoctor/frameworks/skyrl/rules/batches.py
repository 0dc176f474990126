"""SkyRL's batch arithmetic (`validate_batch_sizes`, the same from skyrl-train 0.1.0 to SkyRL 0.4.0)."""

import math
import re

from rldoctor.plugin import count
from rldoctor.plugin.readers import text_of
from rldoctor.plugin.rules import Faults, Inapplicable, Rule, Subject, one_of

from ..names import SAMPLES
from .assertions import asserts, only_in_training
from .placement import copy_size, gpus, models

BATCH, MICRO = "trainer.train_batch_size", "trainer.micro_train_batch_size_per_gpu"
_WHOLE_MINI_BATCHES = asserts(r"train_batch_size % \S*_mini_batch_size == 0")
_WHOLE_MICRO_BATCHES = asserts(r"_mini_batch_size_per_gpu % \S*micro_train_batch_size_per_gpu == 0")
_A_SAMPLE_FOR_EACH = asserts(r"_mini_batch_size_per_gpu > 0")
_WHOLE_SHARES = asserts(r"_train_batch_size_per_gpu % \w+_mini_batch_size_per_gpu == 0")
_SAMPLES_FOR_ALL = asserts(r"n_samples_per_prompt >= lcm_dp_size", older=">=0.3.1")
_PROMPTS_FOR_ALL = asserts(r"train_batch_size >= lcm_dp_size", before="0", older="<0.3.1")
_ASYNC = "fully_async_trainer.py"


def _trained(skyrl: Subject) -> list[str]:
    return [role for role in models(skyrl) if role != "ref"]


def _ranks(skyrl: Subject, role: str) -> int:
    """Count the data-parallel ranks."""
    if ranks := gpus(skyrl, role) // copy_size(skyrl, role):
        return ranks
    raise Inapplicable  # the layout's rule reports it


def whole_mini_batches(skyrl: Subject) -> Faults:
    """The batch is a multiple of the policy's mini batch, and of the critic's."""
    for role in _trained(skyrl):
        yield from _split_batch(skyrl.afresh(), f"trainer.{role}_mini_batch_size")


def _split_batch(skyrl: Subject, key: str) -> Faults:
    batch, mini = skyrl.size(BATCH), skyrl.size(key)
    if batch % mini:
        edits = [*skyrl.nearest(key, lambda new: batch % new == 0), *skyrl.nearest(BATCH, lambda new: new % mini == 0)]
        yield skyrl.fault(f"A batch of {batch} prompts can't be cut into mini batches of {mini}.", one_of(*edits))


def whole_micro_batches(skyrl: Subject) -> Faults:
    """Each data-parallel rank gets a share of the mini batch x samples, which is a multiple of the micro batch."""
    for role in _trained(skyrl):
        yield from _split_mini_batch(skyrl.afresh(), role)
    skyrl.size("trainer.micro_forward_batch_size_per_gpu")


def _split_mini_batch(skyrl: Subject, role: str) -> Faults:
    key = f"trainer.{role}_mini_batch_size"
    mini, samples, micro = skyrl.size(key), skyrl.size(SAMPLES), skyrl.size(MICRO)
    ranks, batch = _ranks(skyrl, role), skyrl.size(BATCH)
    share = mini * samples // ranks
    sharing = f"The {role}'s mini batch of {mini} x {samples} samples, over {count(ranks, 'data-parallel rank')},"
    even = skyrl.nearest(key, lambda new: new * samples % (ranks * micro) == 0 and batch % new == 0)
    even_fix = one_of(*even, otherwise=f"Make {key} x {SAMPLES} a multiple of {ranks * micro}.")
    if share == 0:
        if skyrl.does(_A_SAMPLE_FOR_EACH):
            yield skyrl.fault(f"{sharing} leaves some with none.", even_fix, about=key)
    elif share % micro:
        if skyrl.does(_WHOLE_MICRO_BATCHES):
            fix = one_of(*skyrl.nearest(MICRO, lambda new: share % new == 0))
            yield skyrl.fault(
                f"{sharing} gives each {share}: no multiple of the micro batch, {micro}.", fix, about=MICRO
            )
    elif batch % mini == 0 and (whole := batch * samples // ranks) % share and skyrl.does(_WHOLE_SHARES):
        message = f"{sharing} gives each {share}, which does not divide its {whole} of the whole batch."
        yield skyrl.fault(message, even_fix, about=key)


def enough_for_all_ranks(skyrl: Subject) -> Faults:
    """The batch is no smaller than the least common multiple of the policy's and the reference's ranks."""
    least = math.lcm(*(_ranks(skyrl, role) for role in models(skyrl) if role != "critic"))
    if (batch := skyrl.size(BATCH)) >= least:
        return
    if skyrl.does(_PROMPTS_FOR_ALL) or (batch * skyrl.size(SAMPLES) < least and skyrl.does(_SAMPLES_FOR_ALL)):
        message = f"A batch of {count(batch, 'prompt')} is too small to share among {least} data-parallel ranks."
        yield skyrl.fault(message, one_of(skyrl.edit(BATCH, batch * math.ceil(least / batch))), about=BATCH)


def is_fully_async(skyrl: Subject) -> bool:
    """Whether the entry point makes SkyRL's fully async trainer, or a subclass of it."""
    only_in_training(skyrl)
    entry = "".join(map(text_of, skyrl.settings.own_code[:1]))
    return bool(re.search(r"return FullyAsyncRayPPOTrainer\(|\(FullyAsyncRayPPOTrainer\):", entry))


def async_batches(skyrl: Subject) -> Faults:
    """The fully async trainer's batch is one mini batch, with 1 to staleness + 1 workers for each prompt."""
    if not is_fully_async(skyrl):
        return
    mini, key = skyrl.size("trainer.policy_mini_batch_size"), "trainer.fully_async.num_parallel_generation_workers"
    if skyrl.size(BATCH) != mini and skyrl.does(asserts(r"train_batch_size == \S*policy_mini_batch_size", file=_ASYNC)):
        message = f"Fully async training needs the batch to equal the mini batch, {mini}."
        yield skyrl.fault(message, one_of(skyrl.edit(BATCH, mini)), about=BATCH)
    most = mini * (skyrl.need(skyrl.settings.integer("trainer.fully_async.max_staleness_steps")) + 1)
    workers = skyrl.size(key)
    if not mini <= workers <= most and skyrl.does(asserts(r"generation_workers <= self.mini_batch_size", file=_ASYNC)):
        message = f"Fully async training needs from {mini} to {most} generation workers, not {workers}."
        yield skyrl.fault(message, one_of(skyrl.edit(key, min(max(workers, mini), most))), about=key)


_CAUSE = "batch-config"
RULES = (
    Rule(_CAUSE, "the mini batches", whole_mini_batches, lasting=True, rests_on=_WHOLE_MINI_BATCHES),
    Rule(_CAUSE, "the micro batches", whole_micro_batches, lasting=True),
    Rule(_CAUSE, "the batch against the ranks", enough_for_all_ranks),
    Rule(_CAUSE, "the async batches", async_batches),
)

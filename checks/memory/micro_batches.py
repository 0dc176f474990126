"""How many tokens each GPU takes at once."""

import math
from dataclasses import replace
from typing import NamedTuple

from rldoctor.plugin import Padding, Pass, Split, Training, Value, Work, known

USUAL_LENGTH = 512  # of a prompt or a response that nothing limits, and of a short exchange
_BUDGET_STEP = 1024
_MOST_SEQUENCES = 4096


class Tokens(NamedTuple):
    """The fullest micro batch of a run, on one GPU."""

    total: float
    responses: float
    row: float  # the length of what attention sees as one sequence
    is_certain: bool  # whatever the data
    is_one_of_several: bool  # so that gradients are already there when it runs


def setting_of(one: Pass) -> Value[int] | None:
    return one.token_budget or one.sequences


def lengths(training: Training) -> tuple[int, int]:
    prompt, response = known(training.prompt_tokens), known(training.response_tokens)
    return USUAL_LENGTH if prompt is None else prompt, response or USUAL_LENGTH


def _sequence_gpus(training: Training) -> int:
    return known(training.sequence_parallel) or 1


def _replicas(training: Training, gpus: int) -> int:
    """How many groups of GPUs divide a batch between them."""
    split = training.split or Split()
    return max(1, gpus // (_sequence_gpus(training) * split.tensor * split.pipeline))


def _filled(sequences: float) -> float:
    """How much of their limit so many packed sequences use, in the fullest of a thousand micro batches.

    With every length as likely as another, that is a half plus three standard errors.
    """
    return min(1, 0.5 + 3 / math.sqrt(12 * sequences))


def tokens_of(one: Pass, training: Training, gpus: int) -> Tokens | None:
    """Count the tokens in a micro batch of this pass; None where its size is unknown."""
    size = known(setting_of(one))
    if not size:
        return None
    prompt, response = lengths(training)
    length, spread, replicas = prompt + response, _sequence_gpus(training), _replicas(training, gpus)
    available = max(1, one.batch / replicas) if one.batch else math.inf
    if one.token_budget and one.padding is Padding.FULL:
        # The budget counts real tokens, so the shorter the sequences, the more of them are padded to full length.
        sequences = min(available, max(1, size // min(USUAL_LENGTH, length / 2)))
        return Tokens(sequences * length, sequences * response, length, False, available > sequences)
    if one.token_budget:
        step = available * length * _filled(available) / spread
        total = min(size, step)
        return Tokens(total, total * response / length, total * spread, False, step > size)
    sequences = min(available, max(1, size // replicas) if one.across_gpus else size)
    is_packed = one.padding is Padding.NONE
    total = sequences * length * (_filled(sequences) if is_packed else 1) / spread
    is_certain = one.padding is Padding.FULL and all(map(known, (training.prompt_tokens, training.response_tokens)))
    several = available > sequences if one.batch else any(known(steps) != 1 for steps in one.accumulation[:1] or [None])
    return Tokens(total, total * response / length, total * spread if is_packed else length, is_certain, several)


def smaller_sizes(one: Pass, training: Training, gpus: int) -> list[int]:
    """What its setting could be lowered to with the batch left as it is, largest first."""
    size = known(setting_of(one)) or 0
    if one.token_budget:
        shortest = math.ceil(sum(lengths(training)) / _sequence_gpus(training))  # one sequence must fit
        rounded = range(min(size - 1, 1 << 20) // _BUDGET_STEP * _BUDGET_STEP, shortest, -_BUDGET_STEP)
        return [*rounded, shortest] if shortest < size else []
    replicas = _replicas(training, gpus)
    unit = replicas if one.across_gpus else 1
    trains = one.work in (Work.UPDATE, Work.CRITIC_UPDATE)
    whole = one.batch // replicas if one.batch and trains else size // unit
    if one.accumulation:
        whole = math.gcd(*(size * (known(steps) or 1) for steps in one.accumulation))
    fewer = range(min(size // unit - 1, _MOST_SEQUENCES), 0, -1)
    return [number * unit for number in fewer if whole % number == 0]


def resized(one: Pass, size: int) -> Pass:
    if one.token_budget:
        return replace(one, token_budget=replace(one.token_budget, value=size))
    assert one.sequences and one.sequences.value
    before = one.sequences.value
    grown = (replace(steps, value=steps.value and steps.value * before // size) for steps in one.accumulation)
    return replace(one, sequences=replace(one.sequences, value=size), accumulation=tuple(grown))

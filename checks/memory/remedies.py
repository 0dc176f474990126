"""Find the smallest change to the job's settings that makes it fit, by judging each changed job again."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace

from rldoctor.plugin import Pass, Severity, Work, edit, listing, to_paste

from .changes import Change, engine_changes, training_changes
from .micro_batches import resized, setting_of, smaller_sizes
from .plan import Plan, Problem
from .state import all_gpus

_MOST_CHANGES = 3


def smallest_change(plan: Plan, problem: Problem) -> str:
    """One that leaves room to spare, or failing that, one that at least could fit.

    Smaller micro batches cost nothing but speed, so they come with every change that needs them.
    """
    assert plan.cards
    phase = problem.phase
    other_sides = {other.phase.is_the_engines for other in plan.reported} - {phase.is_the_engines}
    mended = [one.phase for one in plan.problems if one.phase.is_the_engines not in other_sides]
    concerns_engine = any(one.serves or one.is_the_engines for one in mended)
    singles = [*training_changes(plan), *(engine_changes(plan) if concerns_engine else ())]
    lead = f"Move the job to free GPUs, or free {plan.cards.name}. To share it, " if plan.cards.used else ""
    barely = None
    for change in sorted(_combined(singles), key=lambda change: change.cost):
        changed = change.applied_to(plan)
        smallest = changed if False in other_sides else _with_passes(changed, _smallest)
        left = [one for one in smallest.problems if one.phase.is_the_engines not in other_sides]
        if not left:
            return _fix(lead, change if smallest is changed else _largest_micro_batches(changed) + change)
        if barely is None and problem.severity is Severity.FAIL and all(one.severity is Severity.WARN for one in left):
            barely = _resizing(changed, smallest) + change
    if barely and barely.advice:
        return _fix(lead, barely, "; it may still not fit")
    if phase.micro_batch and phase.micro_batch.work is Work.GENERATE:
        return _sentence(f"{lead}generate fewer or shorter responses at once, or generate with a rollout engine.")
    return _sentence(
        f"{lead}use a smaller or quantised model, shorter sequences or many more GPUs: no small change fits."
    )


def _combined(singles: list[Change]) -> Iterator[Change]:
    for number in range(_MOST_CHANGES + 1):
        for group in itertools.combinations(singles, number):
            if all(one.goes_with(other) for one, other in itertools.combinations(group, 2)):
                yield sum(group, Change())


def _passes(plan: Plan) -> tuple[Pass, ...]:
    return plan.process.training.passes if plan.process.training else ()


def _with_passes(plan: Plan, convert: Callable[[Plan, Pass], Pass]) -> Plan:
    training = plan.process.training
    passes = tuple(convert(plan, one) for one in _passes(plan))
    if training is None or passes == training.passes:
        return plan
    return replace(plan, process=replace(plan.process, training=replace(training, passes=passes)))


def _sizes(plan: Plan, one: Pass) -> list[int]:
    assert plan.process.training
    is_editable = edit(setting_of(one), 1)
    return smaller_sizes(one, plan.process.training, all_gpus(plan.process) or 1) if is_editable else []


def _smallest(plan: Plan, one: Pass) -> Pass:
    sizes = _sizes(plan, one)
    return resized(one, sizes[-1]) if sizes else one


def _largest(plan: Plan, one: Pass) -> Pass:
    def fits(candidate: Pass) -> bool:
        assert plan.cards
        changed = _with_passes(plan, lambda _, other: candidate if other is one else other)
        return all(phase.likely <= plan.cards.free for phase in changed.phases if phase.micro_batch == candidate)

    candidates = itertools.chain([one], (resized(one, size) for size in _sizes(plan, one)))
    return next(filter(fits, candidates), one)


def _largest_micro_batches(plan: Plan) -> Change:
    return _resizing(plan, _with_passes(plan, _largest))


def _resizing(plan: Plan, smaller: Plan) -> Change:
    """The change to the smaller plan's micro batches. Passes that one setting sizes get the smallest of their sizes."""
    changed = [new for old, new in zip(_passes(plan), _passes(smaller), strict=True) if new != old]
    values = sorted((value for one in changed if (value := setting_of(one))), key=lambda value: -(value.value or 0))
    values += [steps for one in changed for steps in one.accumulation if steps.value]
    lines = {value.origin.setting: edit(value, value.value) for value in values}
    return Change(advice=("use smaller micro batches",) if lines else (), lines=tuple(lines.values()))


def _fix(lead: str, change: Change, caveat: str = "") -> str:
    return _sentence(f"{lead}{listing(change.advice)}{caveat}:") + to_paste(*dict.fromkeys(change.lines))


def _sentence(text: str) -> str:
    return text[0].upper() + text[1:]

"""Find the smallest change to the job's settings that makes it fit, by judging each changed job again."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from rldoctor.core.findings import Severity
from rldoctor.core.text import count, listing
from rldoctor.job.edits import edit, engine_edit, to_paste
from rldoctor.job.model import Engine, Process, Role
from rldoctor.job.values import Origin, Value, known
from rldoctor.models import tensor_parallel_sizes
from rldoctor.models.budget import engine_room
from rldoctor.models.training_memory import sharing_gpus

from .cards import NODE_GPUS
from .plan import Plan, Problem
from .training_edits import LORA_RANK, more_gpus_edits, training_edits

_MOST_CHANGES = 3
_SHARES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95)
_SHORTEST_CONTEXT = 1024


@dataclass(frozen=True)
class Change:
    """`cost` ranks what the user gives up: a number first, then speed, then more GPUs, then what is trained."""

    cost: float
    advice: str
    lines: tuple[str, ...]
    engine: Mapping[str, Any] = field(default_factory=dict)
    training: Mapping[str, Any] = field(default_factory=dict)

    def __add__(self, other: "Change") -> "Change":
        engine, training = {**self.engine, **other.engine}, {**self.training, **other.training}
        return Change(
            self.cost + other.cost, f"{self.advice}, {other.advice}", self.lines + other.lines, engine, training
        )

    def goes_with(self, other: "Change") -> bool:
        return not (self.engine.keys() & other.engine.keys() or self.training.keys() & other.training.keys())

    def applied_to(self, plan: Plan) -> Plan:
        def changed(settings: Any, fields: Mapping[str, Any]) -> Any:
            return settings and replace(settings, **{name: Value(new, Origin(name)) for name, new in fields.items()})

        process = plan.process
        engine, training = changed(process.engine, self.engine), changed(process.training, self.training)
        return replace(plan, process=replace(process, engine=engine, training=training))


def smallest_change(plan: Plan, problem: Problem) -> str:
    """One that leaves room to spare, or failing that, one that at least could fit."""
    assert plan.cards
    singles = [*_engine_changes(plan), *_training_changes(plan.process), *_more_gpus(plan)]
    if "rollout" not in problem.phase:
        singles = [change for change in singles if change.training]
    other_phases = {other.phase for other in plan.problems} - {problem.phase}
    lead = f"Move the job to free GPUs, or free {plan.cards.name}. To share it, " if plan.cards.used else ""
    barely = None
    for change in sorted(_combined(singles), key=lambda change: change.cost):
        left = [one for one in change.applied_to(plan).problems if one.phase not in other_phases]
        if not left:
            return _fix(lead, change)
        if barely is None and problem.severity is Severity.FAIL and all(one.severity is Severity.WARN for one in left):
            barely = change
    if barely:
        return _fix(lead, barely, "; it will still be tight")
    return _sentence(f"{lead}use a smaller or quantised model, or many more GPUs: no small change fits.")


def _combined(singles: list[Change]) -> Iterator[Change]:
    for number in range(1, _MOST_CHANGES + 1):
        for group in itertools.combinations(singles, number):
            if all(one.goes_with(other) for one, other in itertools.combinations(group, 2)):
                yield sum(group[1:], group[0])


def _fix(lead: str, change: Change, caveat: str = "") -> str:
    return _sentence(f"{lead}{listing(change.advice.split(', '))}{caveat}:") + to_paste(*dict.fromkeys(change.lines))


def _sentence(text: str) -> str:
    return text[0].upper() + text[1:]


def _engine_changes(plan: Plan) -> Iterator[Change]:
    process, engine = plan.process, plan.process.engine
    if engine is None or plan.need is None:
        return
    for share in _SHARES:
        if share != plan.utilization and (line := engine_edit(process, "memory_utilization", share)):
            advice = f"give {plan.engine_name} {share:g} of each GPU"
            # A share close to the whole card leaves nothing for what the engine doesn't count.
            cost = (2.5 if share > 0.9 else 1) + abs(share - plan.utilization)
            yield Change(cost, advice, (line,), {"memory_utilization": share})
    if engine.colocated and known(engine.sleep_mode) is False and (line := edit(engine.sleep_mode, True)):
        yield Change(2, f"let {plan.engine_name} sleep during training", (line,), {"sleep_mode": True})
    yield from _shorter_context(plan)
    yield from _wider_layouts(plan)


def _shorter_context(plan: Plan) -> Iterator[Change]:
    need = plan.need
    assert need and plan.cards
    if plan.process.role is Role.TRAINER or not need.cache.likely:  # a trainer's length follows from its data
        return
    spare = plan.share.size - need.weights.likely - engine_room(plan.cards.total)
    tokens = need.tokens * spare // need.cache.likely // _SHORTEST_CONTEXT * _SHORTEST_CONTEXT
    if 0 < tokens < need.tokens and (line := engine_edit(plan.process, "max_model_len", tokens)):
        advice = f"limit prompt plus response to {tokens} tokens"
        yield Change(2 if tokens >= 4 * _SHORTEST_CONTEXT else 6, advice, (line,), {"max_model_len": tokens})


def _wider(process: Process, tp: int) -> Change:
    engine = process.engine or Engine()
    advice = f"split the engine over {tp * (known(engine.pp) or 1)} GPUs"
    return Change(
        3 + math.log2(max(1, tp / (known(engine.tp) or 1))), advice, (engine_edit(process, "tp", tp),), {"tp": tp}
    )


def _wider_layouts(plan: Plan) -> Iterator[Change]:
    process, engine = plan.process, plan.process.engine
    assert engine and plan.cards
    tp, pp = known(engine.tp) or 1, known(engine.pp) or 1
    per_node = (known(process.gpus) if process.spans_nodes else plan.cards.count) or max(NODE_GPUS, tp)
    if engine.colocated:
        gpus = sharing_gpus(process) or 1
        sizes = [wider for wider in tensor_parallel_sizes(plan.model, gpus) if gpus % wider == 0]
    else:
        sizes = tensor_parallel_sizes(plan.model, per_node)
    yield from (_wider(process, wider) for wider in sizes if wider > tp)
    has_pp = process.framework in (None, "vllm", "sglang")  # the trainers have none for rollouts
    if not has_pp or engine.colocated or not sizes:
        return
    widest = sizes[-1]
    for stages in range(max(2, tp * pp // widest + 1), min(16, plan.model.layers or 16) + 1):
        nodes = math.ceil(stages / (per_node // widest))
        lines = [engine_edit(process, "tp", widest), engine_edit(process, "pp", stages)]
        lines += [engine_edit(process, "executor", "ray")] if nodes > 1 and engine.kind == "vllm" else []
        advice = f"use TP {widest} within a node and PP {stages} across {count(nodes, 'node')}"
        yield Change(4 + math.log2(widest * stages / (tp * pp)), advice, tuple(lines), {"tp": widest, "pp": stages})


def _training_changes(process: Process) -> Iterator[Change]:
    training = process.training
    if training is None:
        return

    def change(cost: float, advice: str, name: str, new: object) -> list[Change]:
        lines = training_edits(process, name) if known(getattr(training, name)) != new else ()
        return [Change(cost, advice, lines, training={name: new})] if lines else []

    sharding = known(training.sharding)
    shard = [] if sharding == "megatron" else change(2, "shard the weights with ZeRO stage 3", "sharding", "zero3")
    offload = change(4, "offload the optimiser to the CPU", "offload_optimizer", True)
    if process.framework == "verl":
        offload = [] if sharding == "megatron" else offload
        yield from change(3, "offload the weights to the CPU", "offload_params", True) if offload else ()
    # Plain data parallelism has nowhere to offload to.
    yield from [*shard, *(offload if sharding != "none" else ()), *(one + other for one in shard for other in offload)]
    yield from change(12, f"train a LoRA adapter of rank {LORA_RANK}", "lora_rank", LORA_RANK)


def _more_gpus(plan: Plan) -> Iterator[Change]:
    process, engine, gpus = plan.process, plan.process.engine, sharing_gpus(plan.process)
    if not (process.training and gpus):
        return
    for factor in (2, 4, 8, 16, 32):
        more = gpus * factor
        lines = more_gpus_edits(process, more)
        change = Change(6 + math.log2(factor), f"train on {more} GPUs", lines, training={"shard_gpus": more})
        yield change
        # They also let a colocated engine be split wider than it could be before.
        sizes = [tp for tp in tensor_parallel_sizes(plan.model, NODE_GPUS) if tp > gpus and more % tp == 0]
        if engine and engine.colocated and sizes:
            yield change + _wider(process, sizes[-1])

"""The changes to a job's settings that could save memory, each spelt as that job takes it."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from rldoctor.plugin import (
    Engine,
    Offload,
    Origin,
    Process,
    Role,
    Sharding,
    Split,
    Training,
    Value,
    count,
    edit,
    engine_edit,
    known,
)
from rldoctor.plugin.rules import tensor_parallel_sizes

from .cards import NODE_GPUS
from .phases import engine_room, sleep_setting
from .plan import Plan
from .state import all_gpus, sharing_gpus

_SHARES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95)
_SHORTEST_CONTEXT = 1024
_LORA_RANK = 16
# By the key in `Training.edits`: the cost, the advice, and the new values of Training's fields.
_SWITCHES: dict[str, tuple[float, str, dict[str, object]]] = {
    "sync_gathers_model": (1, "sync the weights one layer at a time", {"sync_gathers_model": False}),
    "checkpointing": (1.5, "turn on gradient checkpointing", {"checkpointing": True}),
    "fused_loss": (2.2, "use the fused loss", {"fused_loss": True}),
    "sharding": (2, "shard the weights with ZeRO stage 3", {"sharding": Sharding.ZERO3, "fp32_optimizer": True}),
    "offload_params": (3, "offload the weights to the CPU", {"offload_params": True}),
    "offload_optimizer": (4, "offload the optimiser to the CPU", {"offload_optimizer": True}),
    "optimizer_away": (
        5,
        "run the optimiser on the CPU",
        {"offload_optimizer": True, "optimizer_away": Offload.ALWAYS},
    ),
    "lora_rank": (12, f"train a LoRA adapter of rank {_LORA_RANK}", {"lora_rank": _LORA_RANK}),
}
_PLAIN_FIELDS = ("fp32_optimizer", "optimizer_away", "split", "sync_gathers_model")


@dataclass(frozen=True)
class Change:
    """An edit of the job that saves memory.

    `cost` ranks what the user gives up: a number first, then speed, then more GPUs, then what is trained.
    """

    cost: float = 0
    advice: tuple[str, ...] = ()
    lines: tuple[str, ...] = ()
    engine: Mapping[str, Any] = field(default_factory=dict)
    training: Mapping[str, Any] = field(default_factory=dict)

    def __add__(self, other: "Change") -> "Change":
        engine, training = {**self.engine, **other.engine}, {**self.training, **other.training}
        return Change(self.cost + other.cost, self.advice + other.advice, self.lines + other.lines, engine, training)

    def goes_with(self, other: "Change") -> bool:
        return not (self.engine.keys() & other.engine.keys() or self.training.keys() & other.training.keys())

    def applied_to(self, plan: Plan) -> Plan:
        def changed(settings: Any, fields: Mapping[str, Any]) -> Any:
            values = {name: new if name in _PLAIN_FIELDS else Value(new, Origin(name)) for name, new in fields.items()}
            return replace(settings, **values) if values else settings

        process = plan.process
        if (gpus := self.training.get("shard_gpus")) is not None:
            process = replace(process, gpus=Value(gpus, Origin("gpus")), nodes=None)
        engine, training = changed(process.engine, self.engine), changed(process.training, self.training)
        return replace(plan, process=replace(process, engine=engine, training=training))


def engine_changes(plan: Plan) -> Iterator[Change]:
    process, engine = plan.process, plan.process.engine
    if engine is None or plan.need is None:
        return
    for share in _SHARES:
        if share != plan.utilization and (line := engine_edit(process, "memory_utilization", share)):
            advice = f"give {plan.engine_name} {share:g} of each GPU"
            # A share close to the whole card leaves nothing for what the engine doesn't count.
            cost = (2.5 if share > 0.9 else 1) + abs(share - plan.utilization)
            yield Change(cost, (advice,), (line,), {"memory_utilization": share})
    sleep = sleep_setting(engine)
    if engine.colocated and known(sleep) is False and (line := edit(sleep, True)):
        advice = f"let {plan.engine_name} sleep during training"
        yield Change(2, (advice,), (line,), {"sleep_mode": True, "frees_memory": True})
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
        yield Change(2 if tokens >= 4 * _SHORTEST_CONTEXT else 6, (advice,), (line,), {"max_model_len": tokens})


def _wider(process: Process, tp: int) -> Change:
    engine = process.engine or Engine()
    advice = f"split the engine over {tp * (known(engine.pp) or 1)} GPUs"
    cost = 3 + math.log2(max(1, tp / (known(engine.tp) or 1)))
    return Change(cost, (advice,), (engine_edit(process, "tp", tp),), {"tp": tp})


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
    # The trainers have no PP for rollouts, and neither have their own servers.
    has_pp = process.role is not Role.TRAINER and process.framework in (None, engine.kind)
    if not has_pp or engine.colocated or not sizes:
        return
    widest = sizes[-1]
    for stages in range(max(2, tp * pp // widest + 1), min(16, plan.model.layers or 16) + 1):
        nodes = math.ceil(stages / (per_node // widest))
        lines = [engine_edit(process, "tp", widest), engine_edit(process, "pp", stages)]
        lines += [engine_edit(process, "executor", "ray")] if nodes > 1 and engine.kind == "vllm" else []
        advice = f"use TP {widest} within a node and PP {stages} across {count(nodes, 'node')}"
        yield Change(4 + math.log2(widest * stages / (tp * pp)), (advice,), tuple(lines), {"tp": widest, "pp": stages})


def training_changes(plan: Plan) -> Iterator[Change]:
    training = plan.process.training
    if training is None:
        return
    switches = {name: change for name in _SWITCHES if (change := _switch(training, name))}
    if known(training.sharding) == Sharding.NONE:  # plain data parallelism has nowhere to offload to
        offloads = [switches.pop(name) for name in list(switches) if "offload_optimizer" in _SWITCHES[name][2]]
        yield from (switches["sharding"] + offload for offload in offloads if "sharding" in switches)
    yield from switches.values()
    yield from _split_sequences(plan, training)
    yield from _more_gpus(plan, training)


def _switch(training: Training, name: str) -> Change | None:
    cost, advice, values = _SWITCHES[name]
    lines = tuple(line.replace("{rank}", str(_LORA_RANK)) for line in training.edits.get(name, ()))
    if name == "optimizer_away":
        is_on = known(training.offload_optimizer) and training.optimizer_away is Offload.ALWAYS
    else:
        current = getattr(training, name)
        is_on = (current if name in _PLAIN_FIELDS else known(current)) == values[name]
    return Change(cost, (advice,), lines, training=values) if lines and not is_on else None


def _split_sequences(plan: Plan, training: Training) -> Iterator[Change]:
    split, gpus = training.split, all_gpus(plan.process) or 1
    available = gpus // (split.tensor * split.pipeline) if split else gpus
    now = known(training.sequence_parallel) or 1
    for size in tensor_parallel_sizes(plan.model, available):  # it divides the heads in the same way
        if size > now and available % size == 0 and (line := edit(training.sequence_parallel, size)):
            advice = f"split each sequence over {size} GPUs"
            yield Change(3 + math.log2(size / now), (advice,), (line,), training={"sequence_parallel": size})


def _more_gpus(plan: Plan, training: Training) -> Iterator[Change]:
    process, engine, gpus = plan.process, plan.process.engine, sharing_gpus(plan.process)
    if not gpus:
        return
    if gpus < (everyone := all_gpus(process) or 0) and (line := edit(training.shard_gpus, everyone)):
        yield Change(2, (f"shard over all {everyone} GPUs",), (line,), training={"shard_gpus": everyone})
        return
    if (wider := _wider_split(plan, training, gpus)).lines:
        yield wider
    for factor in (2, 4, 8, 16, 32):
        more = gpus * factor
        lines = _gpu_edits(process, more) if training.on_all_gpus else ()
        change = Change(6 + math.log2(factor), (f"train on {more} GPUs",), lines, training={"shard_gpus": more})
        change += _wider_split(plan, training, more)
        yield change
        # They also let a colocated engine be split wider than it could be before.
        sizes = [tp for tp in tensor_parallel_sizes(plan.model, NODE_GPUS) if tp > gpus and more % tp == 0]
        if engine and engine.colocated and sizes:
            yield change + _wider(process, sizes[-1])


def _wider_split(plan: Plan, training: Training, gpus: int) -> Change:
    """Widen Megatron's parallel sizes, beyond which it does not spread its weights however many GPUs it has."""
    model, now = plan.model, training.split
    if now is None or not training.edits.get("split"):
        return Change()
    gpus = max(1, gpus // (known(training.sequence_parallel) or 1))
    if model.experts:
        stage = max(1, gpus // now.pipeline)
        new = replace(now, expert=math.gcd(stage, model.experts), expert_tensor=1)
    else:
        tensor = math.gcd(gpus, NODE_GPUS, model.kv_heads or 1)
        new = Split(tensor, math.gcd(gpus // tensor, model.layers or 1))
    sizes = {f"{{{name}}}": size for name, size in asdict(new).items() if size and size != getattr(now, name)}
    lines = tuple(
        line.replace(name, str(size))
        for line in training.edits["split"]
        for name, size in sizes.items()
        if name in line
    )
    return Change(2.5, ("widen Megatron's parallel sizes",), lines, training={"split": new}) if lines else Change()


def _gpu_edits(process: Process, gpus: int) -> tuple[str, ...]:
    """Spell the edits that give the process this many GPUs, filling the node before adding others."""
    per_node, nodes = process.gpus, process.nodes
    if not (per_node and per_node.value):
        return ()
    each = (
        min(gpus, NODE_GPUS) if NODE_GPUS % per_node.value == 0 and gpus % min(gpus, NODE_GPUS) == 0 else per_node.value
    )
    counts_all_nodes = per_node.origin.setting.endswith("num_processes")
    wanted: tuple[tuple[Value[int] | None, int], ...] = (
        (per_node, gpus if counts_all_nodes else each),
        (nodes, gpus // each),
    )
    return tuple(edit(setting, number) for setting, number in wanted if known(setting) != number)

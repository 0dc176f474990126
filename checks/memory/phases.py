"""What each of a job's GPUs must hold in each phase of a step. docs/memory.md gives the arithmetic."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, cast

from rldoctor.plugin import Engine, Pass, Process, Sharding, Value, Work, known
from rldoctor.plugin.rules import Model

from .activations import Moment, Workload
from .engine import EngineNeed, engine_need
from .micro_batches import tokens_of
from .sizes import GIB, Part
from .state import State, all_gpus, sharing_gpus

LOAD, SYNC, ROLLOUT = "load", "weight sync", "rollout"
CUDA_CONTEXT = GIB // 2
_NCCL_BUFFERS = GIB
# An engine's activations while it runs; its context and CUDA graphs while it sleeps.
_ENGINE_ROOM = 2 * GIB
# What the allocator can't reuse, as a part of the tensors that come and go.
_FRAGMENTATION = 0.1
# For activations that can't be worked out, as a part of the card.
_ALLOWANCE = 0.1
# How much of its share an engine may leave untouched, for a peak that it measured and never meets again.
_UNTOUCHED_BYTES = 8 * GIB
_UNTOUCHED_PART = 0.25


@dataclass(frozen=True)
class Phase:
    """What one GPU holds at one time."""

    name: str
    parts: tuple[Part, ...]
    micro_batch: Pass | None = None
    serves: bool = False  # an engine holds its KV cache

    @property
    def least(self) -> int:
        return sum(part.least for part in self.parts)

    @property
    def likely(self) -> int:
        return sum(part.likely for part in self.parts)

    @property
    def is_the_engines(self) -> bool:
        return self.name in (SYNC, ROLLOUT)


class Share(NamedTuple):
    """The memory that an engine sets aside. One that `adapts` takes less where less is free."""

    size: int
    adapts: bool = False


def within_reason(process: Process) -> Process:
    """Make unknown each number that no job could mean, so that the arithmetic can trust the rest."""

    def bounded(settings: Any, lowest: int, *fields: str) -> Any:
        values = {name: value for name in fields if (value := getattr(settings, name, None))}
        absurd = {
            name: one for name, one in values.items() if one.value is not None and not lowest <= one.value < 2**31
        }
        unknown = {name: replace(one, value=None, why_unknown="it is no usable size") for name, one in absurd.items()}
        return settings and replace(settings, **unknown)

    engine = bounded(process.engine, 1, "tp", "pp", "dp", "max_model_len")
    training = bounded(process.training, 1, "shard_gpus", "quantized_bits", "response_tokens", "sequence_parallel")
    if training := bounded(training, 0, "lora_rank", "prompt_tokens"):
        passes = (bounded(one, 1, "sequences", "token_budget") for one in training.passes)
        passes = (one if 0 < (one.batch or 0) < 2**31 else replace(one, batch=None) for one in passes)
        training = replace(training, passes=tuple(passes))
    return replace(cast(Process, bounded(process, 1, "gpus", "nodes")), engine=engine, training=training)


def least_bytes_per_gpu(process: Process, model: Model) -> int | None:
    """A lower bound for the process's fullest GPU, whatever its size. None where the need is unknown."""
    return max((phase.least for phase in phases(within_reason(process), model, None, 0, Share(0))), default=None)


def engine_room(card: int) -> int:
    return min(_ENGINE_ROOM, int(card * _ALLOWANCE))


def sleep_setting(engine: Engine) -> Value[bool] | None:
    return engine.frees_memory if known(engine.sleep_mode) is not False and engine.frees_memory else engine.sleep_mode


def phases(process: Process, model: Model, critic: Model | None, card: int, share: Share) -> list[Phase]:
    """List what each GPU holds in each phase, on cards of `card` bytes.

    `critic` is the critic's own model, where that is at hand. What can't be sized is left out.
    """
    trainer = _Trainer.of(process, model, critic, card)
    need, engine = engine_need(process, model), process.engine
    if need is None or engine is None:
        return trainer.phases() if trainer else []
    if trainer is None or not engine.colocated:
        return [*(trainer.phases() if trainer else []), Phase(ROLLOUT, _serving(need, card, share.size), serves=True)]
    # An engine that adapts counts the weights that are there when it starts as part of its share.
    size = share.size - (int(trainer.usual.weights(in_use=False)) if share.adapts else 0)
    weights, cache, room = _serving(need, card, size)
    if known(sleep_setting(engine)) is not False:
        woken = (weights, replace(cache, least=0)) if trainer.training.sync_wakes_cache else (weights,)
        return [
            *trainer.phases(sleeping_engine=room.likely),
            trainer.syncing(woken, room.likely),
            Phase(ROLLOUT, (*trainer.resting(), weights, cache, room), serves=True),
        ]
    taken = 0 if share.adapts else size - max(_UNTOUCHED_BYTES, int(size * _UNTOUCHED_PART))
    cache = replace(cache, least=max(cache.least, taken - weights.likely))
    load, *steps = trainer.phases()
    return [
        load,
        *(
            replace(one, name=f"{one.name} and {ROLLOUT}", parts=(*one.parts, weights, cache), serves=True)
            for one in steps
        ),
    ]


def _serving(need: EngineNeed, card: int, share: int) -> tuple[Part, Part, Part]:
    room = engine_room(card)
    cache = max(need.cache.likely, share - need.weights.likely - room)  # it fills the rest of the share
    return need.weights, replace(need.cache, likely=cache), Part("activations", 0, room)


class _Trainer:
    """The trainer's own parts of each phase."""

    def __init__(self, process: Process, usual: State, critic: Model | None, card: int) -> None:
        self.training, self.usual, self.card = usual.training, usual, card
        self.gpus = all_gpus(process) or usual.gpus
        self.critic = critic or usual.model
        named = self.training.critic_model
        self.critic_is_a_guess = critic is None and named is not None and named.value != known(process.model)

    @classmethod
    def of(cls, process: Process, model: Model, critic: Model | None, card: int) -> "_Trainer | None":
        training = process.training
        if training is None or not model.parameters:
            return None
        gpus = sharing_gpus(process) or (1 if known(training.sharding) == Sharding.NONE else None)
        return cls(process, State(training, model, gpus, cheapest=False), critic, card) if gpus else None

    def phases(self, sleeping_engine: int = 0) -> list[Phase]:
        # Megatron makes its gradient buffer with the model, on the card, before anything can be offloaded.
        loaded = self._state(weights=True, gradients=self.usual.is_megatron, optimizer=None)
        load = Phase(LOAD, _present(*loaded, self._overhead(0)))
        return [load, *(self._phase(one, sleeping_engine) for one in self.training.passes or (Pass(),))]

    def resting(self) -> tuple[Part, ...]:
        """What the trainer holds while the engine runs.

        Frameworks may move it away unasked, so none of it is certain.
        """
        held = sum(part.likely for part in (*self._state(), *self._others()))
        return _present(Part("trainer's state", 0, held), self._overhead(0))

    def syncing(self, woken: tuple[Part, ...], sleeping_engine: int) -> Phase:
        """The weights are back, and the largest tensor is gathered whole."""
        state = self.usual
        weights, *others = (replace(part, least=0) for part in (*self._state(weights=True), *self._others()))
        buffers = weights.likely * (self.training.sync_copies - 1) + state.model.embedding_size * state.element
        held = _present(weights, *others, self._overhead(sleeping_engine))
        moments = [(Part("buffers", 0, buffers), *woken)]
        if self.training.sync_gathers_model and state.gpus > 1:
            moments.append((Part("gathered model", 0, int(state.parameters * state.element)),))
        return max((Phase(SYNC, (*held, *parts)) for parts in moments), key=lambda phase: phase.likely)

    def _phase(self, one: Pass, sleeping_engine: int) -> Phase:
        is_critic = one.work is Work.CRITIC_UPDATE
        trains = one.work is Work.UPDATE
        state = self._state(
            weights=one.work in (Work.UPDATE, Work.SCORE, Work.GENERATE), gradients=trains, optimizer=trains
        )
        working = self._working(one, self._as_critic(self.usual) if is_critic else self.usual)
        overhead = self._overhead(sleeping_engine + int(_FRAGMENTATION * sum(part.likely for part in working)))
        return Phase(one.work.value, _present(*state, *self._others(one.work), *working, overhead), one)

    def _working(self, one: Pass, state: State) -> list[Part]:
        tokens = tokens_of(one, self.training, self.gpus)
        if tokens is None:
            return [Part("activations", 0, int(self.card * _ALLOWANCE))]
        workload = Workload(state, one, tokens)
        # A step's only micro batch is gone by the time that its gradients are whole.
        overlaps = tokens.is_one_of_several or one.work is not Work.UPDATE
        certain = workload.certain() if overlaps else Moment()
        amounts = zip(Moment._fields, certain, workload.fullest(), strict=True)
        return [Part(name, int(min(least, likely)), int(likely)) for name, least, likely in amounts]

    def _state(self, weights: bool = False, gradients: bool = False, optimizer: bool | None = False) -> list[Part]:
        """The weights, gradients and optimiser's state.

        Each flag says whether that part is in use. The optimiser is None before it has any state.
        """
        return [
            self._part("weights", lambda state: state.weights(weights)),
            self._part("gradients", lambda state: state.gradients(gradients)),
            self._part("optimiser", lambda state: 0 if optimizer is None else state.optimizer(optimizer)),
        ]

    def _others(self, work: Work | None = None) -> list[Part]:
        def critic(actor: State) -> float:
            state = self._as_critic(actor)
            if state.cheapest and (self.critic_is_a_guess or state.is_megatron):  # there it has a split of its own
                return 0
            if work is Work.CRITIC_UPDATE and not state.cheapest:
                return state.weights(True) + state.gradients(True) + state.optimizer(True)
            return state.at_rest() if known(self.training.critic) else 0

        return [
            self._part("reference", lambda state: state.reference(work is Work.REFERENCE_SCORE)),
            self._part("critic", critic),
        ]

    def _as_critic(self, actor: State) -> State:
        return actor._replace(model=self.critic, has_head=False)

    def _part(self, name: str, amount: Callable[[State], float]) -> Part:
        likely = int(amount(self.usual))
        return Part(name, min(likely, int(amount(self.usual._replace(cheapest=True)))), likely)

    def _overhead(self, more: int) -> Part:
        return Part("overhead", 0, CUDA_CONTEXT + (_NCCL_BUFFERS if self.gpus > 1 else 0) + more)


def _present(*parts: Part) -> tuple[Part, ...]:
    return tuple(part for part in parts if part.likely)

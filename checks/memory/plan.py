"""Judge one process's budget against its cards. It is pure, so that a changed process can be judged again."""

from dataclasses import dataclass
from functools import cached_property

from packaging.version import Version

from rldoctor.plugin import Evidence, Padding, Process, Severity, Training, Value, known, size
from rldoctor.plugin.machine import VISIBLE_DEVICES
from rldoctor.plugin.rules import Model

from ..executor.vllm_rules import NEWEST_KNOWN
from .cards import NODE_GPUS, Cards
from .engine import EngineNeed, engine_need
from .micro_batches import lengths, setting_of, tokens_of
from .phases import CUDA_CONTEXT, LOAD, ROLLOUT, SYNC, Phase, Share, engine_room, phases
from .sizes import GIB
from .state import all_gpus, sharing_gpus

# vLLM's releases, from `config/cache.py` and `v1/worker/`.
_TESTS_FREE_MEMORY = (0, 9, 1)
_EXTENSIBLE_CACHE = (0, 34)
_DEFAULT_UTILIZATION = ((_EXTENSIBLE_CACHE, 1.0), ((0, 20), 0.92), ((0,), 0.9))
_USUAL_UTILIZATION = 0.9
# NVML's total includes the driver's reserve, and CUDA's, which vLLM takes its share of, does not.
_DRIVER_RESERVE = GIB
_SUBJECTS = {LOAD: "loading", SYNC: "the weight sync"}


@dataclass(frozen=True)
class Problem:
    cause: str
    severity: Severity
    phase: Phase
    message: str
    figures: tuple[Evidence, ...]
    settings: tuple[Value[object] | None, ...]


@dataclass(frozen=True)
class Plan:
    process: Process
    model: Model
    cards: Cards | None
    vllm: Version | None
    critic: Model | None = None  # where it is a model of its own, and on this machine

    @property
    def engine_name(self) -> str:
        return "SGLang" if self.process.engine and self.process.engine.kind == "sglang" else "vLLM"

    @property
    def _release(self) -> tuple[int, ...]:
        """The release of its vLLM; empty where the engine is not a vLLM of known version."""
        return self.vllm.release if self.vllm and self.engine_name == "vLLM" else ()

    @property
    def vllm_is_unfamiliar(self) -> bool:
        return self._release[:2] > NEWEST_KNOWN

    @cached_property
    def _certain_utilization(self) -> float | None:
        setting = self.process.engine.memory_utilization if self.process.engine else None
        if setting:
            return setting.value if setting.value and 0 < setting.value <= 1 else None
        if self.process.framework is None:
            return None
        return next((default for since, default in _DEFAULT_UTILIZATION if self._release >= since), None)

    @property
    def utilization(self) -> float:
        return self._certain_utilization or _USUAL_UTILIZATION

    @cached_property
    def _tests_free_memory(self) -> bool:
        on_v0 = self._release < (0, 11) and known(self.process.env.get("VLLM_USE_V1")) == "0"
        return _TESTS_FREE_MEMORY <= self._release < _EXTENSIBLE_CACHE and not on_v0

    @cached_property
    def share(self) -> Share:
        cards = self.cards or Cards(0)
        adapts = not (self._tests_free_memory and self._certain_utilization)
        return Share(min(int(cards.total * self.utilization), cards.free), adapts)

    @cached_property
    def need(self) -> EngineNeed | None:
        return engine_need(self.process, self.model)

    @cached_property
    def phases(self) -> list[Phase]:
        return phases(self.process, self.model, self.critic, self.cards.total if self.cards else 0, self.share)

    @cached_property
    def fullest(self) -> Phase:
        return max(self.phases, key=lambda phase: phase.likely)

    @cached_property
    def problems(self) -> list[Problem]:
        """The worst one of the trainer's phases and the worst of the engine's; failures first."""
        found = [problem for phase in self.phases if self.cards for problem in self._problems(phase, self.cards)]
        found.sort(key=lambda problem: (problem.severity is not Severity.FAIL, -problem.phase.likely))
        sides = dict.fromkeys(problem.phase.is_the_engines for problem in found)
        return [next(problem for problem in found if problem.phase.is_the_engines == side) for side in sides]

    @property
    def reported(self) -> list[Problem]:
        """A failure leaves out the warnings, which its fix mends too where it can."""
        return [problem for problem in self.problems if problem.severity is self.problems[0].severity]

    def _problems(self, phase: Phase, cards: Cards) -> list[Problem]:
        need = self.need if phase.serves else None
        found = [self._overflow(phase, cards, need)]
        if need:
            found += [self._start_up_test(phase, cards), self._small_share(phase, cards, need)]
        return [problem for problem in (*found, self._tight(phase, cards)) if problem]

    def _doubt(self, phase: Phase, cards: Cards) -> str:
        """Why the job may get by although its least need doesn't fit, as a clause that follows "unless"."""
        engine, training = self.process.engine, self.process.training
        if self.process.conditional:
            return "the script never reaches this command"
        unmodelled = engine.unmodelled if engine and (phase.serves or phase.is_the_engines) else ()
        if training and not phase.is_the_engines:
            unmodelled += training.unmodelled
            if phase.least <= cards.free * self._spread_over(cards):
                return "it spreads its model over all the GPUs that it sees"
        return f"{unmodelled[0].setting}, which is not counted here, saves enough" if unmodelled else ""

    def _spread_over(self, cards: Cards) -> int:
        """The GPUs that a lone process may load its model over. Else 0."""
        process = self.process
        if not (process.training and process.training.may_spread) or sharing_gpus(process) != 1:
            return 0
        visible = known(process.env.get(VISIBLE_DEVICES))
        seen = cards.count or (len(visible.split(",")) if visible else NODE_GPUS)
        return seen if seen > 1 else 0

    def _overflow(self, phase: Phase, cards: Cards, need: EngineNeed | None) -> Problem | None:
        # A cache that doesn't fit is vLLM's own refusal, and no out-of-memory error.
        least = need.weights.least if need and phase.name == ROLLOUT else phase.least
        if least <= cards.free:
            return None
        what = "the weights alone" if phase.name == ROLLOUT else _subject(phase)
        message = f"For {self.model.name}, {what} will take at least {size(least)} on each GPU, but {_room(cards)}."
        doubt = self._doubt(phase, cards)
        message += (
            f" The job may run out of GPU memory, unless {doubt}." if doubt else " The job will run out of GPU memory."
        )
        cause = "gpu-occupied" if least <= cards.total else "gpu-oom"
        figures = (_sum(phase, "least"), *self._micro_batch(phase))
        return Problem(cause, _fail_if(not doubt), phase, message, figures, self._settings(phase))

    def _start_up_test(self, phase: Phase, cards: Cards) -> Problem | None:
        wanted = int(cards.total * self.utilization)
        if not self._tests_free_memory or wanted <= cards.free - CUDA_CONTEXT:
            return None
        certain = self._certain_utilization and (cards.total - _DRIVER_RESERVE) * self.utilization > cards.free
        certain = certain and not self._doubt(phase, cards)
        message = (
            f"vLLM {self.vllm} starts only if its share of {self.utilization:g} ({size(wanted)}) is free, and "
            f"{_room(cards)}. It {'will' if certain else 'may'} stop with "
            "'Free memory on device is less than desired GPU memory utilization'."
        )
        figures = (
            Evidence(f"{cards.name}: {size(cards.free)} of {size(cards.total)} free; vLLM wants {size(wanted)}"),
        )
        cause = "gpu-occupied" if cards.used else "gpu-oom"
        return Problem(cause, _fail_if(bool(certain)), phase, message, figures, self._settings(phase))

    def _small_share(self, phase: Phase, cards: Cards, need: EngineNeed) -> Problem | None:
        share, asked = self.share.size, int(cards.total * self.utilization)
        least, likely = need.weights.least + need.cache.least, need.weights.likely + need.cache.likely
        if likely + engine_room(cards.total) <= share:
            return None
        # A later release may shorten the context by itself, but it can't shrink the weights.
        unavoidable = need.weights.least if self.vllm_is_unfamiliar else least
        certain = unavoidable > (share if self._certain_utilization else cards.free)
        certain = certain and not self._doubt(phase, cards)
        sequence = f" and one sequence of {need.tokens} tokens" if need.cache.likely else ""
        message = f"{self.engine_name} gets {size(share)} of {cards.name}, and the weights{sequence} take "
        if certain:
            message += f"at least {size(least)}. With no room for its KV cache, it will refuse to start."
        else:
            message += f"about {size(likely)}. With activations on top, too little may be left for its KV cache."
        figures = (
            Evidence(f"weights {size(need.weights.likely)}; KV cache for one sequence {size(need.cache.likely)}"),
            Evidence(f"its share is {self.utilization:g} of {size(cards.total)}, of which {size(cards.free)} is free"),
        )
        cause = "gpu-occupied" if likely + engine_room(cards.total) <= asked else "kv-cache-too-small"
        return Problem(cause, _fail_if(certain), phase, message, figures, self._settings(phase))

    def _tight(self, phase: Phase, cards: Cards) -> Problem | None:
        if phase.likely <= cards.free:
            return None
        message = (
            f"For {self.model.name}, {_subject(phase)} will probably take {size(phase.likely)} on each GPU, but "
            f"{_room(cards)}. The job may run out of GPU memory."
        )
        figures = (_sum(phase, "likely"), *self._micro_batch(phase))
        return Problem("gpu-oom", Severity.WARN, phase, message, figures, self._settings(phase))

    def _micro_batch(self, phase: Phase) -> list[Evidence]:
        one, training = phase.micro_batch, self.process.training
        tokens = tokens_of(one, training, all_gpus(self.process) or 1) if one and training else None
        if not (tokens and training):
            return []
        length = sum(lengths(training))
        if tokens.is_certain:
            return [Evidence(f"a micro batch has {tokens.total:.0f} tokens, since each sequence is padded to {length}")]
        if one and one.token_budget and one.padding is Padding.FULL:
            why = f"if sequences are short: the budget counts real tokens, and each sequence is padded to {length}"
            return [Evidence(f"a micro batch has about {tokens.total:.0f} tokens, {why}")]
        return [Evidence(f"the fullest micro batch has about {tokens.total:.0f} tokens, if sequences reach {length}")]

    def _settings(self, phase: Phase) -> tuple[Value[object] | None, ...]:
        engine, training = self.process.engine, self.process.training or Training()
        settings: list[Value[object] | None] = [setting_of(phase.micro_batch)] if phase.micro_batch else []
        if not phase.is_the_engines:
            settings += [training.shard_gpus or self.process.gpus]
        if engine and (phase.serves or phase.is_the_engines):
            settings += [engine.memory_utilization, engine.tp, engine.max_model_len]
        return tuple(settings)


def _subject(phase: Phase) -> str:
    return _SUBJECTS.get(phase.name, phase.name)


def _fail_if(certain: bool) -> Severity:
    return Severity.FAIL if certain else Severity.WARN


def _room(cards: Cards) -> str:
    if cards.used:
        return f"{cards.name} has only {size(cards.free)} of its {size(cards.total)} free"
    return f"{cards.name} has only {size(cards.total)}"


def _sum(phase: Phase, bound: str) -> Evidence:
    terms = " + ".join(f"{part.name} {size(amount)}" for part in phase.parts if (amount := getattr(part, bound)))
    return Evidence(f"{terms} = {size(getattr(phase, bound))} on each GPU")

"""From 0.7: verl's agent loop renders the prompt, asks a server, and has a reward worker score the answer."""

from __future__ import annotations

import copy
import importlib
import inspect
import logging
import uuid
from collections.abc import Sequence
from typing import Any

from rldoctor.probes import rehearsal

from .rollouts import Prompt, completion_ids
from .rows import Row
from .trainer import Trainer

_MODULE = "verl.experimental.agent_loop.agent_loop"
_MOST_TURNS = 100


class _Server:
    """Stands for the rollout server: it gives one answer to whatever it is asked."""

    def __init__(self, answer: list[int]) -> None:
        self.answer = answer
        self.asked: list[list[int]] = []

    async def generate(self, request_id: str = "", *, prompt_ids: list[int], **_: Any) -> Any:
        from verl.workers.rollout.replica import TokenOutput

        self.asked.append(list(prompt_ids))
        if len(self.asked) > _MOST_TURNS:
            rehearsal.stop("the agent loop does not end on made-up answers")
        return TokenOutput(token_ids=self.answer, log_probs=[-1.0] * len(self.answer), stop_reason="completed")


class AgentLoop:
    @staticmethod
    def exists() -> bool:
        try:
            return hasattr(importlib.import_module(_MODULE), "AgentLoopOutput")
        except ModuleNotFoundError as error:
            if _MODULE.startswith(error.name or "?"):
                return False
            raise

    def __init__(self, trainer: Trainer) -> None:
        self._trainer, self._config = trainer, _without_services(trainer.config)
        self._uncut = 0
        self.extra_keys: set[frozenset[str]] = set()
        self.reward_manager: Any = None
        self._worker = self._start_worker()
        importlib.import_module(_MODULE).logger.addFilter(self._note_cut)

    def _start_worker(self) -> Any:
        import ray

        kind = _observed(_worker_class(self._trainer))
        # The other required arguments name the servers, in a form that changes with each release.
        parameters = list(inspect.signature(_constructor(kind)).parameters.values())[2:]
        servers: list[list[Any]] = [[] for parameter in parameters if parameter.default is parameter.empty]
        worker = ray.remote(kind).remote(self._config, *servers)
        worker.instance.reward_loop_worker_handles = None
        return worker

    def _note_cut(self, record: logging.LogRecord) -> bool:
        """From 0.8 an overlong prompt is cut with only this warning, whatever `data.truncation` says."""
        if "left-truncating" in str(record.msg) and isinstance(record.args, tuple):
            self._uncut = self._uncut or int(str(record.args[0]))
        return True

    def prompt(self, row: Row) -> Prompt:
        self._uncut = 0
        server, output = self._run(row, "", validating=False, scoring=False)
        ids = server.asked[0] if server.asked else output.prompt_ids
        return Prompt(ids, self._uncut or len(ids))

    def why_no_rewards(self) -> str | None:
        if self._trainer.has_reward_model:
            return "the reward model needs a GPU"
        if self._trainer.setting("reward") is None and not getattr(self._worker.instance, "use_reward_loop", None):
            return "this trainer scores outside its agent loop"
        return None

    def start_rewards(self) -> None:
        import ray

        worker = self._worker.instance
        handle = getattr(worker, "reward_loop_worker", None)  # in 0.7.0 each agent loop worker starts its own
        if handle is None:
            from verl.experimental.reward_loop import RewardLoopWorker

            handle = ray.remote(RewardLoopWorker).remote(self._config)
            worker.reward_loop_worker_handles = [handle]
        self.reward_manager = getattr(handle.instance, "reward_manager", None) or handle.instance.reward_loop

    def scores(self, rows: Sequence[Row], texts: Sequence[str], validating: bool = False) -> list[Any]:
        outputs = [self._run(row, text, validating, scoring=True)[1] for row, text in zip(rows, texts)]
        self.extra_keys |= {frozenset(output.extra_fields.get("reward_extra_info", ())) for output in outputs}
        return [output.reward_score for output in outputs]

    def _run(self, row: Row, text: str, validating: bool, scoring: bool) -> tuple[_Server, Any]:
        """One row through the worker, with the fields that the trainer adds to it."""
        import ray

        server = _Server(completion_ids(self._trainer, text))
        worker = self._worker.instance
        worker.llm_client = worker.server_manager = server
        worker.scoring = scoring
        fields = {
            name: values[0] for name, values in self._trainer.loader.collate_fn([copy.deepcopy(row.fields)]).items()
        }
        fields = {"agent_name": self._config.actor_rollout_ref.rollout.agent.default_agent_loop, **fields}
        fields["uid"] = str(uuid.uuid4())
        if self._trainer.is_v1:
            fields.update(session_id=0, global_steps=1)
        trajectory = {"step": 1, "sample_index": row.number, "rollout_n": 0, "validate": validating}
        rollout = self._config.actor_rollout_ref.rollout
        sampling = {
            "temperature": rollout.temperature,
            "top_p": rollout.top_p,
            "top_k": rollout.top_k,
            "logprobs": True,
        }
        ray.get(self._worker._run_agent_loop.remote(sampling, trajectory, trace=False, **fields))
        return server, worker.output


def _without_services(config: Any) -> Any:
    """A copy of the settings that needs no teacher model, reward model or tracing service."""
    from omegaconf import OmegaConf

    config = copy.deepcopy(config)
    for key, value in (("distillation.enabled", False), ("actor_rollout_ref.rollout.trace.backend", None)):
        if OmegaConf.select(config, key):
            OmegaConf.update(config, key, value)
    return config


def _worker_class(trainer: Trainer) -> Any:
    if trainer.is_v1:
        kind = importlib.import_module("verl.trainer.ppo.v1.agent_loop_tq").AgentLoopWorkerTQ
    else:
        kind = importlib.import_module(_MODULE).AgentLoopWorker
    return getattr(kind, "__ray_actor_class__", kind)


def _constructor(kind: type) -> Any:
    """The first `__init__` that names its arguments."""
    constructors = (vars(base).get("__init__") for base in kind.__mro__)
    return next(init for init in constructors if init and "config" in inspect.signature(init).parameters)


def _observed(base: Any) -> type:
    class Observed(base):  # type: ignore[misc]
        server_manager = None  # or 0.7 builds one
        scoring = False

        async def _agent_loop_postprocess(self, output: Any, *arguments: Any, **fields: Any) -> Any:
            __tracebackhide__ = True
            self.output = output[-1] if isinstance(output, list) else output
            return await super()._agent_loop_postprocess(output, *arguments, **fields) if self.scoring else None

    return Observed

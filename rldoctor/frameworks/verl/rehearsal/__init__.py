"""The rehearsal of verl, its recipes and its forks. It runs in the job's Python.

The job's own entry point runs, with Ray in one process, until it makes its first resource pool: there every release
from 0.2 to 0.9.1 asks for GPUs. By then it has validated its settings and built its tokenizer and datasets. Sampled
rows then go through the trainer's own prompt and reward path, with completions that are made up.
"""

from __future__ import annotations

import inspect
from types import ModuleType
from typing import Any

from rldoctor.probes import rehearsal
from rldoctor.probes.rehearsal import local_ray

from . import loading, old_keys, prompts, rewards, start
from .agent_loop import AgentLoop
from .reward_fn import RewardFn
from .rollouts import Rollouts
from .rows import sample
from .trainer import Trainer


def prepare(plan: rehearsal.Plan) -> None:
    start.watch()
    loading.watch()
    rehearsal.when_imported("verl.single_controller.ray.base", _take_over_at_the_gpus)


def _take_over_at_the_gpus(base: ModuleType) -> None:
    @rehearsal.wrap(base.RayResourcePool, "__init__")
    def _(*_arguments: Any, **_keywords: Any) -> None:
        start.leave_stages_alone()
        callers = [frame.frame.f_locals.get("self") for frame in inspect.stack(0)]
        trainer = Trainer.among([*callers, *local_ray.instances])  # a task of an event loop has no callers
        if trainer is None:
            rehearsal.stop("this entry point asks for GPUs before it reads its data")
        try:
            _rehearse(trainer)
        except Exception as error:  # the entry point, which is waiting for its pool, is not the one to handle this
            rehearsal.fail(error)


def _rehearse(trainer: Trainer) -> None:
    rehearsal.stage("data", cause="dataset-format")
    loading.judge_size(trainer)
    training = sample(trainer.training_set, trainer)
    has_other_rows = trainer.validates and trainer.setting("data.val_files") != trainer.setting("data.train_files", "")
    validation = sample(trainer.validation_set, trainer) if has_other_rows else []
    rollouts = _rollouts(trainer, training[0].fields)
    prompts.judge(trainer, rollouts, training, validation)
    old_keys.judge(trainer)
    parts = "settings, data and prompts"
    if reason := rollouts.why_no_rewards():
        rehearsal.left_out(f"the reward, since {reason}")
    elif rewards.judge(trainer, rollouts, training, validation):
        parts = "settings, data, prompts and reward"
    rehearsal.finish(f"verl's {parts} work, up to its request for {trainer.gpus}")


def _rollouts(trainer: Trainer, fields: dict[str, Any]) -> Rollouts:
    """Up to 0.6 the dataset tokenizes the prompt. From 0.7 it gives messages, for an agent loop to render."""
    if "input_ids" in fields and trainer.reward_fn is not None:
        return RewardFn(trainer)
    if not AgentLoop.exists():
        rehearsal.stop("this trainer has its own way from rows to rewards")
    rehearsal.stage("agent loop", cause="config-key")
    with trainer.own_rollouts_excused():
        return AgentLoop(trainer)

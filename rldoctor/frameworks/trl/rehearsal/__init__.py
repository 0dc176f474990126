"""TRL's rehearsal, which runs in the job's Python: a whole step of the job's own trainer."""

from __future__ import annotations

from typing import Any

from rldoctor.probes import rehearsal
from rldoctor.probes.rehearsal import trainers

from . import engine
from .script import OneStep

_TRAINERS = {
    "trl.trainer.grpo_trainer": "GRPOTrainer",
    "trl.trainer.rloo_trainer": "RLOOTrainer",
    "trl.trainer.online_dpo_trainer": "OnlineDPOTrainer",
    "trl.experimental.online_dpo.online_dpo_trainer": "OnlineDPOTrainer",
}


def prepare(plan: rehearsal.Plan) -> None:
    # By what it has rather than by its class, since many projects carry a changed copy of TRL's trainer.
    trainers.direct(lambda trainer: OneStep(trainer, plan) if hasattr(trainer, "reward_funcs") else None)
    for module in _TRAINERS:
        rehearsal.when_imported(
            module, lambda module: engine.adapt_trainer(getattr(module, _TRAINERS[module.__name__]), plan)
        )
    for module in ("trl.generation.vllm_client", "trl.extras.vllm_client"):
        rehearsal.when_imported(module, lambda module: engine.adapt_client(module.VLLMClient, plan))
    rehearsal.when_imported("trl.experimental.async_grpo.async_grpo_trainer", _stop_at_async_trainer)
    if plan.target.startswith("trl.scripts."):
        rehearsal.when_imported("trl.scripts.utils", _leave_launchers_flags)
    if plan.world_size != 1:
        # Before 0.18 it is the trainer that checks the batch, with the ranks that are really there.
        rehearsal.excuse("must be evenly divisible by the number of gen", "this release needs all the job's ranks")


def _stop_at_async_trainer(module: Any) -> None:
    @rehearsal.wrap(module.AsyncGRPOTrainer, "__init__")
    def _(*args: Any, **kwargs: Any) -> None:
        rehearsal.stage("trainer")
        rehearsal.stop("AsyncGRPOTrainer needs the job's own running server")


def _leave_launchers_flags(module: Any) -> None:
    """`trl grpo` hands the flags that its script does not know to accelerate (trl/cli/commands/training.py, 1.17)."""

    @rehearsal.wrap(module.TrlParser, "parse_known_args")
    def _(original: Any, *args: Any, **kwargs: Any) -> Any:
        parsed, remaining = original(*args, **kwargs)
        if not remaining:
            return parsed, remaining
        from accelerate.commands.launch import launch_command_parser

        launchers = {"--accelerate_config", *launch_command_parser()._option_string_actions}
        kept, is_launchers = [], False
        for word in remaining:
            if word.startswith("-"):
                is_launchers = word.partition("=")[0] in launchers
            if not is_launchers:
                kept.append(word)
        return parsed, kept

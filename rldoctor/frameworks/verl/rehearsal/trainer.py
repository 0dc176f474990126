"""What the rehearsal needs of a trainer, whichever release, recipe or fork made it."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Iterable
from types import CodeType
from typing import Any

from rldoctor.probes import rehearsal


def setting(config: Any, path: str, default: Any = None) -> Any:
    """The value under a dotted path, of an OmegaConf tree or of dataclasses."""
    for name in path.split("."):
        try:
            config = getattr(config, name)
        except Exception:  # absent, mandatory and unset, or an interpolation that the job may never read
            return default
    return default if config is None else config


class Trainer:
    def __init__(self, trainer: Any) -> None:
        self.own, self.config, self.tokenizer = trainer, trainer.config, trainer.tokenizer
        self.loader = trainer.train_dataloader
        self.training_set = self.loader.dataset
        self.validation_set = setting(trainer, "val_dataloader.dataset", ())
        self.reward_fn = getattr(trainer, "reward_fn", None)

    @classmethod
    def among(cls, objects: Iterable[Any]) -> Trainer | None:
        needs = ("config", "tokenizer", "train_dataloader.dataset")
        return next((cls(one) for one in objects if all(setting(one, name) is not None for name in needs)), None)

    def setting(self, path: str, default: Any = None) -> Any:
        return setting(self.config, path, default)

    @property
    def is_v1(self) -> bool:
        """The default trainer of 0.9. It logs a row that raises, drops it and goes on (v1/agent_loop_tq.py)."""
        return any(kind.__module__.startswith("verl.trainer.ppo.v1.") for kind in type(self.own).__mro__)

    @property
    def validates(self) -> bool:
        return bool(self.setting("trainer.val_before_train", True)) or self.setting("trainer.test_freq", 0) > 0

    @property
    def gpus(self) -> str:
        count = self.setting("trainer.n_gpus_per_node", 0) * self.setting("trainer.nnodes", 0)
        return {0: "GPUs", 1: "its GPU"}.get(count, f"{count} GPUs")

    @property
    def has_reward_model(self) -> bool:
        current = self.setting("reward.reward_model.enable")
        return bool(self.setting("reward_model.enable") if current is None else current)

    @property
    def rolls_out_as_verl_does(self) -> bool:
        """Agent frameworks drive environments of their own, and may never use the dataset's prompt or the reward."""
        if not self.setting("actor_rollout_ref.rollout.agent.agent_loop_manager_class", "verl.").startswith("verl."):
            return False
        for kind in type(self.own).__mro__:
            methods = {name: inspect.unwrap(value) for name, value in vars(kind).items() if inspect.isfunction(value)}
            loops = [method for name, method in methods.items() if name.startswith("fit")]
            if loops and not any("fit" in _names(loop.__code__) for loop in loops):  # it doesn't defer to its base
                called = set().union(*(_names(method.__code__) for method in methods.values()))
                return bool(called & {"generate_sequences", "generate_sequences_single"})
        return False

    def own_rollouts_excused(self) -> contextlib.AbstractContextManager[Any]:
        if self.rolls_out_as_verl_does:
            return contextlib.nullcontext()
        return rehearsal.standing_in("verl's rollouts, in place of this trainer's own")


def _names(code: CodeType) -> set[str]:
    inner = (_names(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return set(code.co_names).union(*inner)

"""Finds reward settings under the keys of 0.7.0, which 0.9's `main_ppo` still accepts, and ignores."""

from __future__ import annotations

import copy
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from rldoctor.probes import rehearsal

from .trainer import Trainer

_FUNCTION = "reward.custom_reward_function.path"


def judge(trainer: Trainer) -> None:
    """An entry point that translates the old keys deletes them. Otherwise verl's own translation says what is lost."""
    migrate = getattr(sys.modules.get("verl.experimental.reward_loop"), "migrate_legacy_reward_impl", None)
    if migrate is None or trainer.setting("custom_reward_function") is None or not trainer.rolls_out_as_verl_does:
        return
    from omegaconf import OmegaConf

    try:
        used, meant = (
            dict(_leaves("reward", OmegaConf.to_container(config.reward)))
            for config in (trainer.config, migrate(copy.deepcopy(trainer.config)))
        )
    except Exception:  # a recipe's settings may lack some of the old keys
        return
    lost = {key: value for key, value in meant.items() if value is not None and value != used.get(key)}
    if not lost:
        return
    # A reward manager of the job's own may read the old key.
    wrong_reward = _FUNCTION in lost and not used[_FUNCTION] and used.get("reward.reward_manager.source") == "register"
    rehearsal.finding(
        "config-key",
        "fail" if wrong_reward else "warn",
        f"This verl ignores custom_reward_function.path: it would never load {lost[_FUNCTION]}, and would train on "
        "its built-in scores."
        if wrong_reward
        else "This verl accepts the old keys of some reward settings, and ignores them.",
        evidence=[f"{key} is {used.get(key)}, not {value}" for key, value in lost.items()],
        fix="Give them under their new keys:"
        + "".join(f"\n  {'' if key in used else '+'}{key}={value}" for key, value in lost.items()),
    )
    if wrong_reward or "reward.reward_model.enable" in lost:
        rehearsal.stop("the reward that verl would load is not the job's")


def _leaves(path: str, tree: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(tree, Mapping):
        for name, branch in tree.items():
            yield from _leaves(f"{path}.{name}", branch)
    else:
        yield path, tree

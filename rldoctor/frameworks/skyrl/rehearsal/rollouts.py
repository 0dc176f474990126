"""Plays a few rows through SkyRL's generator and their environments, with completions that are made up."""

from __future__ import annotations

import asyncio
import importlib
import inspect
import traceback
from collections.abc import Sequence
from typing import Any

from rldoctor.probes import rehearsal
from rldoctor.probes.rehearsal import hollow

_ROWS = 4
_MOST_TURNS = 200


class Engine:
    """Stands in for the client of the engines. It answers every prompt with `text`."""

    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer
        self.text, self.turns, self.weight_version = "", 0, 0

    def __getattr__(self, name: str) -> Any:
        return hollow.Hollow

    async def finish_session(self, *_arguments: Any, **_keywords: Any) -> None:
        """There is no session to end."""

    async def generate(self, request: Any, **_keywords: Any) -> dict[str, Any]:
        self.turns += 1
        if self.turns > _MOST_TURNS:
            rehearsal.stop(f"an episode with made-up completions did not end in {_MOST_TURNS} turns")
        tokens = [*self.tokenizer.encode(self.text, add_special_tokens=False), self.tokenizer.eos_token_id]
        prompts = range(len(request.get("prompt_token_ids") or request["prompts"]))
        return {
            "responses": [self.text for _ in prompts],
            "response_ids": [list(tokens) for _ in prompts],
            "response_logprobs": [[0.0] * len(tokens) for _ in prompts],
            "stop_reasons": ["stop" for _ in prompts],
        }


def show_data(trainer: Any) -> None:
    dataset, rows = trainer.train_dataset, len(trainer.train_dataset)
    if rehearsal.sampled():
        rehearsal.show("rows kept", f"a sample of {rows}")
    else:
        rehearsal.show("rows kept", rows)
        rehearsal.show("steps in an epoch", rows // trainer.cfg.trainer.train_batch_size)
    if hasattr(dataset, "prompt_key"):
        prompt = trainer.tokenizer.apply_chat_template(dataset[0][0], add_generation_prompt=True, tokenize=False)
        rehearsal.show("first prompt", prompt)


def judge(trainer: Any, engine: Engine) -> bool:
    """Score sampled rows. False where the job's rollouts need more than the stand-in can give."""
    config, dataset = trainer.cfg, trainer.train_dataset
    gym = next((kind for kind in type(trainer.generator).__mro__ if kind.__name__ == "SkyRLGymGenerator"), None)
    options = getattr(config.generator, "inference_engine", None)
    needs_more = any(getattr(options, f"enable_return_{x}", False) for x in ("routed_experts", "sample_support_set"))
    if gym is None or needs_more or getattr(config.generator, "vision_language_generator", False):
        rehearsal.left_out("the rollouts, since the job's generator needs a real engine")
        return False
    rehearsal.stage("rewards", cause="dataset-format")
    utils = importlib.import_module(f"{gym.__module__.rpartition('.')[0]}.utils")
    rows = dataset.collate_fn([dataset[index] for index in rehearsal.spread(len(dataset), _ROWS)])

    def play(row: dict[str, Any], text: str) -> Any:
        engine.text, engine.turns = text, 0
        request, _ = utils.prepare_generator_input([row], 1, None, config.environment.env_class, "train", 0)
        try:
            return _total(asyncio.run(trainer.generator.generate(request))["rewards"])
        except Exception as error:
            *_, (frame, _line) = traceback.walk_tb(error.__traceback__)
            if frame.f_globals.get("__name__") == gym.__module__:  # our engine is the likelier culprit
                rehearsal.stop(f"SkyRL's generator did not take the made-up completions ({error!r:.200})")
            raise

    def score(texts: Sequence[str]) -> list[Any]:
        return [play(row, text) for row, text in zip(rows, texts)]

    name = rows[0].get("env_class") or config.environment.env_class
    truths = [_ground_truth(row["env_extras"]) for row in rows]
    scores = rehearsal.try_reward(f"of {name}", score, truths, at=_step_of(name))
    rehearsal.warn_if_all_constant([scores])
    return bool(scores)


def _total(rewards: Any) -> Any:
    """A reward may be given for each step, and for each token."""
    return sum(map(_total, rewards)) if isinstance(rewards, list) else rewards


def _ground_truth(extras: dict[str, Any]) -> Any:
    stated = extras.get("reward_spec")
    return stated.get("ground_truth") if isinstance(stated, dict) else rehearsal.ground_truth(extras)


def _step_of(name: str) -> Any:
    """Find the environment's `step`, where it is registered as a class."""
    specification = importlib.import_module("skyrl_gym.envs.registration").registry.get(name)
    kind = getattr(specification, "entry_point", None)
    return getattr(kind, "step", None) if inspect.isclass(kind) else None

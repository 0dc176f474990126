"""Up to 0.6, and in most forks: the dataset tokenizes the prompt, and the trainer's `reward_fn` scores a batch."""

from __future__ import annotations

import copy
import inspect
import re
import sys
import traceback
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from rldoctor.probes import rehearsal
from rldoctor.probes.rehearsal import local_ray

from .rollouts import Prompt, completion_ids
from .rows import Row
from .trainer import Trainer

COLUMNS = ("data_source", "reward_model", "ground_truth")
_LARGEST_GROUP = 16


class RewardFn:
    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer
        self.reward_manager = getattr(trainer.reward_fn, "instance", trainer.reward_fn)
        self.extra_keys: set[frozenset[str]] = set()

    def prompt(self, row: Row) -> Prompt:
        ids = row.fields["input_ids"][row.fields["attention_mask"].bool()].tolist()
        return Prompt(ids, len(ids))

    def why_no_rewards(self) -> str | None:
        if self._trainer.has_reward_model:
            return "the reward model needs a GPU"
        if self._trainer.setting("actor_rollout_ref.rollout.agent.agent_loop_config_path"):
            return "the job's own agent loop may give it"
        return None

    def start_rewards(self) -> None:
        """The entry point has done so."""

    def scores(self, rows: Sequence[Row], texts: Sequence[str], validating: bool = False) -> list[Any]:
        """Each row comes as a group, as in training: some rewards compare the completions of one prompt."""
        group = 1 if validating else min(self._trainer.setting("actor_rollout_ref.rollout.n", 1), _LARGEST_GROUP)
        batch = self._batch(rows, texts).repeat(repeat_times=group, interleave=True)
        batch.meta_info.update({"validate": True} if validating else {})
        reward_fn = getattr(self._trainer.own, "val_reward_fn", None) if validating else None
        try:
            result = _call(reward_fn or self._trainer.reward_fn, batch)
        except Exception as error:
            if reason := _needs_a_real_batch(error, batch):
                rehearsal.stop(reason)
            raise
        extras = result.get("reward_extra_info", {}) if isinstance(result, dict) else {}
        whole = frozenset(key for key, values in extras.items() if len(values) == len(batch))
        self.extra_keys |= {whole, frozenset(extras)}
        with rehearsal.standing_in("the reading of this trainer's rewards"):
            scores: list[Any] = _tensor_in(result).reshape(len(batch), -1).sum(-1).tolist()
        return scores[::group]

    def _batch(self, rows: Sequence[Row], texts: Sequence[str]) -> Any:
        """What a rollout returns: prompts padded on the left, and responses on the right."""
        import numpy
        import torch
        from verl.protocol import DataProto

        trainer = self._trainer
        batch = DataProto.from_single_dict(trainer.loader.collate_fn([copy.deepcopy(row.fields) for row in rows]))
        answers = [completion_ids(trainer, text) for text in texts]
        width = trainer.setting("data.max_response_length") or max(map(len, answers))
        padding = trainer.tokenizer.pad_token_id or 0
        responses = torch.tensor([answer + [padding] * (width - len(answer)) for answer in answers])
        mask = torch.tensor([[1] * len(answer) + [0] * (width - len(answer)) for answer in answers])
        prompts = batch.batch["input_ids"]
        attention = torch.cat([batch.batch["attention_mask"], mask], dim=-1)
        batch.batch.update(
            {
                "prompts": prompts,
                "responses": responses,
                "response_mask": mask,
                "input_ids": torch.cat([prompts, responses], dim=-1),
                "attention_mask": attention,
                "position_ids": (attention.cumsum(-1) - 1).clamp(min=0),
            }
        )
        batch.non_tensor_batch["uid"] = numpy.array([str(uuid.uuid4()) for _ in rows], dtype=object)
        return batch


def _call(reward_fn: Any, batch: Any) -> Any:
    __tracebackhide__ = True
    with rehearsal.standing_in("the call of this trainer's reward"):
        if isinstance(reward_fn, local_ray.Actor):  # EasyR1
            reward_fn = reward_fn.instance.compute_reward
        signature = inspect.signature(reward_fn)
        options = {"return_dict": True} if "return_dict" in signature.parameters else {}
        signature.bind(batch, **options)
    return reward_fn(batch, **options)


def _tensor_in(result: Any) -> Any:
    """Forks return it alone, first in a tuple, or in a dictionary."""
    if isinstance(result, dict):
        return result["reward_tensor"]
    return result[0] if isinstance(result, tuple) else result


def _needs_a_real_batch(error: Exception, batch: Any) -> str | None:
    """Why the made-up batch may be at fault: a fork's rollouts add fields of their own, or have another shape."""
    if isinstance(error, KeyError):
        key = re.search(r"""['"](\w+)['"]""", str(error))
        if key and key[1] not in COLUMNS and _set_elsewhere(key[1], error):
            return f"the reward reads {key[1]!r}, which only real rollouts have"
        return None
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    about_shape = type(error) is AssertionError or re.search(r"\b(re)?shape\b|\bsize\b", str(error))
    if about_shape and any(isinstance(value, type(batch)) for value in frames[-1].f_locals.values()):
        return f"the reward manager wants a batch of real rollouts ({type(error).__name__}: {error})"
    return None


def _set_elsewhere(key: str, error: Exception) -> bool:
    """Whether the trainer or its rollouts store something under this key."""
    stores = re.compile(rf"""\[['"]{key}['"]\]\s*=(?!=)|['"]{key}['"]\s*:""")
    readers = {frame.filename for frame in traceback.extract_tb(error.__traceback__)}
    return any(stores.search(file.read_text(errors="replace")) for file in _rollout_code() if str(file) not in readers)


def _rollout_code() -> Iterator[Path]:
    verl = Path(sys.modules["verl"].__path__[0])
    for folder in ("trainer/ppo", "workers/rollout", "experimental/agent_loop"):
        yield from (verl / folder).rglob("*.py")
    project = Path.cwd()
    for module in list(sys.modules.values()):
        file = Path(vars(module).get("__file__") or "") if hasattr(module, "__dict__") else Path()
        if project in file.parents and file.suffix == ".py" and not {"site-packages", "utils"} & set(file.parts):
            yield file

"""What OpenRLHF's entry point has built. Its arguments are flat, and from 0.10.2 nested."""

from __future__ import annotations

import operator
from dataclasses import dataclass, field
from typing import Any


@dataclass
class Job:
    arguments: Any = None
    tokenizer: Any = None
    datasets: list[Any] = field(default_factory=list)  # for training, and then for evaluation

    def flag(self, *spellings: str) -> str:
        """The spelling that this release has, else the first."""
        return next((name for name in spellings if self._has(name)), spellings[0])

    def value(self, *spellings: str) -> Any:
        name = self.flag(*spellings)
        return operator.attrgetter(name)(self.arguments) if self._has(name) else None

    def _has(self, name: str) -> bool:
        group, _, leaf = name.rpartition(".")
        return hasattr(getattr(self.arguments, group, None) if group else self.arguments, leaf)

    @property
    def rollout_batch(self) -> int:
        return int(self.value("rollout.batch_size", "rollout_batch_size") or 1)

    @property
    def most_new_tokens(self) -> int | None:
        return self.value("rollout.max_new_tokens", "max_new_tokens", "generate_max_len") or None

    @property
    def most_tokens(self) -> int:
        return int(self.value("data.max_len", "max_len") or self.value("prompt_max_len") + self.most_new_tokens)

    @property
    def agent_file(self) -> str | None:
        return self.value("train.agent_func_path", "agent_func_path") or None

    @property
    def reward_sources(self) -> list[str]:
        """A Python file, or the URLs of servers. With an agent it is the word `agent`."""
        sources = self.value("reward.remote_url", "remote_rm_url") or []
        return [sources] if isinstance(sources, str) else list(sources)

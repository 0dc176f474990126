"""The way from a row to its prompt and its score. verl has had two."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from .rows import Row
from .trainer import Trainer


@dataclass(frozen=True)
class Prompt:
    ids: list[int]
    uncut: int  # its length before verl cut it


class Rollouts(Protocol):
    reward_manager: Any
    # Each set of keys that the reward has returned beside its score.
    extra_keys: set[frozenset[str]]

    def prompt(self, row: Row) -> Prompt: ...

    def why_no_rewards(self) -> str | None: ...

    def start_rewards(self) -> None: ...

    def scores(self, rows: Sequence[Row], texts: Sequence[str], validating: bool = False) -> list[Any]: ...


def completion_ids(trainer: Trainer, text: str) -> list[int]:
    """As an engine gives them: even an empty completion has the token that ended it."""
    tokenizer = trainer.tokenizer
    end = [] if tokenizer.eos_token_id is None else [tokenizer.eos_token_id]
    ids: list[int] = [*tokenizer.encode(text, add_special_tokens=False), *end] or [0]
    return ids[: trainer.setting("data.max_response_length")]


def score_function(manager: Any) -> Any:
    """The function under verl's wrappers, or the manager's class where it has none."""
    function: Any = getattr(manager, "compute_score", None) or getattr(manager, "reward_fn", None)
    while isinstance(function, functools.partial):
        function = next(filter(callable, function.args), function.func)
    for cell in getattr(function, "__closure__", None) or ():  # 0.3 and 0.4 wrap it in `wrapped_fn`
        if function.__name__ == "wrapped_fn" and callable(cell.cell_contents):
            return cell.cell_contents
    return function if hasattr(function, "__code__") else type(manager)

"""Renders the sampled rows, and finds prompts that would reach the model empty, cut or too long."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from rldoctor.probes import rehearsal

from .rollouts import Prompt, Rollouts
from .rows import Row
from .trainer import Trainer

Rendered = list[tuple[Row, Prompt]]


def judge(trainer: Trainer, rollouts: Rollouts, training: Sequence[Row], validation: Sequence[Row]) -> None:
    rehearsal.stage("prompts", cause="dataset-format")
    with trainer.own_rollouts_excused():
        trainer.loader.collate_fn([row.fields for row in training])
        rendered = [*_render(trainer, rollouts, training), *_render(trainer, rollouts, validation)]
    rehearsal.show("first prompt", trainer.tokenizer.decode(rendered[0][1].ids))
    if trainer.rolls_out_as_verl_does:
        _judge_words(trainer, rendered)
        _judge_lengths(trainer, rendered)


def _render(trainer: Trainer, rollouts: Rollouts, rows: Sequence[Row]) -> Rendered:
    rendered, errors = [], []
    for row in rows:
        try:
            rendered.append((row, rollouts.prompt(row)))
        except Exception as error:
            errors.append((row, error))
    if errors and not (rendered and trainer.is_v1):
        raise errors[0][1]
    if errors:
        row, first = errors[0]
        rehearsal.finding(
            "dataset-format",
            "warn",
            f"The prompts of {len(errors)} of {len(rows)} sampled rows cannot be rendered. verl logs that and goes on "
            "without them.",
            evidence=[f"row {row.number}: {type(first).__name__}: {first}"],
            fix="Give each row's prompt as a list of messages that the model's chat template accepts.",
        )
    return rendered


def _judge_words(trainer: Trainer, rendered: Rendered) -> None:
    """A template takes a string's letters for messages, and finds no `content` in them, without complaint."""
    lost = [(row, prompt) for row, prompt in rendered if _words_are_lost(trainer.tokenizer, row.messages, prompt)]
    if not lost:
        return
    (row, prompt), key = lost[0], trainer.setting("data.prompt_key", "prompt")
    rehearsal.finding(
        "dataset-format",
        "fail" if len(lost) == len(rendered) else "warn",
        f"The model would never see the question: in {len(lost)} of {len(rendered)} sampled rows {key!r} is not a "
        "list of messages, and the chat template leaves its text out.",
        evidence=[
            f"row {row.number} has {row.messages!r:.200}",
            f"the model gets {trainer.tokenizer.decode(prompt.ids)!r:.200}",
        ],
        fix=f'Store each prompt as messages:\n  row["{key}"] = [{{"role": "user", "content": question}}]',
    )
    if len(lost) == len(rendered):
        rehearsal.stop("the prompts are empty")


def _words_are_lost(tokenizer: Any, messages: Any, prompt: Prompt) -> bool:
    if messages is None:
        return False
    parts = [messages] if isinstance(messages, (str, Mapping)) else list(messages)
    if all(isinstance(part, Mapping) and part.get("content") is not None for part in parts):
        return False
    values = [value for part in parts for value in (part.values() if isinstance(part, Mapping) else [part])]
    question = max((value for value in values if isinstance(value, str)), key=len, default="")
    # Through the tokenizer and back, since that may change spaces, case and rare letters.
    words = _squeezed(tokenizer.decode(tokenizer.encode(question, add_special_tokens=False)))
    seen = _squeezed(tokenizer.decode(prompt.ids))
    return words[:40] not in seen and words[-40:] not in seen


def _squeezed(text: str) -> str:
    return "".join(text.split())


def _judge_lengths(trainer: Trainer, rendered: Rendered) -> None:
    limit = trainer.setting("actor_rollout_ref.rollout.prompt_length") or trainer.setting("data.max_prompt_length")
    over = [(row, prompt) for row, prompt in rendered if limit and prompt.uncut > limit]
    if not over:
        return
    row, longest = max(over, key=lambda pair: pair[1].uncut)
    cut = len(longest.ids) < longest.uncut
    if cut and trainer.setting("data.truncation") == "left":
        return
    effect = "verl cuts off their start and trains on the rest" if cut else "verl cannot batch them with the others"
    rehearsal.finding(
        "context-overflow",
        "warn",
        f"{len(over)} of {len(rendered)} sampled prompts are over {limit} tokens: {effect}.",
        evidence=[f"row {row.number} has {longest.uncut} tokens", f"data.max_prompt_length={limit}"],
        fix=f"Make room for them:\n  data.max_prompt_length={longest.uncut}\n"
        "Or leave them out:\n  data.filter_overlong_prompts=True",
    )

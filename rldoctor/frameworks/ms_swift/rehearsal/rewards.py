"""Note how the trainer calls each reward, and then call it the same way with other rows and other completions."""

from __future__ import annotations

import asyncio
import functools
import inspect
from collections.abc import Iterator, Sequence
from typing import Any

from rldoctor.probes import rehearsal
from rldoctor.probes.rehearsal import rewards as judging


class Reward:
    """An error in the step is kept and judged afterwards, since the stand-in's random text may be behind it."""

    def __init__(self, function: Any, name: str) -> None:
        self._function, self._name = function, name
        self._keywords: dict[str, Any] = {}
        self._count = 0
        self._error: Exception | None = None

    def spy(self) -> Any:
        """Make what the trainer calls in the reward's place."""

        def called(completions: Sequence[str], **keywords: Any) -> Any:
            self._keywords, self._count = keywords, len(completions)
            try:
                return self._run(completions, keywords)
            except Exception as error:
                self._error = error
                return [0.0] * len(completions)

        async def awaited(completions: Sequence[str], **keywords: Any) -> Any:
            return await asyncio.to_thread(called, completions, **keywords)

        is_async = any(map(inspect.iscoroutinefunction, (self._function, type(self._function).__call__)))
        return awaited if is_async else called

    def judge(self, rows: Sequence[dict[str, Any]], well_formed: bool) -> judging.Scores:
        if not self._count:
            return {}
        return rehearsal.try_reward_in_batches(
            self._name,
            self._batches(rows),
            at=self._function,
            none_allowed=True,
            well_formed=well_formed,
            raised_before=self._error,
        )

    def _batches(self, rows: Sequence[dict[str, Any]]) -> Iterator[tuple[judging.Score, Sequence[Any]]]:
        """The step's own rows come first, and then each other row as a group."""
        keywords, count = self._keywords, self._count
        columns = {
            name: values for name, values in keywords.items() if isinstance(values, list) and len(values) == count
        }
        own = [{name: values[index] for name, values in columns.items()} for index in range(count)]
        for batch in (own, *([{**own[0], **row}] * count for row in rows)):
            arguments = {**keywords, **{name: [row[name] for row in batch] for name in columns}}
            yield functools.partial(self._score, arguments), list(map(rehearsal.ground_truth, batch))

    def _score(self, keywords: dict[str, Any], texts: list[str]) -> Any:
        __tracebackhide__ = True
        chats = [_answered(chat, text) for chat, text in zip(keywords.get("messages", ()), texts)]
        return self._run(texts, {**keywords, "messages": chats} if chats else keywords)

    def _run(self, completions: Sequence[str], keywords: dict[str, Any]) -> Any:
        __tracebackhide__ = True
        result = self._function(completions, **keywords)
        return asyncio.run(result) if inspect.iscoroutine(result) else result


def _answered(chat: list[dict[str, Any]], text: str) -> list[dict[str, Any]]:
    prompt = chat[:-1] if chat and chat[-1]["role"] == "assistant" else chat
    return [*prompt, {"role": "assistant", "content": text}]

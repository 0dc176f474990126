"""Note how the trainer calls each reward, and then call it the same way with other rows and other completions."""

from __future__ import annotations

import asyncio
import functools
import inspect
from collections.abc import Iterator, Sequence
from typing import Any

from rldoctor.probes import rehearsal
from rldoctor.probes.rehearsal import rewards as judging


class Rewards:
    def __init__(self, trainer: Any, rows: list[Any], group: int, well_formed: bool) -> None:
        self._trainer, self._rows, self._group, self._well_formed = trainer, rows, group, well_formed
        self._rewards: list[_Reward] = []
        self._latest: list[_Reward] = []
        self._groups_at_once = 1

    def listen(self, groups_at_once: int) -> None:
        self._groups_at_once = groups_at_once
        functions = self._trainer.reward_funcs
        names = getattr(self._trainer, "reward_func_names", None) or [getattr(one, "__name__", "") for one in functions]
        for index, (function, name) in enumerate(zip(functions, names)):
            # A reward model is shrunken and random too, so its scores say nothing.
            if callable(function) and not hasattr(function, "state_dict"):
                self._rewards.append(_Reward(function, name, self._latest))
                functions[index] = self._rewards[-1].spy()

        @rehearsal.wrap(self._trainer, "_calculate_rewards")
        def _(original: Any, *args: Any, **kwargs: Any) -> Any:
            self._latest.clear()
            try:
                return original(*args, **kwargs)
            except Exception as error:
                rehearsal.fail(error, at=self._latest[-1].function if self._latest else None, cause="user-code")

    def try_all(self) -> None:
        rehearsal.stage("rewards")
        results = [self._try(reward) for reward in self._rewards]
        if len(results) == len(self._trainer.reward_funcs):
            rehearsal.warn_if_all_constant(results)

    def _try(self, reward: _Reward) -> judging.Scores:
        if not reward.call:
            return {}
        return rehearsal.try_reward_in_batches(
            reward.name,
            self._batches(reward),
            at=reward.function,
            none_allowed=True,
            well_formed=self._well_formed,
            raised_before=reward.error,
        )

    def _batches(self, reward: _Reward) -> Iterator[tuple[judging.Score, Sequence[Any]]]:
        call = reward.call
        count = len(call["completions"])
        columns = {name: values for name, values in call.items() if isinstance(values, list) and len(values) == count}
        rows = [{name: values[index] for name, values in columns.items()} for index in range(count)]
        yield functools.partial(self._score, reward, call), [rehearsal.ground_truth(row) for row in rows]
        for start in range(0, len(self._rows), self._groups_at_once):
            chosen = (self._rows[(start + group) % len(self._rows)] for group in range(self._groups_at_once))
            rows = [row for row in chosen for _ in range(self._group)]
            theirs = {name: [row.get(name) for row in rows] for name in columns if name in rows[0]}
            others = {name: [values[0]] * len(rows) for name, values in columns.items()}
            arguments = {**call, **others, **theirs, "prompts": [row["prompt"] for row in rows]}
            yield functools.partial(self._score, reward, arguments), [rehearsal.ground_truth(row) for row in rows]

    def _score(self, reward: _Reward, arguments: dict[str, Any], texts: list[str]) -> Any:
        __tracebackhide__ = True
        is_chat = not isinstance(arguments["completions"][0], str)
        made: dict[str, Any] = {
            "completions": [[{"role": "assistant", "content": text}] if is_chat else text for text in texts]
        }
        if "completion_ids" in arguments:
            tokenizer = getattr(self._trainer.processing_class, "tokenizer", self._trainer.processing_class)
            encoded = (tokenizer.encode(text, add_special_tokens=False) for text in texts)
            made["completion_ids"] = [[*ids, tokenizer.eos_token_id] for ids in encoded]
        return reward.run({**arguments, **made})


class _Reward:
    """An error in the step is kept and judged afterwards, since the stand-in's random text may be behind it."""

    def __init__(self, function: Any, name: str, latest: list[_Reward]) -> None:
        self.function, self.name, self._latest = function, name, latest
        # The arguments of the call that raised, or else of its first, if it can be called so again.
        self.call: dict[str, Any] = {}
        self.error: Exception | None = None
        self._loop: asyncio.AbstractEventLoop | None = None

    def spy(self) -> Any:
        inner = getattr(self.function, "func", self.function)
        if not any(map(inspect.iscoroutinefunction, (inner, type(inner).__call__))):
            return _Proxy(self.function, self._called)

        async def called(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            self._loop = asyncio.get_running_loop()
            self._latest.append(self)
            try:
                return self._returned(await self.function(*args, **kwargs), args, kwargs)
            except Exception as error:
                return self._raised(error, args, kwargs)

        return functools.wraps(inner)(called)

    def run(self, arguments: dict[str, Any]) -> Any:
        __tracebackhide__ = True
        result = self.function(**arguments)
        return asyncio.run_coroutine_threadsafe(result, self._loop).result() if self._loop else result

    def _called(self, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        self._latest.append(self)
        try:
            return self._returned(self.function(*args, **kwargs), args, kwargs)
        except Exception as error:
            return self._raised(error, args, kwargs)

    def _returned(self, result: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """A subclass may have rewards that give something else than scores; those are not tried further."""
        if not self.call and _is_usual(args, kwargs) and judging.are_scores(result, len(kwargs["completions"])):
            self.call = kwargs
        return result

    def _raised(self, error: Exception, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[float]:
        if not _is_usual(args, kwargs):
            rehearsal.fail(error, at=self.function, cause="user-code")
        if self.error is None:
            self.error, self.call = error, kwargs
        return [0.0] * len(kwargs["completions"])


def _is_usual(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Whether it is called as TRL calls it: by name, with completions that are text or lists of messages."""
    completions = kwargs.get("completions")
    first = completions[0] if isinstance(completions, list) and completions else None
    return not args and (isinstance(first, str) or (isinstance(first, list) and isinstance(first[0], dict)))


class _Proxy:
    """Calls go to the spy, and all else to the reward, which may be an object that the job reads or sets."""

    def __init__(self, target: Any, call: Any) -> None:
        vars(self).update(_target=target, _call=call, __wrapped__=target)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        return self._call(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        __tracebackhide__ = True
        return getattr(self._target, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._target, name, value)

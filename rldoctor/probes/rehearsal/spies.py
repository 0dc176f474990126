"""Note how a trainer calls each of its `reward_funcs`, and then call it so with other rows and completions."""

from __future__ import annotations

import asyncio
import functools
import inspect
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from . import events
from . import rewards as judging
from .failures import excused, fail
from .hooks import wrap

# A call's arguments by name. A list that is as long as `completions` holds one value for each of them.
Arguments = dict[str, Any]


class Spies:
    """Takes the place of each reward.

    `whole` is the number of completions in one of the job's own calls, and `answering(arguments, texts)` gives the
    arguments that change with other completions. With `by_place` the completions are passed first, and not by name.
    """

    def __init__(
        self, trainer: Any, whole: int, answering: Callable[[Arguments, list[str]], Arguments], by_place: bool = False
    ) -> None:
        self._trainer, self._answering = trainer, answering
        self._rewards: list[_Reward] = []
        latest: list[Any] = [None]
        functions = trainer.reward_funcs
        names = getattr(trainer, "reward_func_names", None) or [
            getattr(one, "__name__", type(one).__name__) for one in functions
        ]
        for index, (function, name) in enumerate(zip(functions, names)):
            # A reward model is shrunken and random too, so its scores say nothing.
            if callable(function) and not hasattr(function, "state_dict"):
                self._rewards.append(_Reward(function, name, whole, by_place, latest))
                functions[index] = self._rewards[-1].spy()

        @wrap(trainer, "_calculate_rewards")
        def _(original: Any, *args: Any, **kwargs: Any) -> Any:
            latest[0] = None
            try:
                return original(*args, **kwargs)
            except Exception as error:
                fail(error, at=latest[0], cause="user-code")

    def try_all(self, rows: Callable[[], Iterable[Mapping[str, Any]]], *, constrained: bool, reworked: bool) -> None:
        """Try each reward on the step's own rows, and then on `rows()`, whose keys are the arguments' names.

        `constrained`: the job's engine forces completions into a form. `reworked`: its own code may do so.
        """
        events.stage("rewards")
        results = [
            judging.try_reward_in_batches(
                reward.name,
                self._batches(reward, rows()),
                at=reward.function,
                none_allowed=True,
                well_formed=constrained or (reworked and not reward.error),
                raised_before=reward.error,
            )
            for reward in self._rewards
            if reward.call
        ]
        if len(results) == len(self._trainer.reward_funcs):
            judging.warn_if_all_constant(results)

    def _batches(
        self, reward: _Reward, rows: Iterable[Mapping[str, Any]]
    ) -> Iterator[tuple[judging.Score, Sequence[Any]]]:
        call, group = reward.call, getattr(self._trainer, "num_generations", None) or 1
        count, names = len(call["completions"]), _per_completion(call)
        batch: list[Mapping[str, Any]] = [{name: call[name][index] for name in names} for index in range(count)]
        first, remaining = batch[0], iter(rows)
        while batch:
            arguments = {**call, **{name: [row[name] for row in batch] for name in names}}
            yield functools.partial(self._score, reward, arguments), list(map(judging.ground_truth, batch))
            chosen = list(itertools.islice(remaining, max(1, count // group)))
            batch = [{**first, **chosen[index // group % len(chosen)]} for index in range(count if chosen else 0)]

    def _score(self, reward: _Reward, arguments: Arguments, texts: list[str]) -> Any:
        __tracebackhide__ = True
        arguments = {**arguments, **self._answering(arguments, texts)}
        try:
            return reward.run(arguments)
        except Exception as error:
            # It may read what the rewards before it have left, as a cache of parsed answers.
            earlier = [one for one in self._rewards[: self._rewards.index(reward)] if one.call]
            if not earlier or excused(error):
                raise
        for one in earlier:
            one.try_to_run(arguments)
        return reward.run(arguments)


class _Reward:
    """An error in the step is kept and judged afterwards, since the stand-in's random text may be behind it."""

    def __init__(self, function: Any, name: str, whole: int, by_place: bool, latest: list[Any]) -> None:
        self.function, self.name = function, name
        self._whole, self._by_place, self._latest = whole, by_place, latest
        # The arguments of the call that raised, or else of its first, if it can be called so again.
        self.call: Arguments = {}
        self.error: Exception | None = None
        self._needs_whole = False
        self._loop: asyncio.AbstractEventLoop | None = None

    def spy(self) -> Any:
        inner = getattr(self.function, "func", self.function)
        if not any(map(inspect.iscoroutinefunction, (inner, type(inner).__call__))):
            return _Proxy(self.function, self._called)

        async def called(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            self._loop = asyncio.get_running_loop()
            return await asyncio.to_thread(self._called, *args, **kwargs)

        return functools.wraps(inner)(called)

    def run(self, arguments: Arguments) -> Any:
        """Score the completions, in calls of the job's own size if the reward counts on that."""
        __tracebackhide__ = True
        count = len(arguments["completions"])
        size, scores = self._whole if self._needs_whole else count, []
        if size == count:
            return self._call_with(arguments)
        for start in range(0, count, size):
            places = [(start + step) % count for step in range(size)]
            result = self._call_with(
                {**arguments, **{name: [arguments[name][at] for at in places] for name in _per_completion(arguments)}}
            )
            if not judging.are_scores(result, size):
                return result
            scores += list(result)
        return scores[:count]

    def try_to_run(self, arguments: Arguments) -> tuple[Any, Exception | None]:
        __tracebackhide__ = True
        try:
            return self.run(arguments), None
        except Exception as error:
            return [0.0] * len(arguments["completions"]), error

    def _called(self, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        self._latest[0] = self.function
        arguments = {**dict(zip(["completions"], args)), **kwargs}
        if len(args) != self._by_place or not _are_texts(arguments.get("completions")):
            # A subclass calls it in its own way, so it is not tried further.
            try:
                return self._wait(self.function(*args, **kwargs))
            except Exception as raised:
                fail(raised, at=self.function, cause="user-code")
        count = len(arguments["completions"])
        result, error = self.try_to_run(arguments)
        is_amiss = not excused(error) if error else _is_of_other_length(result, count)
        if is_amiss and count != self._whole and not self._needs_whole:
            self._needs_whole = True
            result, error = self.try_to_run(arguments)
        if error and not self.error:
            self.error, self.call = error, arguments
        elif not self.call and judging.are_scores(result, count):
            self.call = arguments
        return result

    def _call_with(self, arguments: Arguments) -> Any:
        __tracebackhide__ = True
        named = dict(arguments)
        placed = [named.pop("completions")] if self._by_place else []
        return self._wait(self.function(*placed, **named))

    def _wait(self, result: Any) -> Any:
        """Run a coroutine on the trainer's own loop, to which the reward's clients may be bound."""
        __tracebackhide__ = True
        if not (self._loop and inspect.iscoroutine(result)):
            return result
        if not self._loop.is_running():
            return asyncio.run(result)
        return asyncio.run_coroutine_threadsafe(result, self._loop).result()


def _per_completion(arguments: Arguments) -> list[str]:
    count = len(arguments["completions"])
    return [name for name, values in arguments.items() if isinstance(values, list) and len(values) == count]


def _is_of_other_length(result: Any, count: int) -> bool:
    return isinstance(result, list) and len(result) != count


def _are_texts(completions: Any) -> bool:
    """Whether they are strings, or lists of messages."""
    first = completions[0] if isinstance(completions, list) and completions else None
    return isinstance(first, str) or (isinstance(first, list) and bool(first) and isinstance(first[0], dict))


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

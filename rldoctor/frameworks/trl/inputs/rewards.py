"""How TRL calls a reward function (trainer/grpo_trainer.py, `_calculate_rewards`), and what that asks of the data."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from rldoctor.plugin import InputError
from rldoctor.plugin.inputs import Column, Form, MissingColumn, Prompts, Reward, Row, function_of, unfilled
from rldoctor.plugin.tracing import TEXT, UNKNOWN, Call, Foreign, Function, Items, Place, Raises, Table, Trace

from ..keys import TRL

_ALWAYS_PASSED = ("prompts", "completions")
_EVER_PASSED = (*_ALWAYS_PASSED, "completion_ids", "trainer_state", "log_extra", "log_metric", "environments")
_PLAIN_COMPLETION = "\ue001"  # one character, so that indexing it gives it again
_FORM_FIXES = {
    Form.CHAT: 'Write each prompt as [{"role": "user", "content": "..."}], or take each completion as text.',
    Form.PLAIN: 'Take the text of each completion as completion[0]["content"].',
}


class Rewards:
    def __init__(self, trace: Trace, given: Any, trainer: str, at: Place, doubt: str) -> None:
        self._trace, self._folder = trace, trace.folder_of(TRL.package)
        keywords, evidence = self._keywords(trainer), at.evidence("the trainer is given it here")
        self._passed = [*_EVER_PASSED, *keywords]
        self._functions = list(filter(None, map(self._function, given if isinstance(given, Items) else [given])))
        self._served: set[tuple[str, ...]] = set()
        self.described = [
            Reward(function.name, function, evidence, keywords=keywords, gets_columns=True, doubt=doubt)
            for function in self._functions
        ]

    def _keywords(self, trainer: str) -> Sequence[str]:
        """What the installed trainer passes to every reward function, besides the columns."""
        file = Path(self._folder or "", "trainer", f"{trainer.removesuffix('Trainer').lower()}_trainer.py")
        try:
            source = self._trace.files.read(str(file))
        except InputError:
            return _ALWAYS_PASSED
        ids = ["completion_ids"] if re.search(r"completions=completions,\s+completion_ids=", source) else []
        return [*_ALWAYS_PASSED, *ids, *re.findall(r'^ {8}reward_kwargs\["(\w+)"\] = ', source, re.MULTILINE)]

    def _function(self, value: Any) -> Function | None:
        """One of the job's own, or one that comes with TRL."""
        if self._folder and isinstance(value, Foreign) and value.path == f"trl.rewards.{value.name}":
            modules = (self._trace.aside().load(str(file)) for file in self._folder.glob("rewards/*_rewards.py"))
            value = next((module.variables[value.name] for module in modules if value.name in module.variables), None)
        return function_of(self._trace, value)

    def columns(self) -> list[Column]:
        """The parameters that only the data can fill."""
        return [_column(one, name, one.place) for one in self._functions for name in unfilled(one, 0, self._passed)]

    def require_keywords(self, row: Row) -> Row:
        """Raise MissingColumn where a function surely takes from its `**kwargs` what the row does not have."""
        names, trace = tuple(map(str, row)), self._trace
        for function in self._functions if names not in self._served else ():
            before = len(trace.misses)
            with suppress(Raises):
                trace.try_call(function, Call([], dict.fromkeys([*self._passed, *names], UNKNOWN), function.place))
            for miss in (miss for miss in trace.misses[before:] if _EVER_PASSED[-1] in miss.table):
                raise MissingColumn(_column(function, str(miss.key), miss.place), row)
        self._served.add(names)
        return row

    def narrowed(self, prompts: Prompts) -> Prompts:
        """A completion has the form of its prompt, and a function may be written for only one of the two."""
        trace = self._trace
        for function in self._functions:
            messages = Items([Table(role="assistant", content=TEXT)])
            for form, other in ((Form.CHAT, _PLAIN_COMPLETION), (Form.PLAIN, messages)):
                before = len(trace.misused)
                with suppress(Raises):
                    trace.try_call(function, Call([], {"completions": Items([other])}, function.place, open=True))
                if place := next((place for value, place in trace.misused[before:] if value == other), None):
                    at = place.evidence("it uses a completion here")
                    return replace(
                        prompts, form=form, form_reader=_reader(function), form_at=at, form_fix=_FORM_FIXES[form]
                    )
        return prompts


def _reader(function: Function) -> str:
    return f"the reward function `{function.name}`"


def _column(function: Function, name: str, place: Place) -> Column:
    return Column(name, _reader(function), place.evidence(f"it needs {name!r}"))

"""What a trace has found so far, and how it keeps track of what is not certain."""

import ast
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from .values import UNKNOWN, Call, Foreign, Imitation, Instance, Items, Method, Module, Place, Result, Scope, Table

_ABSENT = object()


class Raises(Exception):
    """The traced code raises or exits here."""

    def __init__(self, place: Place) -> None:
        self.place = place


class TooLong(Exception):
    """The trace has used up its steps."""


@dataclass(frozen=True)
class Import:
    """An import that will surely run, of a module that is not the project's own. `name` is what it takes from it."""

    module: str
    name: str | None
    place: Place


@dataclass(frozen=True)
class Miss:
    """A look-up that will surely run, of a key that its dict does not have."""

    table: Table
    key: Any
    place: Place


@dataclass(frozen=True)
class Unbound:
    """A use that will surely run, of a name that no scope of the trace has."""

    module: Module
    name: str
    place: Place
    follows_saving: bool


class State:
    def __init__(self) -> None:
        self.results: list[Result] = []
        self.misses: list[Miss] = []
        self.unbound: list[Unbound] = []
        # Text that is surely used as a dict, and lists that are surely used as text.
        self.misused: list[tuple[Any, Place]] = []
        # The paths of the foreign attributes that the program assigns to.
        self.patched: list[str] = []
        self.scope = Scope(Module("", ""), Table())
        self.steps_left = 0
        self.may_have_ended = False
        self._journals: list[list[tuple[Table, Any, Any]]] = []

    @property
    def sure(self) -> bool:
        """Whether the program will get to the present statement, unless it fails before."""
        return not (self._journals or self.may_have_ended)

    def place(self, node: ast.AST) -> Place:
        return Place(self.scope.module.file, getattr(node, "lineno", 0))

    @contextmanager
    def maybe(self) -> Iterator[None]:
        """Follow code that may not run. Whatever it assigns is unknown afterwards."""
        self._journals.append([])
        try:
            yield
        except Raises:
            pass
        finally:
            for table, key, before in self._journals.pop():
                if table.get(key, _ABSENT) is not before:
                    self.lose(before, table.get(key))
                    self.store(table, key, UNKNOWN)

    @contextmanager
    def inside(self, scope: Scope) -> Iterator[None]:
        outer, self.scope = self.scope, scope
        try:
            yield
        finally:
            self.scope = outer

    def store(self, table: Table, key: Any, value: Any) -> None:
        if self._journals:
            self._journals[-1].append((table, key, table.get(key, _ABSENT)))
        table[key] = value

    def lose(self, *values: Any) -> Any:
        """Give up on these values, which have gone where anything may be done to them. Returns UNKNOWN."""
        waiting = list(values)
        while waiting:
            value = waiting.pop()
            if isinstance(value, Items | Table):
                waiting += value.values() if isinstance(value, Table) else value
                value.clear()
                value.open = True
            elif isinstance(value, Instance):
                waiting.append(value.attributes)
            elif isinstance(value, Method):
                waiting.append(value.receiver)
            elif isinstance(value, Imitation):
                value.open = True
            elif isinstance(value, Foreign):
                value.lost = True
        return UNKNOWN

    def record(self, function: Foreign, call: Call) -> Result:
        """Note a call of foreign code. It is trusted to leave the project's lists, dicts and objects as they are."""
        result = Result(function, call, self.sure)
        self.results.append(result)
        listed = [item for value in call.values if isinstance(value, Items) for item in value]
        for value in (function.owner, *call.values, *listed):
            if isinstance(value, Foreign):
                value.uses.append(result)
            elif isinstance(value, Imitation) or (isinstance(value, Items | Table) and not value):
                value.open = True  # an empty one is there to be filled
        return result

"""What a traced program's names hold. Text, numbers, None and paths stand for themselves."""

import ast
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from ..core.findings import Evidence
from ..job.files import shown

SCALARS = (str, int, float, type(None), PurePosixPath)


@dataclass(eq=False)
class Unknown:
    """A value that only running the program could tell. Of a word of the command line, the `start` may be known."""

    start: str = ""


UNKNOWN = Unknown()
TEXT = Unknown()  # it is a string


class Place(NamedTuple):
    file: str
    line: int

    def evidence(self, text: str) -> Evidence:
        return Evidence(text, shown(self.file), self.line or None)

    def __str__(self) -> str:
        return f"{shown(self.file)}:{self.line}"


class Items(list[Any]):
    """A list, tuple or set. An `open` one may hold more than is listed, in any order."""

    open = False


class Table(dict[Any, Any]):
    """A dict, or the variables of a scope. An `open` one may have further keys."""

    open = False


@dataclass(frozen=True)
class Call:
    """An `open` call passes further arguments that are not known."""

    args: list[Any]
    kwargs: dict[str, Any]
    place: Place
    open: bool = False

    def argument(self, position: int | None, name: str, default: Any = None) -> Any:
        if position is not None and position < len(self.args):
            return self.args[position]
        return self.kwargs.get(name, UNKNOWN if self.open else default)

    @property
    def values(self) -> list[Any]:
        return [*self.args, *self.kwargs.values()]


@dataclass(eq=False, repr=False)
class Foreign:
    """Something of a package that is not followed: the package itself, or the attribute `name` of `owner`."""

    name: str
    owner: "Foreign | None" = None
    attributes: Table = field(default_factory=Table)
    # Each assignment to an attribute, also those that may not happen.
    stores: list[tuple[str, Any]] = field(default_factory=list)
    # The calls that it is an argument of, or whose method is its own.
    uses: list["Result"] = field(default_factory=list)
    # It went where it could not be followed, so anything may have been done to it.
    lost: bool = False

    @property
    def path(self) -> str:
        """Such as `datasets.load_dataset().map`."""
        return f"{self.owner.path}.{self.name}" if self.owner else self.name

    @property
    def package(self) -> str:
        return self.owner.package if self.owner else self.name

    def attribute(self, name: str) -> Any:
        return self.attributes.setdefault(name, Foreign(name, self))


class Result(Foreign):
    """What a call of foreign code returns. Indexing is a call of `__getitem__`, and an item of a loop `__next__`."""

    def __init__(self, function: Foreign, call: Call, sure: bool) -> None:
        super().__init__("()", function)
        self.function, self.call, self.sure = function, call, sure

    @property
    def path(self) -> str:
        return f"{self.function.path}()"

    def is_call(self, package: str, *names: str) -> bool:
        """Whether it calls one of that package's functions or classes, from whichever module it was imported."""
        return self.package == package and self.function.name in names and "(" not in self.function.path

    @property
    def receiver(self) -> Foreign | None:
        """The object whose method it calls."""
        return self.function.owner


@dataclass(eq=False, repr=False)
class Module:
    """One of the project's own files. Without a `tree` it is a bare folder, or could not be read."""

    name: str
    file: str
    tree: ast.Module | None = None
    variables: Table = field(default_factory=Table)
    folder: str | None = None  # where its submodules are
    text: str = ""
    surely_runs: bool = False


@dataclass(eq=False, repr=False)
class Scope:
    module: Module
    variables: Table
    outer: "Scope | None" = None
    # The names that `global` and `nonlocal` give to another scope.
    shared: dict[str, Table] = field(default_factory=dict)
    returned: list[Any] = field(default_factory=list)
    loop_exits: int = 0


@dataclass(eq=False, repr=False)
class Function:
    node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
    scope: Scope
    defaults: dict[str, Any]
    # What a method's object or `functools.partial` passes before the caller's arguments.
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)
    kind: str = ""  # "staticmethod", "classmethod" or "property"; "entry" where a decorator supplies its arguments

    @property
    def name(self) -> str:
        return getattr(self.node, "name", "lambda")

    @property
    def place(self) -> Place:
        return Place(self.scope.module.file, self.node.lineno)


@dataclass(frozen=True)
class Field:
    """A dataclass's field. `options` are the arguments of its `field(...)`, with a plain default among them."""

    annotation: str
    options: dict[str, Any]
    place: Place


@dataclass(eq=False, repr=False)
class Class:
    name: str
    bases: list[Any]
    variables: Table
    fields: dict[str, Field]
    is_dataclass: bool = False

    @property
    def lineage(self) -> list[Any]:
        """Itself, then its bases and theirs."""
        inherited = (base.lineage if isinstance(base, Class) else [base] for base in self.bases)
        return [self, *{id(base): base for bases in inherited for base in bases}.values()]

    def member(self, name: str) -> Any:
        own = (base.variables for base in self.lineage if isinstance(base, Class))
        return next((variables[name] for variables in own if name in variables), UNKNOWN)


@dataclass(eq=False, repr=False)
class Instance:
    """An object of one of the project's classes, or what a parser returns."""

    of: Class | None
    attributes: Table = field(default_factory=Table)


class Imitation:
    """Stands in for an object of a package, such as a parser. Its `do_NAME(call)` is that object's method NAME."""

    # Code that is not followed may have changed it.
    open = False


class Method(NamedTuple):
    """A method of text, a path, a container or an Imitation."""

    receiver: Any
    name: str


def is_known(value: Any, depth: int = 0) -> bool:
    """Whether it is plain data through and through."""
    if isinstance(value, Items | Table):
        parts = value.values() if isinstance(value, Table) else value
        return depth < 16 and not value.open and all(is_known(part, depth + 1) for part in parts)
    return isinstance(value, SCALARS)


def traced(data: Any) -> Any:
    """A copy of plain data, in the containers that a trace works with."""
    if isinstance(data, dict):
        return Table({key: traced(value) for key, value in data.items()})
    if isinstance(data, list | tuple):
        return Items(map(traced, data))
    return data if isinstance(data, (*SCALARS, Unknown)) else UNKNOWN


def truth(value: Any) -> bool | None:
    """None where it is not known."""
    if isinstance(value, Items | Table):
        return None if value.open else bool(value)
    if isinstance(value, Function | Class | Module):
        return True
    return bool(value) if isinstance(value, SCALARS) else None

"""What the shell knows at one point of a script, and how two possible states become one."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cached_property
from itertools import takewhile

from ..files import Files
from ..pieces import (
    HOLE,
    Extent,
    Piece,
    Text,
    as_bash_sees,
    change_extent,
    cut,
    has_extent,
    literal,
    unknown_text,
    why_unknown,
    with_holes,
    without_unset,
)
from ..values import Environment, Origin, Value
from .nodes import Node

ARGUMENTS = "@"
_SCHEDULER = re.compile(r"(?:SLURMD?|PBS|LSB|SGE|OMPI|PMIX?|SKYPILOT|FLUX)_\w+|JOB_COMPLETION_INDEX")
_VOLATILE = re.compile(
    r"S?RANDOM|SECONDS|LINENO|EPOCH\w+|BASH\w*|P?PID|E?UID|HOSTNAME|(?:OS|HOST|MACH)TYPE|PIPESTATUS|FUNCNAME|[$?!_-]"
)
_EXPORTED_FUNCTION = re.compile(r"BASH_FUNC_(.+)%%")
_LISTS = re.compile(r"\w*PATH|no_proxy|NO_PROXY")
# Inherited variables that decide a verdict, and that a file of site settings often changes.
_SITE_SETTINGS = re.compile(r"CUDA_VISIBLE_DEVICES|MASTER_\w+|PYTORCH_\w*ALLOC_CONF|(?i:\w+_proxy)")


class ExitStatus(Enum):
    SUCCESS = auto()
    FAILURE = auto()
    UNKNOWN = auto()
    EXPECTED = auto()  # a program that the script counts on to succeed, so that `a && b` runs b

    @classmethod
    def of(cls, truth: bool | None) -> "ExitStatus":
        return cls.UNKNOWN if truth is None else cls.SUCCESS if truth else cls.FAILURE

    @property
    def truth(self) -> bool | None:
        return {ExitStatus.SUCCESS: True, ExitStatus.FAILURE: False}.get(self)


@dataclass(frozen=True)
class Variable:
    """A plain variable is an array with the one key 0. With no items it is declared, but not set."""

    items: Mapping[int | str, Text] = field(default_factory=dict)
    origin: Origin | None = None
    exported: bool = False
    attributes: frozenset[str] = frozenset()  # the letters of `declare`

    @classmethod
    def listing(cls, items: Sequence[Text], first: int = 0) -> "Variable":
        return cls(dict(enumerate(items, first)), attributes=frozenset("a"))

    @classmethod
    def from_environment(cls, entry: Value[str]) -> "Variable":
        origin = entry.origin
        known = entry.value is not None and (Piece(entry.value, origin.file, origin.line),)
        return cls({0: known or unknown_text(entry.why_unknown)}, origin, exported=True)

    @cached_property
    def doubt(self) -> str:
        """Why the number of items is unknown, if it is."""
        return next((why_unknown(item) for item in self.items.values() if has_extent(item, Extent.WORDS)), "")

    def values(self) -> list[Text]:
        return [self.items[key] for key in self.ordered_keys()]

    def ordered_keys(self) -> list[int | str]:
        return list(self.items) if "A" in self.attributes else sorted(self.items, key=int)

    def item(self, key: int | str) -> Text | None:
        if self.doubt and key != next(iter(self.items)):
            earlier = [self.items[other] for other in self.ordered_keys() if isinstance(key, int) and int(other) <= key]
            if key not in self.items or any(has_extent(item, Extent.WORDS) for item in earlier):
                return unknown_text(self.doubt)
        found = self.items.get(key)
        return change_extent(found, Extent.WORDS, Extent.TEXT) if found and self.doubt else found

    @cached_property
    def in_environment(self) -> Value[str] | None:
        if not self.exported or not self.origin or 0 not in self.items or self.attributes & {"a", "A"}:
            return None
        text = without_unset(self.items[0]) if _LISTS.fullmatch(self.origin.setting) else self.items[0]
        why = why_unknown(text)
        return Value(None if why else with_holes(text), self.origin, why)

    def forgotten(self, why: str) -> "Variable":
        return replace(self, items={0: unknown_text(why, Extent.WORDS)})


@dataclass
class State:
    variables: dict[str, Variable]
    cwd: str | None
    functions: dict[str, Node | None] = field(default_factory=dict)  # None: it depends on a branch
    folder_stack: tuple[str | None, ...] = ()
    status: ExitStatus = ExitStatus.SUCCESS
    branches: frozenset[tuple[int, bool]] = frozenset()
    exports_all: bool = False
    options: frozenset[str] = frozenset()  # those of `shopt` and `set -o` that may be on
    files: Files = field(default_factory=Files)
    output: Text | None = None  # what has been printed so far, within `$(...)`
    # Why any variable that is absent may be set after all.
    uncertain: str = ""
    # This path has left by `exit`, `return`, `break` or `continue`; `aborted` if by an exit that reports an error.
    left: bool = False
    aborted: bool = False

    @classmethod
    def start(cls, env: Environment, cwd: str | None, name: str, arguments: Sequence[Text]) -> "State":
        variables = {key: Variable.from_environment(entry) for key, entry in env.items()}
        variables |= {ARGUMENTS: Variable.listing(arguments, first=1), "IFS": Variable({0: literal(" \t\n")})}
        variables["0"] = variables["BASH_SOURCE"] = Variable({0: literal(name)})
        state = cls(variables, None)
        state.move_to(cwd)
        # A function from the calling script may set anything. One from the user's shell, as `module`, is a program.
        exported = (_EXPORTED_FUNCTION.fullmatch(key) for key, entry in env.items() if entry.origin.line)
        state.functions = {found[1]: None for found in exported if found}
        return state

    def copy(self) -> "State":
        return replace(self, variables=dict(self.variables), functions=dict(self.functions))

    def same_variables(self, other: "State") -> bool:
        return self.cwd == other.cwd and self.variables == other.variables

    def look_up(self, name: str) -> Variable | None:
        """Find a variable; None if it is not set."""
        if (variable := self.variables.get(name)) is not None:
            return variable
        if _SCHEDULER.fullmatch(name):
            return Variable().forgotten(f"the scheduler sets ${name}")
        if _VOLATILE.fullmatch(name):
            return Variable({0: unknown_text(f"${name} is known only when the script runs", Extent.WORD)})
        return Variable().forgotten(self.uncertain) if self.uncertain else None

    def text(self, name: str) -> str | None:
        """A variable's text: empty if it is not set, None if it is unknown."""
        variable = self.look_up(name)
        return as_bash_sees((variable and variable.item(0)) or ())

    def set(self, name: str, value: Text, place: Piece | None = None, key: int | str = 0) -> None:
        old = self.variables.get(name, Variable())
        origin = Origin(name, place.file, place.line) if place else old.origin or Origin(name)
        items = {**old.items, key: change_extent(value, Extent.WORDS, Extent.TEXT)}
        self.variables[name] = Variable(items, origin, old.exported or self.exports_all, old.attributes)

    def export(self, name: str, entry: Value[str]) -> None:
        self.variables[name] = Variable.from_environment(entry)

    def forget(self, name: str, why: str) -> None:
        self.variables[name] = self.variables.get(name, Variable(origin=Origin(name))).forgotten(why)

    def forget_all(self, why: str) -> None:
        """Make the variables unknown after code that we could not read, which may have set anything."""
        self.uncertain = why
        for name, variable in list(self.variables.items()):
            set_by_script = variable.origin and variable.origin.line and not _SCHEDULER.fullmatch(name)
            if _SITE_SETTINGS.fullmatch(name) or (set_by_script and "r" not in variable.attributes and name != "IFS"):
                self.forget(name, why)

    def move_to(self, cwd: str | None) -> None:
        self.cwd = cwd
        self.set("PWD", unknown_text("the current folder is unknown") if cwd is None else literal(cwd))

    def environment(self) -> dict[str, Value[str]]:
        env = {name: value for name, variable in self.variables.items() if (value := variable.in_environment)}
        if self.uncertain and any(name.lower().endswith("_proxy") for name in env) and "NO_PROXY" not in env:
            env.setdefault("no_proxy", Value(None, Origin("no_proxy"), self.uncertain))
        return env


def merge(one: State, other: State) -> State:
    """What holds whichever of the two came about."""
    if one.left or other.left:
        survivor = other if one.left else one
        survivor.aborted = one.aborted and other.aborted
        return survivor
    merged = one.copy()
    for name in one.variables.keys() | other.variables.keys():
        if one.variables.get(name) is not other.variables.get(name):
            merged.variables[name] = _merge_variable(name, one.look_up(name), other.look_up(name))
    for name, body in other.functions.items():
        merged.functions[name] = body if one.functions.get(name, body) is body else None
    merged.cwd = one.cwd if one.cwd == other.cwd else None
    merged.status = one.status if one.status is other.status else _merge_status(one.status, other.status)
    merged.branches &= other.branches
    merged.options |= other.options
    merged.uncertain = one.uncertain or other.uncertain
    merged.files = one.files.merged(other.files)
    merged.output = one.output if one.output == other.output else unknown_text("what it prints depends on a condition")
    return merged


def _merge_status(*statuses: ExitStatus) -> ExitStatus:
    return ExitStatus.EXPECTED if set(statuses) == {ExitStatus.SUCCESS, ExitStatus.EXPECTED} else ExitStatus.UNKNOWN


def _merge_variable(name: str, first: Variable | None, second: Variable | None) -> Variable:
    one, other = first or Variable(), second or Variable()
    origin = max(one.origin, other.origin, key=lambda origin: origin.line or 0 if origin else -1)
    merged = Variable(one.items, origin, one.exported or other.exported, one.attributes | other.attributes)
    same = [key for key in one.items if key in other.items and _same(one.items[key], other.items[key])]
    if len(same) == len(one.items) == len(other.items) and (one.exported == other.exported):
        return merged
    why = f"${name} depends on a condition that only running could decide"
    if "a" in merged.attributes:
        # What was appended in one branch is unknown; what came before it is not.
        certain = {key for key in same if not has_extent(one.items[key], Extent.WORDS)}
        kept = list(takewhile(certain.__contains__, one.ordered_keys()))
        rest = max((key for key in kept if isinstance(key, int)), default=-(name != ARGUMENTS)) + 1
        return replace(merged, items={key: one.items[key] for key in kept} | {rest: unknown_text(why, Extent.WORDS)})
    if 0 in one.items and 0 in other.items and (start := _common_words(one.items[0], other.items[0])):
        return replace(merged, items={0: (*start, Piece(" "), *unknown_text(why))})
    return merged.forgotten(why)


def _same(one: Text, other: Text) -> bool:
    return with_holes(one) == with_holes(other) and _holes(one) == _holes(other)


def _holes(text: Text) -> list[object]:
    return [piece.unknown for piece in text if piece.unknown]


def _common_words(one: Text, other: Text) -> Text:
    """The known words that both start with. They end in a flag only where no more than its value differs."""
    pairs = zip(with_holes(one).split(" "), with_holes(other).split(" "), strict=False)
    same = takewhile(lambda pair: pair[0] == pair[1] and HOLE not in pair[0], pairs)
    start = " ".join(word for word, _ in same).rstrip()
    if any(len(with_holes(text)[len(start) :].split()) > 1 for text in (one, other)):
        start = re.sub(r"(?<!\S)-[^\s=]+$", "", start).rstrip()
    return cut(one, 0, len(start))

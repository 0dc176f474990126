"""What a rule is, and how it reads a process.

A rule is a generator over a Subject. It reads plain numbers and yields faults. The Subject notes what was read, which
becomes the evidence; it ends a rule that meets an unknown value; and it turns a fault into a warning where it can't be
sure of the release, the defaults, or that the process runs at all.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from ..core.findings import Evidence, Finding, Severity
from ..job.edits import to_paste
from ..job.model import Process
from ..job.reading.base import is_hub_name
from ..job.reading.source import Behaviour
from ..job.settings import Fit, Release, Settings, assignment
from ..job.values import Origin, Value, known
from ..models import Model, is_edited
from .check import Context

T = TypeVar("T")
Faults = Iterator[Finding]
_MOST_EVIDENCE = 7
_SEARCH = 4096


class Inapplicable(Exception):
    """The process has no such setting."""


class Undecided(Exception):
    """The rule needs a value that only running could tell."""

    def __init__(self, value: Value[Any]) -> None:
        self.value = value
        self.why = f"{value.origin.setting} is not known: {value.why_unknown}"
        self.fix = "To have it judged, write the value out, or run rldoctor where it is set."


class ModelUnseen(Undecided):
    def __init__(self, name: Value[str]) -> None:
        why = f"no config.json for {name.value} is on this machine"
        super().__init__(Value(name.value, name.origin, why))
        self.why = why
        self.fix = "Run rldoctor where the model is."
        if name.value and is_hub_name(name.value):
            self.fix = "Fetch that file alone:" + to_paste(f"hf download {name.value} config.json")


class NotPositive(Exception):
    """A size that others are divided by is zero or less."""

    def __init__(self, value: Value[int]) -> None:
        self.value = value


@dataclass(frozen=True)
class Rule:
    """One demand on a process. The first paragraph of its judge's docstring states it, for docs/rules.md."""

    cause: str
    topic: str  # completes "Could not judge ..."
    judge: Callable[["Subject"], Iterable[Finding]]
    # It is the same in every release that we know, so it holds where none is installed too.
    lasting: bool = False
    # It needs no framework to be recognised.
    any_job: bool = False
    # What a checkout's source must show for the rule to apply to it.
    rests_on: Behaviour | None = None
    # It comes from the framework's `rules`, and so depends on the release. The `config` check sets this.
    own: bool = False
    # It follows the framework's source, and speaks only of what the other rules, with their better fixes, let pass.
    last_resort: bool = False


class Subject:
    def __init__(self, context: Context, process: Process, rule: Rule) -> None:
        self.context = context
        self.process = process
        self.processes = context.job.processes
        self._rule = rule
        self._read: list[Value[Any]] = []
        self._in_source: Evidence | None = None

    @property
    def settings(self) -> Settings:
        if self.process.settings is None:
            raise Inapplicable
        return self.process.settings

    @property
    def release(self) -> Release:
        return self.settings.release

    @property
    def earlier(self) -> list[Process]:
        """The processes that the script starts before this one."""
        return list(itertools.takewhile(lambda other: other is not self.process, self.processes))

    def afresh(self) -> "Subject":
        """A copy with nothing read yet, for a rule that judges several things in turn."""
        return Subject(self.context, self.process, self._rule)

    def does(self, behaviour: Behaviour) -> bool:
        """Whether the framework that will run behaves so. Ask last: a checkout's files are parsed for it."""
        found = behaviour.find(self.release, self.settings.own_code)
        self._in_source = found if isinstance(found, Evidence) else self._in_source
        return bool(found)

    def need(self, value: Value[T] | None) -> T:
        if value is None:
            raise Inapplicable
        if value.value is None:
            raise Undecided(value)
        self._read.append(value)
        return value.value

    def size(self, source: str | Value[int] | None, otherwise: int | None = None) -> int:
        """A key or value that must be at least 1. `otherwise` stands for one that is absent or null."""
        value = self.settings.integer(source) if isinstance(source, str) else source
        if value is None and otherwise is not None:
            return otherwise
        if (number := self.need(value)) < 1 and value:
            raise NotPositive(value)
        return number

    def is_set(self, key: str) -> bool:
        """A key that the user names is set even where its value is unknown."""
        value = self.settings.raw(key)
        if value and value.value is None and (self.settings.unseen or key not in self.settings.given):
            raise Undecided(value)
        return value is not None

    def on(self, key: str) -> bool:
        return bool(self._switch(self.settings.boolean(key)))

    def text(self, key: str) -> str | None:
        return self._switch(self.settings.text(key))

    def _switch(self, value: Value[T] | None) -> T | None:
        """What only decides whether a rule applies is no evidence while it stands at its default."""
        if value is None or (value.origin.default and value.value is not None):
            return known(value)
        return self.need(value)

    def model(self, name: Value[str] | None = None) -> Model:
        """Read the model of that name, by default the process's own."""
        name = name or self.process.model
        if name is None:
            raise Inapplicable
        if name.value is None:
            raise Undecided(name)
        model = self.context.model_named(self.process, name.value)
        if model is None:
            raise ModelUnseen(name)
        if is_edited(model, self.process):
            raise Undecided(Value(None, name.origin, "the script changes its config.json"))
        return model

    def fault(
        self,
        message: str,
        fix: str,
        *,
        about: str | Value[Any] | None = None,
        evidence: Sequence[Evidence] = (),
        others: Sequence[Process] = (),
        certain: bool = True,
        whatever_runs: bool = False,
        in_source: Evidence | None = None,
    ) -> Finding:
        """Make a finding. `about` is the setting to show first; `others` are the further processes that it takes.

        With `whatever_runs`, no entry point or fork of the framework gets past it. `in_source` is the line of the
        framework that stops the job.
        """
        if self._rule.rests_on and not self.does(self._rule.rests_on):
            raise Inapplicable
        self._in_source = in_source or self._in_source
        first = self.settings.raw(about) if isinstance(about, str) else about
        values = [*([first] if first else []), *sorted(self._read, key=lambda value: value.origin.default)]
        shown = [value.evidence() for value in values]
        lines = list(dict.fromkeys([*shown[: bool(first)], *evidence, *shown]))[:_MOST_EVIDENCE]
        origin = self.process.origin
        lines = lines or [Evidence(f"the {self.process.name} starts here", origin.file, origin.line)]
        doubt = self._doubt(values, others, whatever_runs) if certain else ""
        severity = Severity.FAIL if certain and not doubt else Severity.WARN
        notes = [self._in_source, Evidence(doubt) if doubt else None]
        return Finding(self._rule.cause, severity, message, [*lines, *filter(None, notes)], fix)

    def _doubt(self, values: Sequence[Value[Any]], others: Sequence[Process], whatever_runs: bool) -> str:
        if doubt := next(filter(None, (process.doubt for process in (self.process, *others))), ""):
            return doubt
        settings = self.process.settings
        if settings is None:
            return ""
        fit, source = settings.release.fit, settings.release.source
        other_defaults = settings.own_defaults or (settings.release.doubt if fit is Fit.NEWER and not source else "")
        launchers = (self.process.gpus, self.process.nodes) if not self.process.placement_groups else ()
        if other_defaults and any(value.origin.default and value not in launchers for value in values):
            return other_defaults
        if whatever_runs or not self._rule.own:
            return ""
        unsure = fit is Fit.NEWER or (fit is Fit.ROUGH and not self._rule.lasting)
        return settings.own_rules or (settings.release.doubt if unsure and not self._in_source else "")

    def edit(self, key: str, value: object) -> str:
        return assignment(self.settings.origin(key), value)

    def nearest(self, source: str | Value[int] | None, works: Callable[[int], bool]) -> list[str]:
        """Edits to the nearest values below and above the present one that work."""
        value = self.settings.integer(source) if isinstance(source, str) else source
        if value is None or value.value is None:
            return []
        now = value.value
        ranges = (range(min(now - 1, 1 << 40), max(now - _SEARCH, 0), -1), range(max(now + 1, 1), now + _SEARCH))
        found = (next((number for number in numbers if works(number)), None) for numbers in ranges)
        return [assignment(value.origin, number) for number in found if number is not None]


def one_of(*edits: str, otherwise: str = "") -> str:
    """A fix that offers each of these changes."""
    if not edits:
        return otherwise
    return ("Use one of these settings:" if len(edits) > 1 else "Use this setting:") + to_paste(*edits)


def pair(one: Process, other: Process) -> str:
    """The start of a sentence about both."""
    return f"Two {one.name}s" if one.name == other.name else f"The {one.name} and the {other.name}"


def mention(origin: Origin, text: str) -> Evidence:
    return Evidence(text, origin.file, origin.line)

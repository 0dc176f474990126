"""The contents of a bug file."""

import re
from collections.abc import Callable, Mapping
from functools import cache
from typing import NamedTuple

from packaging.version import Version

from ..core.findings import Word

_RANGE = re.compile(r"(?P<package>[a-z][\w.-]*)(?:>=(?P<first>[\w.]+))?,?(?:<(?P<fixed>[\w.]+))?")


class Effect(Word):
    """What the bug does to a job, gravest first."""

    WRONG = "wrong"  # it trains on wrong weights, rewards or gradients, and says nothing
    CRASH = "crash"
    HANG = "hang"
    IGNORED = "ignored"  # a setting is accepted and has no effect
    RISK = "risk"  # it wastes memory, or endangers a checkpoint


class Range(NamedTuple):
    """The releases of one package from `first` on, and before `fixed`. The package "python" is the interpreter."""

    package: str
    first: Version | None
    fixed: Version | None

    @classmethod
    @cache
    def parse(cls, text: str) -> "Range":
        """Parse a package's range of versions. Raises ValueError."""
        if not (parts := _RANGE.fullmatch(text.replace(" ", ""))):
            raise ValueError(text)
        first, fixed = (Version(bound) if bound else None for bound in parts.group("first", "fixed"))
        return cls(parts["package"], first, fixed)

    def holds(self, version: Version | None) -> bool:
        """A development build of either bound may have the bug, so it counts as inside."""
        if version is None:
            return False
        reached = Version(version.base_version) if version.is_prerelease else version
        return (self.first is None or reached >= self.first) and (self.fixed is None or version < self.fixed)

    def __str__(self) -> str:
        bounds = [f"{sign}{bound}" for sign, bound in ((">=", self.first), ("<", self.fixed)) if bound]
        return self.package + ",".join(bounds)


class Mark(NamedTuple):
    """What the source of a release with the bug looks like. `files` start at the folder that Python imports from."""

    package: str
    files: tuple[str, ...]
    has: tuple[str, ...]
    lacks: tuple[str, ...]

    def locate(self, read: Callable[[str], str]) -> tuple[str, int | None] | None:
        """The file and line that show the bug; None if this source is free of it. `read` gives "" for no such file."""
        texts = {file: read(file) for file in self.files}
        if any(_find(code, texts) for code in self.lacks):
            return None
        places = [_find(code, texts) for code in self.has]
        if not places:
            return self.files[0], None
        return places[0] if all(places) else None


def _find(code: str, texts: Mapping[str, str]) -> tuple[str, int] | None:
    """Find the file and line that hold this code. Formatters change white space and quotes, so neither counts."""
    tokens = ("['\"]" if token in "'\"" else re.escape(token) for token in re.findall(r"\w+|\S", code))
    pattern = re.compile(r"\s*".join(tokens))
    for file, text in texts.items():
        if found := pattern.search(text):
            return file, text.count("\n", 0, found.start()) + 1
    return None


def copied_from(value: object) -> str:
    """The setting whose value a workaround copies, which it writes as `{name}`; empty for any other value."""
    found = re.fullmatch(r"\{([\w.]+)\}", str(value))
    return found[1] if found else ""


class LogLine(NamedTuple):
    """A line that the bug leaves in a log, in the form of a cause file's signature."""

    pattern: str
    example: str
    near: str


class Bug(NamedTuple):
    id: str
    # The framework or engine that a process must use to meet it; empty for any process.
    framework: str
    title: str
    explanation: str
    affects: tuple[Range, ...]
    when: str
    # Where it is given, a job that meets `when` and not this is seldom struck, and is only told.
    likely: str
    effect: Effect
    # Every job that meets `when` on these releases is broken by it.
    certain: bool
    cause: str
    # The cause that `explain` gives to a run that it spoils in silence.
    shows_as: str
    report: str
    workaround: str
    sets: Mapping[str, object]
    unsets: tuple[str, ...]
    example: str
    marks: tuple[Mark, ...]
    # How it was confirmed, where no Python source shows it.
    basis: str
    signatures: tuple[LogLine, ...]

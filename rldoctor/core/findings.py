"""What a check or a log reading has to say."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum


class Word(str, Enum):
    """An enum that compares, prints and serialises as its value."""

    def __str__(self) -> str:
        return str(self.value)


class Severity(Word):
    FAIL = "fail"
    WARN = "warn"
    INFO = "info"


class Status(Word):
    """What a check comes to, in order of precedence."""

    FAIL = "fail"
    ERROR = "error"
    WARN = "warn"
    PASS = "pass"
    SKIP = "skip"

    @classmethod
    def worst(cls, statuses: Iterable["Status"]) -> "Status":
        present = set(statuses)
        return next((status for status in cls if status in present), cls.SKIP)


@dataclass(frozen=True)
class Evidence:
    text: str
    file: str | None = None
    line: int | None = None


@dataclass(frozen=True)
class Finding:
    """One thing that a check found.

    `message` says what was found and what it will break. `fix` says what to do, each command on its own line.

    `exports` holds the variables that mend it safely, for `rldoctor fix`.
    """

    cause: str
    severity: Severity
    message: str
    evidence: Sequence[Evidence] = ()
    fix: str = ""
    exports: Mapping[str, str] = field(default_factory=dict)

"""Values that remember where they came from."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from ..core.findings import Evidence

T_co = TypeVar("T_co", covariant=True)
T = TypeVar("T")
_NAME = re.compile(r"[-+]*[a-z][\w.-]*|[A-Z][A-Z\d]*_\w+")


@dataclass(frozen=True)
class Origin:
    """Where a value comes from.

    `setting` is what the user would edit: `--port`, `MASTER_PORT`, `trainer.nnodes`.

    For a default, `file` and `line` point at the command that the setting would be added to.
    """

    setting: str
    file: str | None = None
    line: int | None = None
    default: bool = False
    # The settings that it is the sum of, each with its share.
    parts: "tuple[tuple[Origin, int], ...]" = field(default=(), compare=False)
    # From rldoctor's own flags, which describe a job by hand.
    by_hand: bool = field(default=False, compare=False)
    # A key of a settings file, and not a word of a command, which a manifest may hold too.
    is_key: bool = field(default=False, compare=False)

    @property
    def is_editable(self) -> bool:
        """Whether it is one flag, key or variable of the job's, and not what a framework decides or works out."""
        return not self.by_hand and _NAME.fullmatch(self.setting) is not None

    @property
    def is_flag(self) -> bool:
        return self.setting.startswith("-")

    @property
    def is_own_flag(self) -> bool:
        """Whether it is one of rldoctor's flags, and not a flag of the job's with the same name."""
        return self.by_hand and self.is_flag


@dataclass(frozen=True)
class Value(Generic[T_co]):
    """A `value` of None is unknown, and `why_unknown` says why. A setting that is absent is no Value at all."""

    value: T_co | None
    origin: Origin
    why_unknown: str = ""

    def evidence(self) -> Evidence:
        origin = self.origin
        if self.value is None:
            text = f"{origin.setting} is not known before the job runs: {self.why_unknown}"
        else:
            text = f"{origin.setting} is {self.value if self.value != '' else 'empty'}"
        return Evidence(text + (" (the default)" if origin.default else ""), origin.file, origin.line)


def known(value: Value[T] | None) -> T | None:
    """The plain value, or None where it is absent or unknown."""
    return None if value is None else value.value


Environment = Mapping[str, Value[str]]


def inherited(environ: Mapping[str, str]) -> dict[str, Value[str]]:
    return {name: Value(text, Origin(name)) for name, text in environ.items()}


def known_variables(environment: Environment) -> dict[str, str]:
    return {name: entry.value for name, entry in environment.items() if entry.value is not None}

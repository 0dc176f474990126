"""A framework's settings: what the user gave, over the defaults of the installed release."""

import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from packaging.version import Version

from ..core.findings import Word
from .values import Origin, Value

T = TypeVar("T")
_TRUTH = dict.fromkeys(("true", "t", "yes", "y", "1"), True) | dict.fromkeys(("false", "f", "no", "n", "0"), False)


class Fit(Word):
    """How well the release whose rules we apply stands for the one that will run."""

    EXACT = "exact"
    ROUGH = "rough"  # none is installed, or a development build: only rules that never changed are sure
    NEWER = "newer"  # any rule may have changed


@dataclass(frozen=True)
class Release:
    """The release of a framework that a job is judged by.

    `version` is the release whose behaviour is assumed. Short of an exact fit, `doubt` says why.
    """

    name: str
    version: Version
    fit: Fit = Fit.EXACT
    doubt: str = ""
    installed: bool = True
    # The folder of a checkout or a development build, whose source is asked and not its version.
    source: str | None = None
    # The folder of its source wherever that is in sight, also for a plain release.
    folder: str | None = None

    def since(self, version: str) -> bool:
        return self.version >= Version(version)

    def before(self, version: str) -> bool:
        return self.version < Version(version)

    def __str__(self) -> str:
        return f"{self.name} {self.version}" if self.installed else self.name


@dataclass(frozen=True)
class Refusal:
    """A key or word that the program's parser won't take."""

    origin: Origin
    # What is wrong, as it follows the setting's name: "was removed after 0.27.2".
    reason: str
    # What to write in its place, where we know.
    instead: str = ""
    # Why the program may take it after all.
    doubt: str = ""
    # A fix in full, where it takes more than another name.
    advice: str = ""


@dataclass(frozen=True)
class Spelling:
    """How a user writes a key: `Spelling()` gives `--a_key`, and `Spelling("")` the key as it is."""

    prefix: str = "--"
    hyphens: bool = False
    # Keys that go by another name in this release.
    names: Mapping[str, str] = field(default_factory=dict)

    def __call__(self, key: str) -> str:
        name = self.names.get(key, key)
        return self.prefix + (name.replace("_", "-") if self.hyphens else name)


@dataclass(frozen=True)
class Settings:
    """A look-up gives None where the key is null, or no key of this release."""

    release: Release
    program: str  # which of the framework's programs reads them, such as "grpo" or "serve"
    at: Origin
    given: Mapping[str, Value[Any] | None] = field(default_factory=dict)
    defaults: Mapping[str, Any] = field(default_factory=dict)
    # How the user would write a key that is absent.
    spell: Spelling = field(default_factory=Spelling)
    refusals: tuple[Refusal, ...] = ()
    # Why any absent key may be set after all, such as by a file that can't be read.
    unseen: str = ""
    # Why the program may have other defaults than the framework's, or other rules.
    own_defaults: str = ""
    own_rules: str = ""
    # It is known to leave out the tests that the framework makes at its start.
    skips_validation: bool = False
    # Why its config could not be read, so that little can be judged.
    unread: str = ""
    # The files of an entry point that is not the framework's: that first, then the project's modules that it imports.
    own_code: tuple[str, ...] = ()

    def has(self, key: str) -> bool:
        return key in self.given or key in self.defaults

    def origin(self, key: str) -> Origin:
        value = self.given.get(key)
        return value.origin if value else replace(self.at, setting=self.spell(key), default=True)

    def raw(self, key: str) -> Value[Any] | None:
        if key in self.given:
            return self.given[key]
        if self.unseen and key in self.defaults:
            return Value(None, replace(self.origin(key), default=False), self.unseen)
        default = self.defaults.get(key)
        return None if default is None else Value(default, self.origin(key))

    def text(self, key: str) -> Value[str] | None:
        return self._as(key, _scalar_text, "a single value")

    def integer(self, key: str) -> Value[int] | None:
        return self._as(key, lambda raw: int(str(raw)), "a whole number")

    def number(self, key: str) -> Value[float] | None:
        return self._as(key, lambda raw: float(str(raw)), "a number")

    def boolean(self, key: str) -> Value[bool] | None:
        return self._as(key, lambda raw: _TRUTH[str(raw).lower()], "true or false")

    def _as(self, key: str, convert: Callable[[Any], T], kind: str) -> Value[T] | None:
        value = self.raw(key)
        if value is None or value.value is None:
            return value
        try:
            return Value(convert(value.value), value.origin)
        except (ValueError, KeyError):
            return Value(None, value.origin, f"{value.value!r} is not {kind}")


def _scalar_text(raw: Any) -> str:
    if isinstance(raw, list | tuple | dict):
        raise ValueError(raw)
    return str(raw)


def assignment(origin: Origin, value: object) -> str:
    """The setting with a new value, as it is written where `origin` points."""
    file = origin.file or ""
    if origin.is_flag:
        return f"{origin.setting} {shlex.quote(str(value))}"
    if origin.is_key and file.endswith((".yaml", ".yml")):
        return f"{origin.setting.rpartition('.')[2]}: {value}"
    return (
        f"{origin.setting}={value!r}"
        if file.endswith((".py", ".ipynb"))
        else f"{origin.setting}={shlex.quote(str(value))}"
    )

"""What a framework is, and finding the installed ones. Their parts are imported only when asked for."""

import re
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from importlib.metadata import entry_points
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

GROUP = "rldoctor.frameworks"
# Checks run in threads, and two that import one package from different ends can deadlock.
IMPORTING = threading.RLock()


class Pin(NamedTuple):
    """What some releases of a framework need of another package, whatever their metadata says."""

    releases: str  # as pip writes it: ">=0.5,<0.9"
    package: str
    versions: str
    symptom: str
    # The job can't get past it.
    fatal: bool = True


@dataclass(frozen=True)
class Framework:
    """A trainer, an engine or a runtime. All else that rldoctor knows of it lies in its `package`, by name."""

    id: str
    title: str
    package: str
    # What pip installs, and what Python imports. Both default to the id.
    distribution: str = ""
    module: str = ""
    # For one that is not on PyPI, where that name is another project's: its Git repository, with tags such as v1.2.
    repository: str = ""
    # The commands that it installs.
    programs: tuple[str, ...] = ()
    # False for what trainers only use, as vLLM and Ray.
    trainer: bool = True
    pins: tuple[Pin, ...] = ()
    # What Python imported before the project was renamed.
    former_modules: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "distribution", self.distribution or self.id)
        object.__setattr__(self, "module", self.module or self.id.replace("-", "_"))

    def part(self, name: str) -> ModuleType | None:
        """Import its submodule of that name; None if it has none."""
        return _part(f"{self.package}.{name}")

    def data(self, name: str) -> Path | None:
        """Find its file or folder of that name; None if it has none."""
        paths = (Path(folder, name) for folder in import_module(self.package).__path__)
        return next((path for path in paths if path.exists()), None)


@cache
def _part(module: str) -> ModuleType | None:
    with IMPORTING:
        return import_module(module) if find_spec(module) else None


def frameworks() -> Mapping[str, Framework]:
    """The installed frameworks by id. Others' come before the built-in ones, so that a fork can claim its jobs."""
    return _installed()[0]


def title_of(framework: str | None) -> str:
    """Spell a framework's id as people write it."""
    return found.title if (found := frameworks().get(framework or "")) else framework or ""


def installable(requirement: str) -> str:
    """Spell `name` or `name==version` for pip, so that a framework that is not on PyPI comes from its repository."""
    name, version = re.split(r"==|(?=[<>~!])|$", requirement, maxsplit=1)
    repository = next((one.repository for one in frameworks().values() if one.distribution == name), "")
    tag = f"@v{version}" if version[:1].isdigit() else ""
    return f"git+{repository}{tag}" if repository else requirement


def broken_frameworks() -> Mapping[str, str]:
    """Why each of the other entry points did not load."""
    return _installed()[1]


@cache
def _installed() -> tuple[dict[str, Framework], dict[str, str]]:
    found: dict[str, Framework] = {}
    broken: dict[str, str] = {}
    for entry in sorted(entry_points(group=GROUP), key=lambda entry: (entry.value.startswith(f"{GROUP}."), entry.name)):
        try:
            framework = entry.load()
            if not isinstance(framework, Framework) or framework.id != entry.name:
                raise TypeError(f"{entry.value} is not a Framework with the id {entry.name!r}")
            found.setdefault(entry.name, framework)
        except Exception as error:  # someone else's code; the other frameworks go on
            broken[entry.name] = f"{type(error).__name__}: {error}"
    return found, broken

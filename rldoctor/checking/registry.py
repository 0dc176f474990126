"""Find the installed checks. Nothing is imported until a check is about to run."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import EntryPoint, entry_points

from ..core.errors import InputError
from ..core.frameworks import IMPORTING
from ..core.options import Level
from ..judging.check import Check
from .option_sources import suggestion

GROUP = "rldoctor.checks"
_BUILT_IN_PACKAGE = "rldoctor_checks."
# In the report's order; other checks follow by name. Knowing the levels spares a run the import of what it would skip.
_BUILT_IN = {
    **dict.fromkeys(
        ("config", "packages", "bugs", "executor", "memory", "data", "model", "code", "changes"), Level.STATIC
    ),
    "ports": Level.QUICK,
    "proxy": Level.STATIC,
    **dict.fromkeys(("network", "limits", "gpus", "oom", "server"), Level.QUICK),
    **dict.fromkeys(("collectives", "broadcast", "rehearsal"), Level.FULL),
}


@dataclass(frozen=True)
class Registration:
    id: str
    entry: EntryPoint

    @property
    def level(self) -> Level:
        return _BUILT_IN[self.id] if _is_built_in(self.entry) and self.id in _BUILT_IN else self.load().level

    def load(self) -> Check:
        if self.id != self.entry.name:
            raise ValueError(f"another package has already registered a check named {self.entry.name!r}")
        with IMPORTING:
            check = self.entry.load()
        if not isinstance(check, Check):
            raise TypeError(f"{self.entry.value} is not a rldoctor.plugin.Check")
        if check.id != self.id:
            raise ValueError(f"{self.entry.value} has the id {check.id!r} but is registered as {self.id!r}")
        return check


def _is_built_in(entry: EntryPoint) -> bool:
    return entry.value.startswith(_BUILT_IN_PACKAGE) and entry.name in _BUILT_IN


def registered_checks() -> list[Registration]:
    def position(entry: EntryPoint) -> tuple[int, str, str]:
        return (list(_BUILT_IN).index(entry.name) if _is_built_in(entry) else len(_BUILT_IN), entry.name, entry.value)

    found: dict[str, Registration] = {}
    for entry in sorted(entry_points(group=GROUP), key=position):
        check_id = f"{entry.name}@{entry.module}" if entry.name in found else entry.name
        found[check_id] = Registration(check_id, entry)
    return list(found.values())


def select_checks(only: Sequence[str], skip: Sequence[str]) -> list[Registration]:
    checks = registered_checks()
    ids = [check.id for check in checks]
    if not ids:
        raise InputError("no checks are registered; install rldoctor with pip rather than copying its folder")
    for name in (*only, *skip):
        if name not in ids:
            raise InputError(f"there is no check {name!r}{suggestion(name, ids) or '; there are: ' + ', '.join(ids)}")
    selected = [check for check in checks if (not only or check.id in only) and check.id not in skip]
    if not selected:
        raise InputError("--only and --skip leave no check to run")
    return selected

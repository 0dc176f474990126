"""All that a check or a framework needs. The built-in ones use it like anyone else's; docs/plugins.md describes it."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ..core.findings import Evidence, Finding, Severity, Status
    from ..core.frameworks import Framework, Pin, frameworks
    from ..core.options import Level
    from ..judging.check import Check, Context, Outcome

__all__ = [
    "Check",
    "Context",
    "Evidence",
    "Finding",
    "Framework",
    "Level",
    "Outcome",
    "Pin",
    "Severity",
    "Status",
    "frameworks",
]
_HOMES = ("..core.frameworks", "..core.findings", "..core.options", "..judging.check")


def __getattr__(name: str) -> object:
    """Import a name on first use: `explain` loads every framework, and needs nothing of the checks."""
    if name in __all__:
        for home in _HOMES:
            if found := getattr(import_module(home, __name__), name, None):
                return found
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

"""The doctor for distributed reinforcement-learning jobs: `check` before they start, `explain` after they die."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .api import check, explain
    from .core.errors import InputError
    from .core.findings import Evidence, Finding, Severity, Status
    from .core.results import CheckReport, CheckResult
    from .logs import Diagnosis, Explanation

__version__ = "0.1.0"
__all__ = [
    "CheckReport",
    "CheckResult",
    "Diagnosis",
    "Evidence",
    "Explanation",
    "Finding",
    "InputError",
    "Severity",
    "Status",
    "check",
    "explain",
]


def __getattr__(name: str) -> object:
    """Names are imported on first use, so that each command pays only for what it needs."""
    if name in __all__:
        for home in ("core.errors", "core.findings", "core.results", "api", "logs"):
            if found := getattr(import_module(f".{home}", __name__), name, None):
                return found
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

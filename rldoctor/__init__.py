"""The doctor for distributed reinforcement-learning jobs: `check` before they start, `explain` after they die."""

from typing import TYPE_CHECKING

from .core.lazy import on_first_use

if TYPE_CHECKING:
    from .api import check, explain
    from .core.errors import InputError
    from .core.findings import Evidence, Finding, Severity, Status
    from .core.results import CheckReport, CheckResult
    from .logs import Diagnosis, Explanation
else:
    __getattr__ = on_first_use(__name__)

__version__ = "0.2.0"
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

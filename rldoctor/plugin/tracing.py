"""Following the user's Python without running it."""

from typing import TYPE_CHECKING

from ..core.lazy import on_first_use

if TYPE_CHECKING:
    from ..tracing import (
        TEXT,
        UNKNOWN,
        Call,
        DataclassParser,
        Foreign,
        Function,
        Import,
        Instance,
        Items,
        Module,
        Place,
        Raises,
        Result,
        Table,
        Trace,
        Unknown,
    )
    from ..tracing.library import path_text
    from ..tracing.modules import Lack, has_submodule, may_define
    from ..tracing.parsers import Refused
    from ..tracing.validation import Validation, Validator
    from ..tracing.values import Class, is_known, traced
else:
    __getattr__ = on_first_use(__name__)

__all__ = [
    "TEXT",
    "UNKNOWN",
    "Call",
    "Class",
    "DataclassParser",
    "Foreign",
    "Function",
    "Import",
    "Instance",
    "Items",
    "Lack",
    "Module",
    "Place",
    "Raises",
    "Refused",
    "Result",
    "Table",
    "Trace",
    "Unknown",
    "Validation",
    "Validator",
    "has_submodule",
    "is_known",
    "may_define",
    "path_text",
    "traced",
]

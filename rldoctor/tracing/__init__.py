"""Follow a job's Python program without running it, to learn what it imports and what it hands to its trainer.

The project's own files are interpreted as far as their values are known. A call into any other package is only
recorded. What cannot be known is UNKNOWN, and what happens behind an unknown condition is not `sure`.
"""

from .dataclass_parser import DataclassParser
from .state import Import, Raises
from .trace import Trace
from .values import TEXT, UNKNOWN, Call, Foreign, Function, Instance, Items, Module, Place, Result, Table, Unknown

__all__ = [
    "TEXT",
    "UNKNOWN",
    "Call",
    "DataclassParser",
    "Foreign",
    "Function",
    "Import",
    "Instance",
    "Items",
    "Module",
    "Place",
    "Raises",
    "Result",
    "Table",
    "Trace",
    "Unknown",
]

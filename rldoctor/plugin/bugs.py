"""Known bugs: the entries, and the conditions under which one holds."""

from typing import TYPE_CHECKING

from ..core.lazy import on_first_use

if TYPE_CHECKING:
    from ..bugs import Bug, Effect, Entry, Mark, Range, bug_entries, reviewed_release
    from ..bugs.conditions import Unknown, holds
    from ..bugs.model import copied_from
else:
    __getattr__ = on_first_use(__name__)

__all__ = [
    "Bug",
    "Effect",
    "Entry",
    "Mark",
    "Range",
    "Unknown",
    "bug_entries",
    "copied_from",
    "holds",
    "reviewed_release",
]

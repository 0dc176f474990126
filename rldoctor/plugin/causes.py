"""The catalogue of causes, known bugs, and `explain` for text that a check has gathered."""

from ..bugs import Bug, Effect, Entry, Mark, Range, bug_entries, reviewed_release
from ..bugs.conditions import Unknown, holds
from ..bugs.model import copied_from
from ..causes import load_catalogue
from ..logs import EmptyLogError, explain_paths, explain_text

__all__ = [
    "Bug",
    "Effect",
    "EmptyLogError",
    "Entry",
    "Mark",
    "Range",
    "Unknown",
    "bug_entries",
    "copied_from",
    "explain_paths",
    "explain_text",
    "holds",
    "load_catalogue",
    "reviewed_release",
]

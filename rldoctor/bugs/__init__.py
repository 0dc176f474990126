"""Known bugs of releases, one data file each; docs/bug-files.md describes the format."""

from .catalogue import Entry, bug_entries, reviewed_release
from .model import Bug, Effect, Mark, Range

__all__ = ["Bug", "Effect", "Entry", "Mark", "Range", "bug_entries", "reviewed_release"]

"""Gather the bug files: each framework's, and those of a site or plug-in."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property
from pathlib import Path

from packaging.version import Version

from ..core.frameworks import frameworks
from ..core.sitefiles import plugin_folders, toml_files
from ..core.textfile import read_text_file
from ..core.tomltable import Table
from .files import read_bug, verify_conditions
from .model import Bug, Range

_FOLDER = "bugs"
# Those of packages that every framework stands on.
_COMMON = os.path.join(os.path.dirname(__file__), "common")
_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_AFFECTS = re.compile(r'^affects = \["(.+)"\]$', re.MULTILINE)


class Entry:
    """One bug file. Few of them concern any one job, so a file is parsed only when its `bug` is asked for."""

    def __init__(self, path: str, framework: str = "") -> None:
        self.path = path
        # Whose folder it lies in; empty for a common one, or a site's.
        self.framework = framework
        self.id = f"{framework}-{os.path.basename(path)[:-5]}".removeprefix("-")
        self._is_ours = path.startswith(_PACKAGE)

    @cached_property
    def text(self) -> str:
        return Path(self.path).read_text(encoding="utf-8") if self.framework else read_text_file(self.path).text

    @cached_property
    def bug(self) -> Bug:
        """Parse the entry. Raises InputError, naming the file and the field."""
        table = Table.parse(self.text, self.path)
        bug = read_bug(self.id, self.framework, table)
        if not self._is_ours:  # a test does it for ours, which saves a fifth of the check's time
            verify_conditions(bug, table)
        return bug

    @cached_property
    def _ranges(self) -> tuple[Range, ...]:
        written = _AFFECTS.search(self.text) if self._is_ours else None
        texts = written[1].split('", "') if written else []
        return tuple(map(Range.parse, texts)) if texts and '"' not in "".join(texts) else self.bug.affects

    def affects(self, version_of: Callable[[str], Version | None]) -> bool:
        """Whether each package that it names is installed, in a release that has the bug."""
        return all(one.holds(version_of(one.package)) for one in self._ranges)


def bug_entries(cause_folders: Sequence[str] = ()) -> list[Entry]:
    """A site's and a plug-in's lie in the folder `bugs` among their cause files, and replace ours of the same id."""
    folders = [os.path.join(folder, _FOLDER) for folder in (*plugin_folders(), *cause_folders)]
    added = [Entry(path) for folder in folders if os.path.isdir(folder) for path in toml_files(folder)]
    return list({entry.id: entry for entry in (*_built_in(), *added)}.values())


def reviewed_release(framework: str) -> Version | None:
    """The newest release of a framework that its entries were confirmed against."""
    file = frameworks()[framework].data(f"{_FOLDER}/reviewed.txt") if framework in frameworks() else None
    return Version(file.read_text(encoding="utf-8").strip()) if file else None


@cache
def _built_in() -> tuple[Entry, ...]:
    def entries() -> Iterator[Entry]:
        for framework in frameworks().values():
            if folder := framework.data(_FOLDER):
                yield from (Entry(path, framework.id) for path in toml_files(str(folder)))
        yield from map(Entry, toml_files(_COMMON))

    return tuple(entries())

"""Find the bugs that one process meets: by release, then by setting, then by the source where it is at hand."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from packaging.version import Version

from rldoctor.plugin import Context, Evidence, InputError, Process, Role, frameworks, known, read_text_file
from rldoctor.plugin.bugs import Bug, Entry, Mark, holds, reviewed_release
from rldoctor.plugin.machine import Interpreter
from rldoctor.plugin.readers import Release

from ..installation import is_from_checkout
from .facts import ProcessFacts


class Match(NamedTuple):
    bug: Bug
    stack: "Stack"
    # None where the bug's condition hangs on something unknown.
    met: bool | None
    settings: Sequence[Evidence] = ()
    source: Sequence[Evidence] = ()
    # Why the job may escape it after all.
    doubt: str = ""
    likely: bool = True


class Stack:
    """A process, and the packages that it loads."""

    def __init__(self, context: Context, process: Process, python: Interpreter, entries: Sequence[Entry]) -> None:
        self._context = context
        self.process = process
        self.python = python
        on_ray = process.uses_ray or process.role is Role.RAY or process.launched_by("ray")
        used = (process.framework, process.engine.kind if process.engine else None, "ray" if on_ray else None)
        self.frameworks = [name for name in dict.fromkeys(used) if name and name in frameworks()]
        self._entries = [entry for entry in entries if entry.framework in ("", *self.frameworks)]
        self._versions: dict[str, Version | None] = {}

    def version(self, package: str) -> Version | None:
        if package not in self._versions:
            self._versions[package] = self._find_version(package)
        return self._versions[package]

    def _find_version(self, package: str) -> Version | None:
        if package == "python":
            return Version(".".join(map(str, self.python.python_version))) if self.python.python_version else None
        if (checkout := self._checkout(package)) and checkout.installed:
            return checkout.version
        return self.python.version(package)

    def _checkout(self, package: str) -> Release | None:
        """Where the job imports its framework from a folder of its own, and not from the installed copy."""
        framework, settings = frameworks().get(self.process.framework or ""), self.process.settings
        if not (framework and settings and settings.release.source and package == framework.distribution):
            return None
        is_installed = Path(settings.release.source) == self.python.folder(framework.module) and not self.python.lock
        return None if is_installed else settings.release

    def releases(self) -> dict[str, Version]:
        """The installed release of each framework that it uses, by distribution."""
        names = (frameworks()[name].distribution for name in self.frameworks)
        return {name: version for name in names if (version := self.version(name))}

    def is_unreviewed(self, framework: str) -> bool:
        """Whether its release is newer than any that the entries were confirmed against."""
        reviewed = reviewed_release(framework)
        return bool(reviewed and (self.version(frameworks()[framework].distribution) or reviewed) > reviewed)

    def bugs(self, instead: Mapping[str, Version | None] | None = None) -> list[Bug]:
        """List the bugs of its releases, whatever its settings. `instead` stands in for installed versions."""
        versions = instead or {}
        entries = (entry for entry in self._entries if entry.affects(lambda p: versions.get(p, self.version(p))))
        return [entry.bug for entry in entries if entry.bug.framework in ("", *self.frameworks)]

    def meets(self, bug: Bug) -> bool | None:
        return holds(bug.when, ProcessFacts(self._context, self.process, self.python))

    def matches(self) -> Iterator[Match]:
        for bug in self.bugs():
            facts = ProcessFacts(self._context, self.process, self.python)
            met = holds(bug.when, facts)
            if met is False:
                continue
            at_hand = [(mark, root) for mark in bug.marks if (root := self._root(mark))]
            is_renamed = any(root.name != mark.files[0].partition("/")[0] for mark, root in at_hand)
            if is_renamed and not any(mark.has for mark, _ in at_hand):
                continue  # its version is its own, and nothing in its source shows the bug
            source = [_place(mark, root) for mark, root in at_hand]
            if all(source):  # otherwise the installed source has been mended
                doubt = facts.doubt or self._doubt(bug, {mark.package for mark, _ in at_hand})
                likely = bool(holds(bug.likely, facts))
                yield Match(bug, self, met, facts.evidence(), list(filter(None, source)), doubt, likely)

    def _root(self, mark: Mark) -> Path | None:
        """The folder of the package that has the mark's files; None where it is only metadata."""
        module = mark.files[0].partition("/")[0]
        checkout = self._checkout(mark.package)
        if checkout and os.path.isdir(checkout.source or ""):
            return Path(checkout.source or "")  # a fork may have renamed it
        own = [".", *(known(self.process.env.get("PYTHONPATH")) or "").split(":")[:50]] if self.process.cwd else []
        folders = [Path(self.process.cwd or "", folder) for folder in own]
        folders += [folder.parent] if (folder := self.python.folder(module)) else map(Path, self.python.search_path)
        return next((folder / module for folder in folders if os.path.isfile(folder / module / "__init__.py")), None)

    def _doubt(self, bug: Bug, confirmed: set[str]) -> str:
        process, settings = self.process, self.process.settings
        if doubt := process.doubt or process.unread or (settings.own_rules if settings else ""):
            return doubt
        if self.python.lock:
            return "the versions are those of the lock file, which may be out of date"
        for package in (one.package for one in bug.affects if one.package != "python"):
            if self._checkout(package) or is_from_checkout(self.python, package, process):
                return f"this {package} is a checkout or a development build, which may have mended it"
        if bug.framework and self.is_unreviewed(bug.framework) and bug.affects[0].package not in confirmed:
            return f"no release after {reviewed_release(bug.framework)} has been read for it"
        return ""


def _place(mark: Mark, root: Path) -> Evidence | None:
    def path_of(file: str) -> str:
        return os.path.normpath(root / file.partition("/")[2])

    def read(file: str) -> str:
        try:
            return read_text_file(path_of(file)).text
        except InputError:
            return ""

    if (found := mark.locate(read)) is None:
        return None
    shown = f"has `{mark.has[0]}`" if mark.has else f"lacks `{mark.lacks[0]}`"
    return Evidence(f"the installed source {shown}", path_of(found[0]), found[1])

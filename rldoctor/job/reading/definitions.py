"""The keys and defaults that a package defines: from its installed files, or else from our table of its releases."""

import json
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from packaging.version import InvalidVersion, Version

from ...core.errors import InputError
from ...core.findings import Evidence
from ...core.textfile import read_text_file
from ...host.interpreter import Interpreter
from ..settings import Fit, Release
from ..yamlfile import YamlSyntaxError

Group = Mapping[str, Any]


@dataclass(frozen=True)
class Source:
    """How to read a package's keys without importing it. They come in groups: a class, a config file, a parser."""

    package: str
    title: str
    # The keys of its releases, for where its files are out of sight; scripts/framework_tables.py writes it.
    table: Path
    groups: Callable[[Path], Iterable[str]]
    read: Callable[[Path, str], Group | None]
    # For a package that people run from a checkout: the file that holds its version, from the package's folder.
    version_file: str = ""
    # What Python imports, where that is not the name that pip installs.
    module: str = ""
    # False where PyPI's project of that name is another one, so that the table is made from its Git tags.
    on_pypi: bool = True

    @property
    def folder_name(self) -> str:
        return self.module or self.package


class Table:
    """`spans[group][key]` lists `[first, last, default]`, by position in `releases`. A script writes these files."""

    def __init__(self, path: Path) -> None:
        data = json.loads(path.read_bytes())
        self.releases = [Version(text) for text in data["releases"]]
        self.spans: dict[str, dict[str, list[list[Any]]]] = data["groups"]

    def group(self, name: str, version: Version) -> Group | None:
        """Between two releases, a key of either counts."""
        above = next((i for i, release in enumerate(self.releases) if release >= version), len(self.releases) - 1)
        below = above if self.releases[above] <= version else max(above - 1, 0)
        found = {
            key: default
            for index in (above, below)
            for key, spans in self.spans.get(name, {}).items()
            for first, last, default in spans
            if first <= index <= last
        }
        return found or None

    def having(self, groups: Iterable[str], key: str) -> list[Version]:
        spans = [span for name in groups for span in self.spans.get(name, {}).get(key, ())]
        return [release for index, release in enumerate(self.releases) if any(a <= index <= b for a, b, _ in spans)]


@dataclass(frozen=True)
class History:
    release: Release
    # The releases that have a key, oldest first.
    having: Callable[[str], Sequence[Version]]


def _checkout(source: Source, folders: Sequence[str]) -> Path | None:
    candidates = (Path(folder, source.folder_name) for folder in folders if source.version_file)
    return next((folder for folder in candidates if os.path.isfile(folder / "__init__.py")), None)


def _version_in(file: Path) -> Version | None:
    try:
        text = read_text_file(file).text
        assigned = re.search(r"^(?:__version__ = |version = | +version=)['\"](.+)['\"]", text, re.M)
        return Version(assigned[1] if assigned else text.strip())
    except (InputError, InvalidVersion):
        return None


@cache
def table(source: Source) -> Table:
    return Table(source.table)


class Definitions:
    """`python` is None where the job's packages can't be seen from here. `assume` stands in for a missing release.

    The program imports from `first_folders` before its installed packages, so a checkout there is what runs.
    """

    def __init__(
        self, source: Source, python: Interpreter | None, assume: str | None, first_folders: Sequence[str]
    ) -> None:
        self.table = table(source)
        self._source = source
        self._assume = assume
        self._version = python.version(source.package) if python else None
        self.folder = python.folder(source.folder_name) if python else None
        checkout = _checkout(source, first_folders)
        self._is_checkout = bool(checkout and not (self.folder and self.folder.resolve() == checkout.resolve()))
        if checkout and self._is_checkout:
            self.folder, self._version = checkout, _version_in(checkout / source.version_file)
        elif self.folder and python and (package := python.package(source.package)):
            # An editable install keeps its metadata apart from its code, or as an egg's.
            metadata = package.metadata_path
            self._is_checkout = metadata.name == "PKG-INFO" or metadata.parent.parent != self.folder.parent
            self._version = self._version or _version_in(self.folder / source.version_file)
        self._lock = python.lock if python else None
        self._groups: dict[str, Group | None] = {}
        self._from_table = False

    @cached_property
    def release(self) -> Release:
        release = self._nearest_release()
        folder, is_asked = str(self.folder) if self.folder else None, self._is_checkout or release.fit is not Fit.EXACT
        return replace(release, source=folder if is_asked else None, folder=folder)

    def _nearest_release(self) -> Release:
        title, version = self._source.title, self._version
        oldest, newest = self.table.releases[0], self.table.releases[-1]
        if version is None:
            assumed = Version(self._assume) if self._assume else newest
            lack = f"{self.folder} states no version" if self._is_checkout else f"the job's Python shows no {title}"
            return Release(title, assumed, Fit.ROUGH, f"{lack}, so this follows {title} {assumed}", installed=False)
        base = version if version in self.table.releases else Version(version.base_version)
        if Version(version.base_version) > Version(newest.base_version):
            return Release(title, base, Fit.NEWER, f"{title} {version} is newer than {newest}, the last that we know")
        if base < Version(oldest.base_version):
            return Release(title, base, Fit.NEWER, f"{title} {version} is older than {oldest}, the first that we know")
        if self._is_checkout:
            return Release(title, base, Fit.ROUGH, f"the job runs the {title} in {self.folder}, which may be a fork")
        if self._lock:
            return Release(title, base, Fit.ROUGH, f"only {self._lock.file} says that {title} {version} will run")
        if version.is_prerelease:
            return Release(title, base, Fit.ROUGH, f"{title} {version} is a development build")
        return Release(title, base)

    def group(self, name: str) -> Group | None:
        if name not in self._groups:
            found = self._installed(name)
            if found is None:
                found = self.table.group(name, self.release.version)
                self._from_table |= found is not None
            self._groups[name] = found
        return self._groups[name]

    def lines_with(self, file: str, text: str) -> list[Evidence] | None:
        """Find the lines of one of its files that hold the text. None where the file can't be read."""
        if self.folder is None:
            return None
        try:
            lines = enumerate(read_text_file(self.folder / file).text.split("\n"), 1)
        except InputError:
            return None
        return [Evidence(line.strip(), str(self.folder / file), number) for number, line in lines if text in line]

    def history(self, groups: Sequence[str]) -> History:
        return History(self.release, lambda key: self.table.having(groups, key))

    @property
    def key_doubt(self) -> str:
        """Why the groups that were read so far may lack keys of the release that will run."""
        return self.release.doubt if self._from_table else ""

    def _installed(self, name: str) -> Group | None:
        try:
            return self._source.read(self.folder, name) if self.folder else None
        except InputError as error:
            if self._is_checkout and isinstance(error, YamlSyntaxError):
                raise
            return None

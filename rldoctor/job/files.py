"""The files that a command will find: those on disk now, and those that the script makes before it."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from ..core.errors import InputError
from ..core.textfile import read_text_file
from .pieces import Text, as_bash_sees, unknown_text, why_unknown

CONFIG_SUFFIXES = (".yaml", ".yml", ".json")
_EDITED = unknown_text("an earlier step may change what it holds")


@dataclass(frozen=True)
class Files:
    """What the earlier steps of a script do to files. All paths are absolute and normalised."""

    written: Mapping[str, Text] = field(default_factory=dict)
    folders: frozenset[str] = frozenset()
    # Handed to an earlier program, which may have made them or anything under them.
    handed: frozenset[str] = frozenset()
    # An earlier step downloads or prepares data, and doesn't say where.
    anywhere: bool = False
    # A package that an earlier step installs another release of, so that those on disk now may not be the job's.
    reinstalled: str = ""
    # An earlier step edits files that it picks as it runs, which may be any YAML or JSON file.
    configs_edited: bool = False
    removed: frozenset[str] = frozenset()
    # An earlier step is a Python program, which may have written data anywhere.
    ran_own_program: bool = False
    # Where output is redirected to, with `*` for what only running can tell.
    redirected: frozenset[str] = frozenset()
    # An earlier step installs packages, whichever they are.
    installs: bool = False
    # The programs that an earlier step logs in with or sets up, such as `wandb` and `hf`.
    logins: frozenset[str] = frozenset()
    # An earlier step that may change any file of a checkout that is on disk now, such as `git pull`.
    updated_by: str = ""

    def content(self, path: str) -> Text | None:
        """The text that the script puts in a file; None where it leaves the file as it is on disk."""
        edited = self.configs_edited and path.endswith(CONFIG_SUFFIXES)
        return self.written.get(path, _EDITED if edited else None)

    def may_remove(self, path: str) -> bool:
        return any(_within(path, other) for other in self.removed)

    def may_create(self, path: str) -> bool:
        path = os.path.normpath(path)
        made = (*self.written, *self.folders, *self.handed)
        return (
            self.anywhere
            or any(_within(other, path) for other in made)
            or any(_within(path, other) for other in self.handed)
        )

    def read(self, path: str) -> str:
        """What the file will hold. Raises InputError where it can't be read, or only running could tell."""
        content = self.content(os.path.normpath(path))
        if content is None:
            return read_text_file(path).text
        if why := why_unknown(content):
            raise InputError(f"{path}: the script writes it, and {why}")
        return as_bash_sees(content) or ""

    def with_written(self, path: str, content: Text) -> "Files":
        return replace(self, written={**self.written, path: content})

    def with_edited(self, paths: Iterable[str]) -> "Files":
        return replace(self, written={**self.written, **dict.fromkeys(paths, _EDITED)})

    def with_configs_edited(self) -> "Files":
        configs = (path for path in self.written if path.endswith(CONFIG_SUFFIXES))
        return replace(self.with_edited(configs), configs_edited=True)

    def merged(self, other: "Files") -> "Files":
        """The files after two branches, of which either may have run."""
        if other is self:
            return self
        doubtful = unknown_text("whether it does depends on a condition")
        written = {
            path: content if self.written.get(path) == other.written.get(path) else doubtful
            for path, content in {**self.written, **other.written}.items()
        }
        return Files(
            written,
            self.folders | other.folders,
            self.handed | other.handed,
            self.anywhere or other.anywhere,
            self.reinstalled or other.reinstalled,
            self.configs_edited or other.configs_edited,
            self.removed | other.removed,
            self.ran_own_program or other.ran_own_program,
            self.redirected | other.redirected,
            self.installs or other.installs,
            self.logins | other.logins,
            self.updated_by or other.updated_by,
        )


def _within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder + "/")


def resolve(path: str, cwd: str | None) -> str | None:
    """The absolute path, or None where it is relative to a folder that is unknown."""
    if os.path.isabs(path):
        return os.path.normpath(path)
    return None if cwd is None else os.path.normpath(os.path.join(cwd, path))


def shown(path: str) -> str:
    """A path for reports: relative where it lies under the current folder."""
    relative = os.path.relpath(path)
    return path if relative.startswith("..") else relative

"""Compose a config as Hydra does: defaults lists, then overrides, then interpolation."""

import posixpath
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ...core.errors import InputError
from ...core.textfile import read_text_file
from ..values import Origin, Value, known
from ..yamlfile import parse_yaml
from .definitions import Group
from .keys import Given

# What a file's `# @package` line says, kept among its keys: `_global_`, or another place for them.
_GLOBAL, _PACKAGE = "@global", "@package"
_MOST_FILES = 200
_MOST_LINKS = 20
_LINK = re.compile(r"\$\{(?:oc\.select:)?\s*(?P<key>[\w.]+)\s*(?:,\s*(?P<otherwise>[^${}]*))?\}")


@dataclass(frozen=True)
class ConfigFile:
    """A user's file has the origin of each key; what the framework's own files hold are defaults."""

    values: Group
    origins: dict[str, Origin] | None = None


@dataclass
class Composition:
    find: Callable[[str], ConfigFile | None]
    # The option for each config group, by `group@package`.
    choices: dict[str, str] = field(default_factory=dict)
    defaults: dict[str, Any] = field(default_factory=dict)
    given: Given = field(default_factory=dict)
    groups: set[str] = field(default_factory=set)
    _files: int = 0

    def load(self, name: str, package: str = "", is_placed: bool = False) -> None:
        """Load a config under `package`, with those that its defaults list names. Raises InputError.

        With `is_placed`, a defaults list named that package, and so overrules the file's own.
        """
        self._files += 1
        file = self.find(name) if self._files <= _MOST_FILES else None
        if file is None:
            raise InputError(f"the config {name} was not found")
        package = "" if file.values.get(_GLOBAL) else package if is_placed else file.values.get(_PACKAGE, package)
        listed = file.values.get("defaults")
        entries = listed if isinstance(listed, list) else []
        folder = posixpath.dirname(name)
        for key, option in (item for entry in entries if isinstance(entry, dict) for item in entry.items()):
            if key.startswith("override "):
                self.choices.setdefault("@".join(_group(key.split()[-1], folder, package)), str(option))
        for entry in entries if "_self_" in entries else [*entries, "_self_"]:
            if entry == "_self_":
                self._merge(file, package)
            elif isinstance(entry, dict):
                self._choose(entry, folder, package)
            else:
                path, _, inner = str(entry).partition("@")
                self.load(
                    _joined(folder, path), _inside(package, inner or posixpath.dirname(path).strip("/")), bool(inner)
                )

    def has(self, key: str) -> bool:
        return key in self.given or key in self.defaults

    def under(self, key: str) -> list[str]:
        return [name for name in (*self.defaults, *self.given) if name.startswith(f"{key}.")]

    def takes(self, key: str) -> bool:
        """Whether the key may be set. Under a null, a list or a mapping of the user's, keys can't be told from here."""
        parts = key.split(".")
        parents = (".".join(parts[:length]) for length in range(1, len(parts)))
        is_open = any(name in self.given or self.defaults.get(name, {}) != {} for name in parents)
        return self.has(key) or is_open or bool(self.under(key))

    def resolve_links(self, at: Origin) -> None:
        """A key that mirrors another takes its origin too, since that is the one to edit."""
        written = {**self.defaults, **{key: known(value) for key, value in self.given.items()}}
        linked = [key for key, value in written.items() if "${" in str(value)]
        for key, value in [(key, self._follow(key, at)) for key in linked]:
            if value is None or (value.origin.default and value.value is not None):
                self.defaults[key] = value and value.value
                self.given.pop(key, None)
            else:
                self.given[key] = value

    def _entry(self, key: str, at: Origin) -> Value[Any]:
        default = Value(None if key in self.given else self.defaults.get(key), replace(at, setting=key, default=True))
        return self.given.get(key) or default

    def _follow(self, key: str, at: Origin) -> Value[Any] | None:
        value = self._entry(key, at)
        for _ in range(_MOST_LINKS):
            if not (isinstance(value.value, str) and "${" in value.value):
                return value if value.value is not None or value.why_unknown else None
            link = _LINK.fullmatch(value.value)
            if link is None:
                break
            key = _relative(link["key"], key)
            if self.has(key):
                value = self._entry(key, at)
            elif link["otherwise"] is not None and not self.under(key):
                value = replace(value, value=parse_value(link["otherwise"]))
            else:
                break
        return Value(None, value.origin, f"Hydra works it out from {value.value}")

    def _choose(self, entry: dict[str, Any], folder: str, package: str) -> None:
        for key, option in entry.items():
            if key.startswith("override "):
                continue
            group, inner = _group(key.split()[-1], folder, package)
            self.groups.add(group)
            chosen = self.choices.setdefault(f"{group}@{inner}", str(option))
            chosen = re.sub(r"\$\{(\w+)\}", lambda name: self.choices.get(f"{name[1]}@{name[1]}", name[0]), chosen)
            names = parse_value(chosen)
            for name in names if isinstance(names, list) else [names]:
                file = f"{group}/{name}".removesuffix(".yaml")
                if name not in (None, "None") and not (key.startswith("optional ") and self.find(file) is None):
                    self.load(file, inner, "@" in key)

    def _merge(self, file: ConfigFile, package: str) -> None:
        for name, value in file.values.items():
            if name in ("defaults", _GLOBAL, _PACKAGE) or name.startswith("hydra."):
                continue
            key = _inside(package, name)
            if file.origins is None:
                self.defaults[key] = value
                self.given.pop(key, None)
            else:
                self.given[key] = None if value is None else Value(value, replace(file.origins[name], setting=key))


def flattened(data: Mapping[str, Any], path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    for key, value in data.items():
        if isinstance(value, dict) and value:
            yield from flattened(value, (*path, key))
        else:
            yield (*path, key), value


def header(text: str) -> dict[str, Any]:
    """Read a file's `# @package` line, as keys to add to its own."""
    line = re.search(r"^# *@package +([\w.]+)", text, re.MULTILINE)
    if line is None or line[1].startswith("_group_"):
        return {}
    return {_GLOBAL: True} if line[1].startswith("_global_") else {_PACKAGE: line[1]}


def config_keys(path: Path) -> Group:
    """Read one of a framework's own config files as dotted keys. Raises InputError."""
    text = read_text_file(path).text
    keys = {".".join(parts): value for parts, value in flattened(parse_yaml(text, str(path)).data)}
    return keys | header(text)


def parse_value(text: str) -> Any:
    """Parse an override's value, as far as our rules need Hydra's grammar: null, quotes and flat lists.

    Numbers stay text.
    """
    text = text.strip()
    if text.lower() == "null":
        return None
    if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
        return text[1:-1]
    if text[:1] + text[-1:] == "[]":
        return [item.strip().strip("'\"") for item in text[1:-1].split(",") if item.strip()]
    return text


def group_choices(overrides: Sequence[tuple[str, str]]) -> dict[str, str]:
    """Take each override as the choice of a config group, since only the defaults lists can tell which are."""
    return {key if "@" in key else f"{key}@{key}": option for key, option in overrides}


def _group(key: str, folder: str, package: str) -> tuple[str, str]:
    group, _, inner = key.partition("@")
    return _joined(folder, group), _inside(package, inner or group.strip("/").replace("/", "."))


def _joined(folder: str, name: str) -> str:
    return posixpath.normpath(posixpath.join("/", folder, name.removesuffix(".yaml"))).lstrip("/")


def _inside(package: str, name: str) -> str:
    if name.startswith("_global_"):
        return name.removeprefix("_global_").lstrip(".")
    return ".".join(part for part in (package, name) if part not in ("", "_here_"))


def _relative(link: str, key: str) -> str:
    rest = link.lstrip(".")
    levels = len(link) - len(rest)
    return ".".join([*key.split(".")[:-levels], rest]) if levels else link

"""SkyRL's keys, defaults and choices: from the dataclasses of `skyrl`, and from the Hydra files of `skyrl_train`."""

import ast
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from rldoctor.plugin import read_text_file
from rldoctor.plugin.readers import (
    Group,
    Source,
    classes,
    config_keys,
    field_nodes,
    last_name,
    literal_or_none,
    read_python,
)

from .choices import read_choices
from .names import ENGINE, OLD_PACKING

# The groups: dotted keys with their defaults, where each config class stands, and the names that each choice takes.
KEYS, SECTIONS, CHOICES = "keys", "sections", "choices"
_CONFIG, ROOT_CLASS = "train/config/config.py", "SkyRLTrainConfig"
# Keys that `from_cli_overrides` drops or renames, each with the code that shows it (0.3.0).
_TOLERATED = {f"{ENGINE}.async_engine": "async_engine_path", OLD_PACKING: '"use_sample_packing" in overrides'}
_DEEPEST = 8


class _Schema:
    """Nested dataclasses, flattened. A default that is no literal is None, and any key may stand under such a one."""

    def __init__(self, defined: Mapping[str, ast.ClassDef]) -> None:
        self._defined = defined
        self.keys: dict[str, Any] = {}
        self.sections: dict[str, list[str]] = {}

    def add(self, name: str, path: tuple[str, ...] = ()) -> None:
        self.sections.setdefault(name, []).append(".".join(path))
        for statement, default in self._fields(name):
            inner = (*path, last_name(statement.target))
            named = re.findall(r"\w+", ast.unparse(statement.annotation))
            section = next((one for one in named if one in self._defined), None)
            if section and named[0] in (section, "Optional", "Union") and len(path) < _DEEPEST:
                self.add(section, inner)
                self._take_arguments(statement, section, inner)
            else:
                self.keys[".".join(inner)] = literal_or_none(default)

    def _fields(self, name: str, depth: int = 0) -> Iterator[tuple[ast.AnnAssign, ast.expr | None]]:
        if definition := self._defined.get(name) if depth < _DEEPEST else None:
            for base in definition.bases:
                yield from self._fields(last_name(base), depth + 1)
            defaults = dict(field_nodes(definition))
            annotated = (one for one in definition.body if isinstance(one, ast.AnnAssign))
            yield from ((one, defaults[last_name(one.target)]) for one in annotated if isinstance(one.target, ast.Name))

    def _take_arguments(self, statement: ast.AnnAssign, section: str, path: tuple[str, ...]) -> None:
        """A default such as `ModelConfig(path=...)` sets keys of its section."""
        for call in ast.walk(statement):
            for word in call.keywords if isinstance(call, ast.Call) and last_name(call.func) == section else ():
                self.keys[".".join((*path, word.arg or ""))] = literal_or_none(word.value)


def _read_dataclasses(folder: Path, group: str) -> Group | None:
    if group == CHOICES:
        return read_choices(folder / "train", folder / "backends/skyrl_train")
    defined = classes(read_python(folder / _CONFIG))
    if ROOT_CLASS not in defined:
        return None
    schema = _Schema(defined)
    schema.add(ROOT_CLASS)
    text = read_text_file(folder / _CONFIG).text
    tolerated = dict.fromkeys(key for key, code in _TOLERATED.items() if code in text)
    return schema.sections if group == SECTIONS else tolerated | schema.keys


def _hydra_groups(folder: Path) -> list[str]:
    return [CHOICES, *sorted(str(path.relative_to(folder).with_suffix("")) for path in folder.glob("config/**/*.yaml"))]


def _read_hydra(folder: Path, group: str) -> Group | None:
    return read_choices(folder, folder) if group == CHOICES else config_keys(folder / f"{group}.yaml")


_HERE = Path(__file__).parent
SKYRL = Source(
    "skyrl", "SkyRL", _HERE / "keys.json", lambda _: (KEYS, SECTIONS, CHOICES), _read_dataclasses, "__init__.py"
)
SKYRL_TRAIN = Source(
    "skyrl-train",
    "skyrl-train",
    _HERE / "hydra_keys.json",
    _hydra_groups,
    _read_hydra,
    "../pyproject.toml",
    "skyrl_train",
)

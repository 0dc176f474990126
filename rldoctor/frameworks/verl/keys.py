"""verl's Hydra config files, each as one group of dotted keys, and the fields of its config classes."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from rldoctor.core.textfile import read_text_file
from rldoctor.job.reading.definitions import Group, Source
from rldoctor.job.reading.pysource import classes, fields, last_name, read_python
from rldoctor.job.yamlfile import parse_yaml

TRAINER_CONFIGS = "trainer/config"
DATACLASSES = "dataclasses"
_DATACLASS_FILES = ("base_config.py", "workers/config/*.py", "trainer/config/*.py", "utils/profiler/config.py")
_DEEPEST_CLASS = 8
GLOBAL_PACKAGE = "@global"
# Of the other files, such as those for supervised training, no RL job is composed.
_LEFT_OUT = re.compile(r"_generated|sft_|evaluation|generation|/vla/|automodel")


def flattened(data: Mapping[str, Any], path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    for key, value in data.items():
        if isinstance(value, dict) and value:
            yield from flattened(value, (*path, key))
        else:
            yield (*path, key), value


def is_global(text: str) -> bool:
    return re.search(r"^# *@package +_global_", text, re.MULTILINE) is not None


def _files(folder: Path) -> list[str]:
    names = (str(path.relative_to(folder).with_suffix("")) for path in folder.glob("**/config/**/*.yaml"))
    return [DATACLASSES, *sorted(name for name in names if not _LEFT_OUT.search(name))]


def _dataclass_fields(folder: Path) -> Group | None:
    """List `Class.field` for each config class whose bases are all in sight."""
    files = (file for pattern in _DATACLASS_FILES for file in sorted(folder.glob(pattern)))
    defined = {name: node for file in files for name, node in classes(read_python(file)).items()}

    def names(name: str, depth: int = 0) -> list[str] | None:
        if name == "Mapping":
            return []
        if name not in defined or depth > _DEEPEST_CLASS:
            return None
        inherited = [names(last_name(base), depth + 1) for base in defined[name].bases]
        return (
            None if None in inherited else [*fields(defined[name]), *(key for keys in inherited for key in keys or ())]
        )

    return dict.fromkeys(f"{name}.{key}" for name in defined for key in names(name) or ()) or None


def _read(folder: Path, name: str) -> Group | None:
    if name == DATACLASSES:
        return _dataclass_fields(folder)
    text = read_text_file(folder / f"{name}.yaml").text
    keys = {".".join(path): value for path, value in flattened(parse_yaml(text, str(folder / f"{name}.yaml")).data)}
    return {**keys, GLOBAL_PACKAGE: True} if is_global(text) else keys


VERL = Source("verl", "verl", Path(__file__).with_name("keys.json"), _files, _read, "version/version")

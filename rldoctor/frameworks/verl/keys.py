"""verl's Hydra config files, each as one group of dotted keys, and the fields of its config classes."""

import re
from pathlib import Path

from rldoctor.plugin.readers import Group, Source, classes, config_keys, fields, last_name, read_python

TRAINER_CONFIGS = "trainer/config"
DATACLASSES = "dataclasses"
_DATACLASS_FILES = ("base_config.py", "workers/config/*.py", "trainer/config/*.py", "utils/profiler/config.py")
_DEEPEST_CLASS = 8
# Of the other files, such as those for supervised training, no RL job is composed.
_LEFT_OUT = re.compile(r"_generated|sft_|evaluation|generation|/vla/|automodel")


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
    return _dataclass_fields(folder) if name == DATACLASSES else config_keys(folder / f"{name}.yaml")


VERL = Source("verl", "verl", Path(__file__).with_name("keys.json"), _files, _read, "version/version")

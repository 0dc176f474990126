"""verl's Hydra config files, each as one group of dotted keys."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from rldoctor.core.textfile import read_text_file
from rldoctor.job.reading.definitions import Group, Source
from rldoctor.job.yamlfile import parse_yaml

TRAINER_CONFIGS = "trainer/config"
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
    return sorted(name for name in names if not _LEFT_OUT.search(name))


def _read(folder: Path, name: str) -> Group | None:
    text = read_text_file(folder / f"{name}.yaml").text
    keys = {".".join(path): value for path, value in flattened(parse_yaml(text, name).data)}
    return {**keys, GLOBAL_PACKAGE: True} if is_global(text) else keys


VERL = Source("verl", "verl", Path(__file__).with_name("keys.json"), _files, _read, "version/version")

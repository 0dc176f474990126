"""Where a site and its plug-ins keep cause files and bug files of their own."""

import os
from collections.abc import Iterator
from importlib.metadata import entry_points

from .errors import InputError

ENTRY_POINT_GROUP = "rldoctor.causes"


def toml_files(folder: str) -> list[str]:
    try:
        names = sorted(os.listdir(folder))
    except (OSError, ValueError) as error:
        raise InputError(f"{folder}: can't read this folder of causes: {getattr(error, 'strerror', error)}") from None
    return [os.path.join(folder, name) for name in names if name.lower().endswith(".toml") and name[0] != "."]


def plugin_folders() -> Iterator[str]:
    for entry in sorted(entry_points(group=ENTRY_POINT_GROUP), key=lambda entry: entry.name):
        try:
            target = entry.load()
            target = target() if callable(target) else target
            folders = [os.fspath(folder) for folder in getattr(target, "__path__", [target])]
        except Exception as error:  # someone else's code
            raise InputError(f"plug-in {entry.name} ({entry.value}): can't load its causes: {error!r}") from None
        yield from folders

"""Where a site and its plug-ins keep cause files and bug files of their own."""

import os
import sys
from collections.abc import Iterator

from .errors import InputError

ENTRY_POINT_GROUP = "rldoctor.causes"


def toml_files(folder: str) -> list[str]:
    try:
        names = sorted(os.listdir(folder))
    except (OSError, ValueError) as error:
        raise InputError(f"{folder}: can't read this folder of causes: {getattr(error, 'strerror', error)}") from None
    return [os.path.join(folder, name) for name in names if name.lower().endswith(".toml") and name[0] != "."]


def plugin_folders() -> Iterator[str]:
    if not _may_have_plugins():
        return
    from importlib.metadata import entry_points

    for entry in sorted(entry_points(group=ENTRY_POINT_GROUP), key=lambda entry: entry.name):
        try:
            target = entry.load()
            target = target() if callable(target) else target
            folders = [os.fspath(folder) for folder in getattr(target, "__path__", [target])]
        except Exception as error:
            raise InputError(f"plug-in {entry.name} ({entry.value}): can't load its causes: {error!r}") from None
        yield from folders


def _may_have_plugins() -> bool:
    """A quick look that spares most runs the import of importlib.metadata, a good part of their time."""
    for folder in filter(os.path.isdir, (entry or "." for entry in sys.path)):
        try:
            names = [name for name in os.listdir(folder) if name.endswith((".dist-info", ".egg-info"))]
        except OSError:
            continue
        for name in names:
            try:
                with open(os.path.join(folder, name, "entry_points.txt"), "rb") as file:
                    if ENTRY_POINT_GROUP.encode() in file.read():
                        return True
            except OSError:
                continue
    return False

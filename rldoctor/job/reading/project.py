"""Find the job's own Python files as its interpreter would, without importing them."""

import os
import re
from collections.abc import Iterator, Sequence

from ..command import Launch
from ..values import known
from .source import text_of

_MOST_MODULES = 80
_IMPORT = re.compile(r"^[ \t]*(?:from[ \t]+([\w.]+)[ \t]+import[ \t]+(\([^)]*\)|.*)|import[ \t]+([\w.]+))", re.M)


def first_folders(launch: Launch) -> tuple[str, ...]:
    """List where Python looks before its installed packages."""
    if launch.container:
        return ()
    own = {"module": ["."], "script": [os.path.dirname(launch.target.text) or "."]}.get(launch.kind, [])
    listed = known(launch.runtime_env.get("PYTHONPATH") or launch.command.env.get("PYTHONPATH")) or ""
    folders = map(launch.command.resolve, [*own, *filter(None, listed.split(":"))])
    return tuple(folder for folder in folders if folder and "\0" not in folder)


def module_file(name: str, folders: Sequence[str]) -> str | None:
    """Find the file of a module, or the `__init__.py` of a package."""
    stems = (os.path.join(folder, *name.split(".")) for folder in folders)
    return next(
        (file for stem in stems for file in (f"{stem}.py", f"{stem}/__init__.py") if os.path.isfile(file)), None
    )


def own_code(entry: str | None, folders: Sequence[str], framework: str | None) -> tuple[str, ...]:
    """List the entry point, and the modules in these folders that it may import, but for those under `framework`."""
    found = [entry] if entry else []
    for file in found:  # it grows as it is read
        for imported in _imported(file, folders):
            inside = framework and imported.startswith(framework + os.sep)
            if imported not in found and not inside and len(found) < _MOST_MODULES:
                found.append(imported)
    return tuple(found)


def _imported(file: str, folders: Sequence[str]) -> Iterator[str]:
    for source, names, plain in _IMPORT.findall(text_of(file)):
        module = (source or plain).lstrip(".")
        levels = len(source or plain) - len(module)
        homes = [os.path.normpath(os.path.join(file, *[".."] * levels))] if levels else folders
        for name in [module, *(f"{module}.{inner}" for inner in re.findall(r"\w+", names.partition("#")[0]))]:
            if name and (found := module_file(name, homes)):
                yield found

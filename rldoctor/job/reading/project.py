"""Find the job's own Python files as its interpreter would, without importing them."""

import os
import re
from collections.abc import Iterator, Sequence

from ..command import Launch
from ..values import known
from .source import text_of

_MOST_MODULES = 80
_MOST_FOLDERS = 500
_IMPORT = re.compile(r"^[ \t]*(?:from[ \t]+([\w.]+)[ \t]+import[ \t]+(\([^)]*\)|.*)|import[ \t]+([\w.]+))", re.M)


def _places(launch: Launch) -> list[str | None]:
    """List where Python looks before its installed packages, with None for a folder that is not known."""
    if launch.container:
        return []
    own = {"module": ["."], "script": [os.path.dirname(launch.target.text) or "."]}.get(launch.kind, [])
    listed = launch.runtime_env.get("PYTHONPATH") or launch.command.env.get("PYTHONPATH")
    folders = [launch.command.resolve(folder) for folder in (*own, *(known(listed) or "").split(":")) if folder]
    return [*folders, *[None] * bool(listed and listed.value is None)]


def first_folders(launch: Launch) -> tuple[str, ...]:
    """List where Python is known to look before its installed packages."""
    return tuple(folder for folder in _places(launch) if folder and "\0" not in folder)


def rival_copy(launch: Launch, package: str, read: str | None, project: str) -> str | None:
    """Find a copy of the package in the project that may run in place of the one in `read`.

    That takes a folder that is not on this machine, in which Python looks before it comes to any copy.
    """
    for place in _places(launch):
        if place is None or not os.path.isdir(place):
            break
        if _is_package(os.path.join(place, package)):
            return None
    else:
        return None
    waiting, own = [project], read and os.path.realpath(read)
    for folder in waiting:  # it grows as it is read
        if _is_package(copy := os.path.join(folder, package)) and os.path.realpath(copy) != own:
            return copy
        names = sorted(name for name in next(os.walk(folder), ("", []))[1] if not name.startswith("."))
        inner = (os.path.join(folder, name) for name in names[: max(_MOST_FOLDERS - len(waiting), 0)])
        # A package may name a folder of its own after the framework, and an environment holds no checkout.
        waiting += [one for one in inner if not (_is_package(one) or one.endswith("-packages"))]
    return None


def _is_package(folder: str) -> bool:
    return os.path.isfile(os.path.join(folder, "__init__.py"))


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

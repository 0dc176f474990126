"""Gather the cause files: built in, from plug-ins, and from a site's folders."""

import functools
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from types import MappingProxyType

from ..core.errors import InputError
from .files import read_cause
from .model import Cause

Catalogue = Mapping[str, Cause]

BUILT_IN = os.path.join(os.path.dirname(__file__), "data")
ENTRY_POINT_GROUP = "rldoctor.causes"
_GROUPS = ("network", "GPUs", "memory", "weight sync", "data", "settings", "software", "cluster", "symptoms")


def load_catalogue(folders: Sequence[str] = ()) -> Catalogue:
    """Causes by id, in the order of their groups. Raises InputError, naming the file and the field."""
    paths = [path for folder in (*_plugin_folders(), *folders) for path in cause_files(folder)]
    if not paths:
        return _built_in()
    causes = dict(_built_in())
    added = {}
    for path in paths:
        added[path] = cause = read_cause(path, causes)
        causes[cause.id] = cause
    for path, cause in added.items():
        verify_links(path, cause, causes)
    return _in_order(causes)


def cause_files(folder: str) -> list[str]:
    try:
        names = sorted(os.listdir(folder))
    except (OSError, ValueError) as error:
        raise InputError(f"{folder}: can't read this folder of causes: {getattr(error, 'strerror', error)}") from None
    return [os.path.join(folder, name) for name in names if name.lower().endswith(".toml") and name[0] != "."]


def verify_links(path: str, cause: Cause, causes: Catalogue) -> None:
    lists = {f"variants[{number}].symptom_of": each.symptom_of for number, each in enumerate(cause.variants, 1)}
    for field, ids in {"symptom_of": cause.symptom_of, **lists}.items():
        for other in ids or ():
            if other not in causes:
                raise InputError(f"{path}: {field}: there is no cause '{other}'")


@functools.cache
def _built_in() -> Catalogue:
    causes = [read_cause(path, {}, verify=False) for path in cause_files(BUILT_IN)]
    return _in_order({cause.id: cause for cause in causes})


def _in_order(causes: Catalogue) -> Catalogue:
    def place(cause: Cause) -> tuple[int, str, str]:
        return _GROUPS.index(cause.group) if cause.group in _GROUPS else len(_GROUPS), cause.group, cause.id

    return MappingProxyType({cause.id: cause for cause in sorted(causes.values(), key=place)})


def _plugin_folders() -> Iterator[str]:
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

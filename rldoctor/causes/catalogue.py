"""Gather the cause files: built in, from frameworks and plug-ins, and from a site's folders."""

import functools
import os
from collections.abc import Mapping, Sequence
from types import MappingProxyType

from ..core.errors import InputError
from ..core.sitefiles import plugin_folders, toml_files
from .files import read_cause
from .log_data import load_log_data
from .model import Cause
from .tables import read_table

Catalogue = Mapping[str, Cause]

BUILT_IN = os.path.join(os.path.dirname(__file__), "data")
_GROUPS = ("network", "GPUs", "memory", "weight sync", "data", "settings", "software", "cluster", "symptoms")


def load_catalogue(folders: Sequence[str] = ()) -> Catalogue:
    """Return the causes by id, in the order of their groups. Raises InputError, naming the file and the field."""
    paths = [path for folder in (*plugin_folders(), *folders) for path in toml_files(folder)]
    if not paths:
        return _built_in()
    causes = dict(_built_in())
    added = {}
    for path in paths:
        added[path] = cause = read_cause(read_table(path), causes)
        causes[cause.id] = cause
    for path, cause in added.items():
        verify_links(path, cause, causes)
    return _in_order(causes)


def verify_links(path: str, cause: Cause, causes: Catalogue) -> None:
    lists = {f"variants[{number}].symptom_of": each.symptom_of for number, each in enumerate(cause.variants, 1)}
    for field, ids in {"symptom_of": cause.symptom_of, **lists}.items():
        for other in ids or ():
            if other not in causes:
                raise InputError(f"{path}: {field}: there is no cause '{other}'")


@functools.cache
def _built_in() -> Catalogue:
    """Read the built-in cause files, and what the installed frameworks add to them."""
    read = (read_cause(read_table(path), {}, built_in=True) for path in toml_files(BUILT_IN))
    causes = {cause.id: cause for cause in read}
    # What is read last is tried first.
    for data in reversed(load_log_data()):
        for table in data.rest.tables("causes"):
            cause = read_cause(table, causes, built_in=data.is_built_in, framework=data.framework)
            causes[cause.id] = cause
            verify_links(data.path, cause, causes)
        data.rest.finish()
    return _in_order(causes)


def _in_order(causes: Catalogue) -> Catalogue:
    def place(cause: Cause) -> tuple[int, str, str]:
        return _GROUPS.index(cause.group) if cause.group in _GROUPS else len(_GROUPS), cause.group, cause.id

    return MappingProxyType({cause.id: cause for cause in sorted(causes.values(), key=place)})

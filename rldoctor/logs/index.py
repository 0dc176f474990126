"""Load the signatures of all causes and known bugs.

Reading the data files takes longer than explaining a short log. So the index of those that come with packages is kept
beside Python's bytecode, and by the same rules: it is written if it can be, and made anew when any source has changed.
"""

import contextlib
import functools
import importlib
import importlib.util
import os
import pickle
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from ..causes import Cause, load_catalogue
from ..core.frameworks import frameworks
from ..core.sitefiles import plugin_folders
from .signatures import Signatures, rules_of

_CACHE = Path(importlib.util.cache_from_source(__file__)).with_suffix(".pickle")


def load_signatures(cause_folders: tuple[str, ...]) -> Signatures:
    """Return the index, with a site's and the plug-ins' files in it. Raises InputError."""
    if cause_folders or any(plugin_folders()):
        return _with_site_files(tuple(load_catalogue(cause_folders).values()), cause_folders)
    return _built_in()


@functools.lru_cache(maxsize=2)
def _with_site_files(causes: tuple[Cause, ...], cause_folders: tuple[str, ...]) -> Signatures:
    from .known_bugs import bug_variants

    catalogue = {cause.id: cause for cause in causes}
    for cause_id, variant in bug_variants(cause_folders):
        catalogue[cause_id] = replace(catalogue[cause_id], variants=(variant, *catalogue[cause_id].variants))
    return Signatures(catalogue, rules_of(catalogue))


@functools.cache
def _built_in() -> Signatures:
    stamp = repr(sorted(_sources())).encode(errors="replace")
    with contextlib.suppress(OSError, EOFError, pickle.UnpicklingError), _CACHE.open("rb") as file:
        if file.readline() == stamp + b"\n":
            return Signatures(*pickle.load(file))
    signatures = _with_site_files(tuple(load_catalogue().values()), ())
    if not sys.dont_write_bytecode:
        _keep(stamp + b"\n" + pickle.dumps((signatures.catalogue, signatures.rules)))
    return signatures


def _sources() -> Iterator[tuple[str, int, int]]:
    """Describe each file that the index is made from or by."""
    root = Path(__file__).parent.parent
    packages = (importlib.import_module(framework.package) for framework in frameworks().values())
    folders = [
        *(str(root / name) for name in ("causes", "bugs", "logs")),
        *(path for each in packages for path in each.__path__),
    ]
    while folders:
        for entry in os.scandir(folders.pop()):
            if entry.name.endswith((".toml", ".py")):
                yield entry.path, entry.stat().st_mtime_ns, entry.stat().st_size
            elif entry.name in ("data", "bugs", "common"):
                folders.append(entry.path)


def _keep(data: bytes) -> None:
    partial = _CACHE.with_suffix(f".{os.getpid()}")
    with contextlib.suppress(OSError):
        try:
            partial.write_bytes(data)
            partial.replace(_CACHE)
        finally:
            partial.unlink(missing_ok=True)

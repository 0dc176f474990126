"""Find a group's entry points. `importlib.metadata` takes a sixth of a short run to do that, mostly in imports."""

import contextlib
import os
import sys
from collections.abc import Iterator
from pkgutil import resolve_name
from typing import Any, NamedTuple


class EntryPoint(NamedTuple):
    name: str
    # `module` or `module:attribute`, perhaps with extras in brackets.
    value: str

    def load(self) -> Any:
        module, _, attribute = self.value.partition("[")[0].partition(":")
        return resolve_name(f"{module.strip()}:{attribute.strip()}")


def entry_points(group: str) -> list[EntryPoint]:
    """List those of the distributions on `sys.path`. One that is installed twice counts where it comes first."""
    if any(map(os.path.isfile, sys.path)):  # an archive
        from importlib import metadata

        return [EntryPoint(entry.name, entry.value) for entry in metadata.entry_points(group=group)]
    folders: dict[str, str] = {}
    for name, folder in _distributions():
        folders.setdefault(name, folder)
    return [entry for folder in folders.values() for entry in _declared(folder, group)]


def _distributions() -> Iterator[tuple[str, str]]:
    for root in sys.path:
        with contextlib.suppress(OSError):
            for name in os.listdir(root or "."):
                stem, _, suffix = name.lower().rpartition(".")
                if suffix in ("dist-info", "egg-info"):
                    yield stem.partition("-")[0].replace(".", "_"), os.path.join(root, name)


def _declared(folder: str, group: str) -> Iterator[EntryPoint]:
    path, section = os.path.join(folder, "entry_points.txt"), ""
    with contextlib.suppress(OSError), open(path, encoding="utf-8", errors="replace") as file:
        for line in map(str.strip, file):
            name, equals, value = line.partition("=")
            if line.startswith("["):
                section = line.strip("[]")
            elif section == group and equals and not line.startswith("#"):
                yield EntryPoint(name.strip(), value.strip())

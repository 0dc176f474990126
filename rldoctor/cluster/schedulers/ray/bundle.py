"""rldoctor as one archive, for nodes on which it is not installed."""

import io
import zipfile
from importlib.metadata import entry_points
from importlib.util import find_spec
from pathlib import Path

from .... import __version__
from ....checking.registry import GROUP as CHECKS
from ....core.frameworks import GROUP as FRAMEWORKS

# What a node's checks import. The node's own copy of each comes first; compiled parts may not load there, and all
# but psutil do without theirs. Ray itself brings requests, PyYAML and a psutil.
_LIBRARIES = ("packaging", "psutil", "pynvml", "tomli")
_OWN_FILES = (".py", ".toml", ".json", ".txt")
_LIBRARY_FILES = (".py", ".abi3.so")


def build_bundle() -> bytes:
    """Zip the code that a node runs.

    `own/` holds rldoctor and the plug-ins that are registered here, `libraries/` what they need.
    """
    groups = {group: entry_points(group=group) for group in (CHECKS, FRAMEWORKS)}
    entries = [entry for group in groups.values() for entry in group]
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for module in dict.fromkeys(["rldoctor", *(entry.module.partition(".")[0] for entry in entries)]):
            _add(archive, "own", module, _OWN_FILES)
        for module in _LIBRARIES:
            _add(archive, "libraries", module, _LIBRARY_FILES)
        # Under the real name, so that it hides the metadata of any other release on the node.
        info = f"own/rldoctor_preflight-{__version__}.dist-info"
        archive.writestr(f"{info}/METADATA", f"Name: rldoctor-preflight\nVersion: {__version__}\n")
        sections = ([f"[{name}]", *(f"{one.name} = {one.value}" for one in group)] for name, group in groups.items())
        archive.writestr(f"{info}/entry_points.txt", "".join(f"{line}\n" for lines in sections for line in lines))
    return buffer.getvalue()


def _add(archive: zipfile.ZipFile, folder: str, module: str, endings: tuple[str, ...]) -> None:
    spec = find_spec(module)
    if spec is None or spec.origin is None:
        return
    origin = Path(spec.origin)
    if spec.submodule_search_locations is None:
        archive.writestr(f"{folder}/{origin.name}", origin.read_bytes())
        return
    for path in origin.parent.rglob("*"):
        inside = path.relative_to(origin.parent)
        if path.name.endswith(endings) and "tests" not in inside.parts:
            archive.writestr(f"{folder}/{module}/{inside}", path.read_bytes())

"""The packages that `uv run` will install, from the project's uv.lock."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from packaging.markers import Marker
from packaging.utils import canonicalize_name

from ...core.errors import InputError
from ...core.textfile import read_text_file
from ...host.interpreter import MODULES, Interpreter, Lock
from ..flags import Flags
from ..program import Extras
from ..values import Environment

Entry = Mapping[str, Any]
# Most of the file is addresses of wheels, which would take ten times as long to parse.
_WHEELS = re.compile(r"^wheels = \[\n(?: .*\n)*\]$", re.M)
_EXTRA_TEST = re.compile(r"extra ([=!])= '(?:extra|group)-(\d+)-([^']+)'")
_REQUIREMENT = re.compile(r"(?:^|,)\s*([A-Za-z][\w.-]*)(?:\[[^\]]*\])?(?:\s*==\s*([\w.+!]+)(?=,|$))?")
_LARGEST = 64 << 20
_PYTHONS = ("3.10", "3.11", "3.12", "3.13", "3.14")


def lock_of(root: Path | None, flags: Flags, env: Environment) -> Lock | None:
    """Foretell the packages of a `uv run` with these flags. None where it leaves them alone, or has no lock file."""
    if root is None or not _syncs(flags, env):
        return None
    extras = _extras(flags)
    file = str(root / "uv.lock")
    try:
        entries = _entries(read_text_file(file, _LARGEST).text)
        reached = list(_reached(entries, None if flags.has("all-extras") else extras))
        versions = _versions(reached)
        places = (entry["source"].get("editable") or entry["source"].get("directory") for entry in reached)
        sources = [os.path.normpath(root / place) for place in places if place]
    except (InputError, ValueError, LookupError, TypeError, AttributeError):
        return None
    if flags.has("with-requirements", "with-editable", "upgrade", "U", "package", "active"):
        versions = dict.fromkeys(versions, "")
    added = (pin for text in _texts(flags, "with", "w") for pin in _REQUIREMENT.findall(text))
    versions |= {canonicalize_name(name): version for name, version in added}
    options = ["--all-extras"] if flags.has("all-extras") else [f"--extra {extra}" for extra in extras]
    sync = " ".join(["uv sync", *options])
    return Lock(file, tuple(versions.items()), tuple(dict.fromkeys(sources)), sync) if reached else None


def extras_of(root: Path | None, flags: Flags, env: Environment) -> Extras | None:
    """Find the extras that `uv run` holds against pyproject.toml. None where it does not, or they can't be told."""
    goes_by_another = flags.has("package", "all-packages", "all-extras", "frozen") or "UV_FROZEN" in env
    if root is None or goes_by_another or not (_syncs(flags, env) and (asked := _extras(flags))):
        return None
    import tomli

    file = str(root / "pyproject.toml")
    try:
        project = tomli.loads(read_text_file(file).text)["project"]
        is_computed = "optional-dependencies" in project.get("dynamic", ())
        defined = tuple(map(canonicalize_name, project.get("optional-dependencies", ())))
    except (InputError, ValueError, LookupError, TypeError, AttributeError):
        return None
    return None if is_computed else Extras(file, tuple(asked), defined)


def _syncs(flags: Flags, env: Environment) -> bool:
    return flags.has("isolated") or not (flags.has("no-sync") or "UV_NO_SYNC" in env)


def _extras(flags: Flags) -> list[str]:
    return [canonicalize_name(name) for text in _texts(flags, "extra") for name in text.split(",")]


def is_synced(lock: Lock, prefix: str) -> bool:
    """Whether the environment in that folder has the lock's frameworks and torch already, and so can stand in."""
    present = Interpreter(prefix, search_path=tuple(map(str, Path(prefix).glob("lib/python*/site-packages"))))
    wanted = {name: package for name in MODULES if (package := lock.interpreter.package(name))}
    return bool(present.search_path) and all(
        present.package(name) and package.version in (None, present.version(name)) for name, package in wanted.items()
    )


def _texts(flags: Flags, *names: str) -> list[str]:
    return [word.text for flag in flags.all(*names) for word in flag.values[:1] if not word.why_unknown]


@lru_cache(maxsize=2)
def _entries(text: str) -> list[Entry]:
    import tomli

    return list(tomli.loads(_WHEELS.sub("", text))["package"])


def _reached(entries: Sequence[Entry], extras: Sequence[str] | None) -> Iterator[Entry]:
    """Follow the dependencies of the project's own package, with those extras; None stands for all."""
    by_name = defaultdict(list)
    for entry in entries:
        by_name[entry["name"]].append(entry)
    roots = [entry for entry in entries if "." in entry["source"].values()]
    chosen = [name for root in roots for name in root.get("optional-dependencies", ())] if extras is None else extras
    waiting = [(root, extra) for root in roots for extra in ("", *chosen)]
    seen = set()
    while waiting:
        entry, extra = waiting.pop()
        if (id(entry), extra) in seen:
            continue
        seen.add((id(entry), extra))
        yield entry
        for edge in entry.get("optional-dependencies", {}).get(extra, ()) if extra else entry.get("dependencies", ()):
            # Only where a package is locked at several versions does the marker matter enough to be worked out.
            if "version" not in edge or _may_hold(edge.get("marker", ""), tuple(chosen)):
                fitting = (one for one in by_name[edge["name"]] if edge.get("version") in (None, one.get("version")))
                waiting += [(one, inner) for one in fitting for inner in ("", *edge.get("extra", ()))]


@lru_cache(maxsize=256)
def _may_hold(marker: str, extras: tuple[str, ...]) -> bool:
    """Whether it holds on this kind of machine, with any Python. uv writes an extra as `extra-5-NAME-EXTRA`."""

    def decided(test: re.Match[str]) -> str:
        holds = (test[3][int(test[2]) + 1 :] in extras) == (test[1] == "=")
        return "os_name != ''" if holds else "os_name == ''"

    if not marker:
        return True
    parsed = Marker(_EXTRA_TEST.sub(decided, marker))
    return any(parsed.evaluate({"python_version": one, "python_full_version": f"{one}.9"}) for one in _PYTHONS)


def _versions(entries: Sequence[Entry]) -> dict[str, str]:
    found = defaultdict(set)
    for entry in entries:
        found[entry["name"]].add(entry.get("version", ""))
    return {name: texts.pop() if len(texts) == 1 else "" for name, texts in found.items()}

"""Find a set of versions that fit each other, as close as may be to what is installed."""

import shlex
from collections.abc import Collection, Sequence

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from rldoctor.plugin import installable
from rldoctor.plugin.machine import Interpreter

from .demands import ENGINES, FRAMEWORKS, Demand, installed_demands, recorded_releases, release_demands

# Replacing torch means rebuilding everything that was compiled against it.
_COST_OF_CHANGE = {"torch": 3}


def pip_install(python: Interpreter, *arguments: str) -> str:
    return shlex.join([python.executable, "-m", "pip", "install", *map(installable, arguments)])


def rebuild_flash_attn(python: Interpreter) -> str:
    options = ("--force-reinstall", "--no-deps", "--no-cache-dir", "--no-build-isolation")
    version = python.version("flash-attn")
    return pip_install(python, *options, f"flash-attn=={version}" if version else "flash-attn")


def fitting_set(python: Interpreter, used: Collection[str]) -> list[str] | None:
    """Find versions that fit together, as requirements for pip.

    The framework stays as it is, since the job is written for that release.
    """
    engines = [name for name in ENGINES if name in used and python.version(name)][:1]
    frameworks = [name for name in FRAMEWORKS if name in used and python.version(name)]
    asked = [demand for name in frameworks for demand in installed_demands(python, name, engines)]
    pins = [f"{name}=={python.version(name)}" for name in frameworks]
    best = _with_engine(python, used, engines[0], asked) if engines else _settle(python, used, asked)
    return None if best is None else pins + best[1]


def _with_engine(
    python: Interpreter, used: Collection[str], engine: str, asked: list[Demand]
) -> tuple[int, list[str]] | None:
    current = python.version(engine)
    assert current
    on_engine, others = [one for one in asked if one.package == engine], [one for one in asked if one.package != engine]
    options = []
    for version in (current, *sorted(set(recorded_releases(engine)) - {current}, reverse=True)):
        if not all(demand.allows(version) for demand in on_engine):
            continue
        own = (
            installed_demands(python, engine, ())
            if version == current
            else release_demands(python, engine, version, ())
        )
        if settled := _settle(python, used, others + own):
            pin = f"{_distribution(python, engine)}=={version}"
            options.append((settled[0], [pin, *settled[1]]))
            if version == current:
                break
    return min(options, key=lambda option: option[0], default=None)


def _distribution(python: Interpreter, name: str) -> str:
    return f"{name}-cpu" if f"{name}-cpu" in python.packages else name


def _settle(python: Interpreter, used: Collection[str], demands: Sequence[Demand]) -> tuple[int, list[str]] | None:
    """How much has to change, and a requirement for each package. None if the demands contradict each other."""
    cost, requirements = 0, []
    for name in dict.fromkeys(demand.package for demand in demands):
        version, asking = python.version(name), [demand for demand in demands if demand.package == name]
        if version is None or name not in used:
            continue
        if all(demand.allows(version) for demand in asking):
            requirements.append(f"{name}=={version}")
        elif versions := _common_versions(asking):
            cost += _COST_OF_CHANGE.get(name, 1)
            requirements.append(name + versions)
        else:
            return None
    return cost, requirements


def _common_versions(demands: Sequence[Demand]) -> str | None:
    specifiers = [specifier for demand in demands for specifier in demand.versions]
    # A version that someone asks for by name is one that exists.
    named = {
        Version(one.version) for one in specifiers if one.operator in ("==", ">=", "<=") and "*" not in one.version
    }
    fitting = sorted(version for version in named if all(demand.allows(version) for demand in demands))
    if not fitting:
        return None
    pinned = any(one.operator == "==" for one in specifiers)
    if pinned or not any(one.operator in ("<", "<=") for one in specifiers):
        return f"=={fitting[-1]}"  # with no upper bound pip would take the newest, which these releases never met
    return f">={fitting[0]},{SpecifierSet(','.join(str(one) for one in specifiers if one.operator[0] != '>'))}"

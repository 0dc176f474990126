"""What one package asks of another's version."""

import contextlib
import functools
import json
import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from rldoctor.plugin import frameworks
from rldoctor.plugin.machine import Interpreter

_BY_DISTRIBUTION = {framework.distribution: framework for framework in frameworks().values()}
FRAMEWORKS = tuple(name for name, framework in _BY_DISTRIBUTION.items() if framework.trainer)
ENGINES = ("vllm", "sglang")
WATCHED = (*FRAMEWORKS, *ENGINES, "torch", "transformers", "ray", "flash-attn", "torchvision")
# Extras that older SGLang releases can't serve without.
_SGLANG_RUNTIME = ("srt", "runtime-common")
_EXTRA = re.compile(r"""extra\s*==\s*['"]([^'"]+)""")


class Demand(NamedTuple):
    owner: str
    owner_version: Version
    package: str
    versions: SpecifierSet
    extra: str | None = None
    metadata_path: Path | None = None  # None: from a table of ours
    # What happens otherwise, where we know; with `fatal`, the job can't get past it.
    symptom: str = ""
    fatal: bool = False

    def allows(self, version: Version) -> bool:
        """A vendor's pre-release or a post-release counts as the release that it is built from."""
        return any(self.versions.contains(one, prereleases=True) for one in (version, Version(version.base_version)))


# From here on vLLM's kernels use only torch's stable interface, and may load under another torch.
_STABLE_KERNELS = (0, 24)


@functools.cache
def recorded_releases(name: str) -> dict[Version, list[str]]:
    """Read what each release requires. It stands in for missing metadata; scripts/record_releases.py writes it."""
    table = _BY_DISTRIBUTION[name].data("requirements.json") if name in _BY_DISTRIBUTION else None
    releases = json.loads(table.read_bytes()) if table else {}
    return {Version(version): requirements for version, requirements in releases.items()}


def watched_requirements(requirements: Iterable[str]) -> list[str]:
    """Keep the requirements that limit a watched package's version, for the package itself or for a rollout engine."""
    kept = []
    for text in requirements:
        extra = _EXTRA.search(text)
        if extra is None or canonicalize_name(extra[1]) in (*ENGINES, *_SGLANG_RUNTIME):
            with contextlib.suppress(ValueError):
                requirement = Requirement(text)
                kept += [text] if requirement.specifier and canonicalize_name(requirement.name) in WATCHED else []
    return kept


def installed_demands(python: Interpreter, owner: str, engines: Collection[str]) -> list[Demand]:
    """List what an installed package demands of the others. `engines` are the extras that count."""
    package = python.package(owner)
    if package is None or package.version is None:
        return []
    version = package.version
    # A CPU build keeps its requirements under a second name.
    source = python.packages.get(f"{owner}-cpu", package) if not package.requirements else package
    if not source.requirements:
        return release_demands(python, owner, version, engines) + _built_for(owner, version, package.version_text)
    declared = _declared(
        python, owner, version, watched_requirements(source.requirements), engines, source.metadata_path
    )
    compiled = [demand for one in declared if (demand := _compiled_against(one))]
    return _in_code(owner, version) + compiled + declared + _built_for(owner, version, package.version_text)


def release_demands(python: Interpreter, owner: str, version: Version, engines: Collection[str]) -> list[Demand]:
    """List what a release demands, from our table: that release, or the last one before it of the same minor series."""
    releases = recorded_releases(owner)
    series = [one for one in releases if one.release[:2] == version.release[:2]]
    nearest = max((one for one in series if one <= version), default=min(series, default=None))
    return _in_code(owner, version) + _declared(python, owner, version, releases[nearest] if nearest else [], engines)


def _declared(
    python: Interpreter,
    owner: str,
    version: Version,
    requirements: list[str],
    engines: Collection[str],
    path: Path | None = None,
) -> list[Demand]:
    full = ".".join(map(str, python.python_version or (3, 12, 0)))
    environment = {"python_version": full.rpartition(".")[0], "python_full_version": full}
    demands = []
    for text in requirements:
        extra = found[1] if (found := _EXTRA.search(text)) else None
        own = extra is None or (owner == "sglang" and canonicalize_name(extra) in _SGLANG_RUNTIME)
        with contextlib.suppress(ValueError):  # of a version or a marker that makes no sense
            needs = Requirement(re.sub(r"\+[\w.]+", "", text))  # 2.13.0+cpu is 2.13.0
            applies = needs.marker is None or needs.marker.evaluate({**environment, "extra": extra or ""})
            if applies and (own or extra in engines):
                demands.append(
                    Demand(owner, version, canonicalize_name(needs.name), needs.specifier, None if own else extra, path)
                )
    return demands


def _in_code(owner: str, version: Version) -> list[Demand]:
    return [
        Demand(owner, version, pin.package, SpecifierSet(pin.versions), symptom=pin.symptom, fatal=pin.fatal)
        for pin in (_BY_DISTRIBUTION[owner].pins if owner in _BY_DISTRIBUTION else ())
        if SpecifierSet(pin.releases).contains(version, prereleases=True)
    ]


def _compiled_against(demand: Demand) -> Demand | None:
    """The minor release of torch that vLLM's kernels need, from its pin.

    torch's C++ interface changes with each minor release, so kernels built for one don't load under another.
    """
    pin = re.fullmatch(r"==(\d+\.\d+)[.\d]*", str(demand.versions))
    if not (pin and (demand.owner, demand.package) == ("vllm", "torch")):
        return None
    fatal = demand.owner_version.release < _STABLE_KERNELS
    versions = SpecifierSet(f"=={pin[1]}.*")
    return Demand(
        "vllm", demand.owner_version, "torch", versions, None, demand.metadata_path, "undefined symbol", fatal
    )


def _built_for(owner: str, version: Version, version_text: str) -> list[Demand]:
    """The torch that a wheel was built for.

    Prebuilt flash-attn wheels name their torch in the version: 2.8.3+cu12torch2.8cxx11abiTRUE.
    """
    built = re.search(r"\+.*torch(\d+\.\d+)", version_text)
    return (
        [Demand(owner, version, "torch", SpecifierSet(f"=={built[1]}.*"), symptom="undefined symbol")] if built else []
    )

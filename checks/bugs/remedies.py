"""What to do about a bug: the workaround in the job's own spelling, and the nearest release that is free of it."""

import shlex

from packaging.version import Version

from rldoctor.plugin import Process, Value, listing, to_paste
from rldoctor.plugin.bugs import Range, copied_from
from rldoctor.plugin.readers import assignment

from ..packages.demands import Demand, installed_demands, recorded_releases, release_demands
from ..packages.fitting import pip_install
from .facts import look_up
from .matching import Match, Stack


def fix_for(match: Match) -> str:
    bug, stack = match.bug, match.stack
    ways = [_workaround(match), *(_way_out(stack, one, index > 0) for index, one in enumerate(bug.affects))]
    first, *others = [*filter(None, ways)] or [""]
    lines = [first[:1].upper() + first[1:], *(f"Or {way}" for way in others), bug.workaround]
    return "\n".join([*filter(None, lines), f"The report: {bug.report}"])


def _workaround(match: Match) -> str:
    process = match.stack.process
    edits = [_edit(process, name, value) for name, value in match.bug.sets.items()]
    present = (look_up(process, name) for name in match.bug.unsets)
    removed = [value.origin.setting for value in present if isinstance(value, Value) and not value.origin.default]
    steps = [f"remove {listing(removed)}"] if removed else []
    steps += ["set:" + to_paste(*edits)] if any(edits) else []
    return ", and ".join(steps) + ("." if steps and not any(edits) else "")


def _edit(process: Process, name: str, value: object) -> str:
    """Spell the edit that gives a setting this value; empty where the job has no such setting."""
    if other := copied_from(value):
        source = look_up(process, other)
        if not isinstance(source, Value) or (value := source.value) is None:
            return ""
    if name.startswith("env."):
        return f"export {name.removeprefix('env.')}={shlex.quote(str(value))}"
    if isinstance(current := look_up(process, name), Value):
        return assignment(current.origin, value) if " " not in current.origin.setting else ""
    settings = process.settings
    return assignment(settings.origin(name), value) if settings and settings.has(name) else ""


def _way_out(stack: Stack, releases: Range, is_partner: bool) -> str:
    """A package with a fix moves forward to it. A partner that a framework has not caught up with moves back."""
    package, python = releases.package, stack.python
    if package == "python":
        return f"use Python {releases.fixed} or later." if releases.fixed else f"use a Python before {releases.first}."
    if is_partner and releases.first:
        return f"go back to an earlier {package}:" + to_paste(pip_install(python, f"{package}<{releases.first}"))
    if releases.fixed is None:
        return ""
    target, own, others = _smallest_upgrade(stack, package, releases.fixed)
    needs = dict.fromkeys(f"{demand.package}{demand.versions}" for demand in own)
    limits = listing(dict.fromkeys(f"{one.owner} {one.owner_version} asks for {one.versions}" for one in others))
    advice = f"upgrade {package}" + (f" (though {limits})" if limits else "")
    return f"{advice}:" + to_paste(pip_install(python, f"{package}=={target}", *needs))


def _smallest_upgrade(stack: Stack, package: str, fixed: Version) -> tuple[Version, list[Demand], list[Demand]]:
    """The first release that fits the other packages; failing that, the first at all. With what stands in its way."""
    first = _past_other_bugs(stack, package, fixed)
    later = sorted(version for version in recorded_releases(package) if version > first)
    for version in (first, *later):
        if not any(_clashes(stack, package, version)) and _past_other_bugs(stack, package, version) == version:
            return version, [], []
    return first, *_clashes(stack, package, first)


def _past_other_bugs(stack: Stack, package: str, version: Version) -> Version:
    """The first release from this one on in which no bug with a fix is sure to break the job."""
    fixes = [
        one.fixed
        for bug in stack.bugs({package: version})
        for one in bug.affects[:1]
        if bug.certain and one.package == package and one.fixed and stack.meets(bug)
    ]
    return _past_other_bugs(stack, package, max(fixes)) if fixes else version


def _clashes(stack: Stack, package: str, version: Version) -> tuple[list[Demand], list[Demand]]:
    """What that release asks in vain of the installed packages, and what they ask in vain of it."""
    python, used = stack.python, list(stack.releases())
    own = [
        demand
        for demand in release_demands(python, package, version, used)
        if (installed := python.version(demand.package)) and not demand.allows(installed)
    ]
    asked = [demand for owner in used for demand in installed_demands(python, owner, used)]
    return own, [demand for demand in asked if demand.package == package and not demand.allows(version)]

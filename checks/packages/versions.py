"""The installed versions against each other."""

import shlex
from collections.abc import Sequence

from packaging.version import Version

from rldoctor.plugin import Evidence, Finding, Process, Severity, frameworks, listing, to_paste
from rldoctor.plugin.machine import Interpreter

from ..installation import is_on_own_path
from .demands import ENGINES, WATCHED, Demand, installed_demands
from .fitting import fitting_set, pip_install, rebuild_flash_attn
from .usage import Usage

CAUSE = "package-mismatch"
_CLAUSES_SHOWN = 3


def version_findings(python: Interpreter, usage: Usage, loads: set[str]) -> list[Finding]:
    """Report the installed versions that do not fit together.

    `loads` holds the packages whose compiled code has been seen to load, whatever it was built for.
    """
    engines = [name for name in ENGINES if name in usage.possible and python.version(name)]
    broken: dict[tuple[str, str], tuple[Demand, Version]] = {}
    for owner in (name for name in WATCHED if name in usage.possible):
        for demand in installed_demands(python, owner, engines):  # the gravest come first
            version = python.version(demand.package)
            disproved = demand.symptom == "undefined symbol" and owner in loads
            if version and demand.package in usage.possible and not demand.allows(version) and not disproved:
                broken.setdefault((owner, demand.package), (demand, version))
    if not broken:
        return []
    fatal = [one for one in broken.values() if _is_fatal(one[0], usage)]
    ordered = fatal + [one for one in broken.values() if one not in fatal]
    clauses = listing(_clause(*one) for one in (fatal or ordered)[:_CLAUSES_SHOWN])
    if fatal:
        severity, outlook = Severity.FAIL, f'The job will stop at start-up with "{fatal[0][0].symptom}".'
    else:
        severity, outlook = Severity.WARN, "The job may work, but this mix is outside what they were released for."
    evidence = [_evidence(*one) for one in ordered]
    return [
        Finding(CAUSE, severity, f"{clauses}. {outlook}", evidence, _fix(python, usage, {owner for owner, _ in broken}))
    ]


def _fix(python: Interpreter, usage: Usage, owners: set[str]) -> str:
    fitting = fitting_set(python, usage.possible)
    if not fitting:
        advice = "No set that rldoctor knows satisfies them all, so try another release. pip lists the clashes:"
        return advice + to_paste(shlex.join([python.executable, "-m", "pip", "check"]))
    rebuild = rebuild_flash_attn(python) if "flash-attn" in owners else ""
    return "Install a set that fits:" + to_paste(pip_install(python, *fitting), rebuild)


def _is_fatal(demand: Demand, usage: Usage) -> bool:
    return demand.fatal and {demand.owner, demand.package} <= usage.certain - usage.from_checkout


def _clause(demand: Demand, version: Version) -> str:
    verb = "supports" if demand.extra else "needs"
    return f"{demand.owner} {demand.owner_version} {verb} {demand.package}{demand.versions}, but {version} is installed"


def _evidence(demand: Demand, version: Version) -> Evidence:
    owner = f"{demand.owner}[{demand.extra}]" if demand.extra else demand.owner
    text = f"{demand.package} is {version}; {owner} {demand.owner_version} asks for {demand.versions}"
    path = demand.metadata_path
    return Evidence(text + (f", or else: {demand.symptom}" if demand.symptom else ""), str(path) if path else None)


def missing_findings(processes: Sequence[Process], python: Interpreter) -> list[Finding]:
    """Warn of a framework or engine that is not installed.

    The script may switch environments in a way that we can't follow, or run from a checkout.
    """
    findings = {}
    for process in (process for process in processes if process.framework):
        # A fork's own entry point may bring the framework along under another name.
        is_copy = process.settings.own_code if process.settings else process.unread
        names = [None if is_copy else process.framework, process.engine.kind if process.engine else None]
        absent = [
            needed.distribution
            for needed in (frameworks()[name] for name in dict.fromkeys(names) if name and name in frameworks())
            if not any(map(python.package, (needed.distribution, *needed.former_modules)))
            if not any(
                python.folder(one) or is_on_own_path(process, one) for one in (needed.module, *needed.former_modules)
            )
        ]
        if absent:
            message = (
                f"The job needs {listing(absent)}, which {python.executable} does not have. "
                "If the job runs in this Python, it will stop with ModuleNotFoundError."
            )
            origin = process.origin
            evidence = [Evidence(f"{process.name} runs {origin.setting}", origin.file, origin.line)]
            fix = "Name the job's interpreter with --python, or install it here:" + to_paste(
                pip_install(python, *absent)
            )
            findings[tuple(absent)] = Finding(CAUSE, Severity.WARN, message, evidence, fix)
    return list(findings.values())

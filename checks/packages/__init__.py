"""Whether the job's packages fit each other and the driver, and load."""

import shutil

from rldoctor.plugin import Check, Context, Level, Outcome, Role, Status, known_variables, listing

from ..installation import python_of, why_out_of_sight
from .cuda import driver_findings
from .demands import WATCHED
from .imports import Imports, try_imports
from .transformers import pin_findings, tracker_findings
from .usage import usage_of
from .versions import missing_findings, version_findings


def _why_not_checked(context: Context) -> str:
    """Say why the job's packages can't be seen from here; empty if they can."""
    job = context.job
    hidden = [why_out_of_sight(context, process) for process in job.processes if process.role is not Role.RAY]
    if hidden and (all(hidden) or job.container):
        return next(filter(None, hidden), "the job runs in a container; run rldoctor in there")
    if not job.local_processes:
        return "the job runs on other machines, with their packages; run rldoctor on one of them"
    if not shutil.which(job.python):  # a script may name one that exists only where it runs
        return f"the job's interpreter {job.python} is not on this machine; name one with --python"
    return ""


def run(context: Context) -> Outcome:
    if why_not := _why_not_checked(context):
        return Outcome.skip(why_not)
    job, python = context.job, context.python
    if python.problem:
        return Outcome.error(python.problem)
    versions = {name: package.version_text for name in WATCHED if (package := python.package(name))}
    processes = [process for process in job.local_processes if python_of(context, process) is python]
    usage = usage_of(context, processes, set(versions))
    relevant = {name: version for name, version in versions.items() if name in usage.possible}
    findings = missing_findings(processes, python)
    if not relevant:
        why = f"no RL framework, rollout engine or torch is installed in {job.python}; name the job's with --python"
        return Outcome.skip(why, findings)
    imports = try_imports(context, usage) if context.reaches(Level.FULL) else Imports()
    pins = pin_findings(python, usage)
    findings += pins + [one for one in imports.findings if not (pins and "is required" in one.evidence[0].text)]
    findings += version_findings(python, usage, imports.loaded) + tracker_findings(processes, python)
    if context.reaches(Level.QUICK) and "torch" in relevant:
        env = {name: text for process in job.local_processes for name, text in known_variables(process.env).items()}
        findings += driver_findings(python, context.host.gpus(), env)
    data = {"versions": versions, "imported": sorted(imports.loaded)}
    if imports.broke:
        return Outcome(imports.broke, findings, data, baseline=Status.ERROR)
    summary = ", ".join(f"{name} {version}" for name, version in relevant.items())
    notes = [f"imported {listing(sorted(imports.loaded))}"] if imports.loaded else []
    return Outcome("; ".join([summary, *notes, *imports.untested]), findings, data)


check = Check("packages", "Package versions", run, level=Level.STATIC)

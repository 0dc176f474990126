"""Files and folders that the job names and this machine lacks."""

import difflib
import glob
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from rldoctor.plugin import Finding, JobPath, Level, PathUse, Process, Severity, listing, resolve
from rldoctor.plugin.inputs import read_inputs
from rldoctor.plugin.readers import assignment, is_hub_name
from rldoctor.plugin.rules import Faults, Rule, Subject, one_of


def is_judged_here(process: Process) -> bool:
    """Whether the process will see this machine's files."""
    return not (process.remote or process.container)


@dataclass(frozen=True)
class _Missing:
    named: JobPath
    process: Process
    path: str  # the absolute one
    meant: str  # a name close to it that does exist


def paths_exist(subject: Subject) -> Faults:
    """Data, scripts and local models exist, unless an earlier step may make them. Only a model can fail, from `quick`.

    Judges all the job's processes at the first, since a sweep names dozens of paths and deserves one warning.
    """
    if subject.earlier:
        return
    absent: dict[str, dict[str, _Missing]] = defaultdict(dict)
    for missing in (one for process in subject.processes if is_judged_here(process) for one in _missing(process)):
        if missing.meant or (subject.context.job.recognised and _is_certain(subject, missing)):
            yield _fault(subject, missing)
        elif subject.context.job.recognised:  # of a job that we don't know, only a likely slip is worth a word
            absent[missing.named.use.cause_if_missing].setdefault(missing.path, missing)
    for first, *others in (by_path.values() for by_path in absent.values()):
        yield _one_warning([first, *others]) if others else _fault(subject, first)


def _missing(process: Process) -> Iterator[_Missing]:
    for named in dict.fromkeys(path for path in process.paths if path.use is not PathUse.OUTPUT):
        text = named.path.value
        path = resolve(os.path.expanduser(text), process.cwd) if text and "\0" not in text else None
        if text is None or path is None or _exists(path) or process.files.may_create(path):
            continue
        meant = _near_miss(text, path)
        if meant or not (process.files.ran_own_program and named.use in (PathUse.DATA, PathUse.CHECKPOINT)):
            yield _Missing(named, process, path, meant)


def _is_certain(subject: Subject, missing: _Missing) -> bool:
    """A name that the hub may have, or a path that the job's own nodes or an earlier step may, is only a risk."""
    path = missing.named.path
    is_local_model = missing.named.use is PathUse.MODEL and not is_hub_name(str(path.value)) and not path.origin.default
    if not (is_local_model and subject.context.reaches(Level.QUICK)) or missing.process.files.ran_own_program:
        return False
    return not read_inputs(subject.context, missing.process).saves_model(Path(missing.path))


def _fault(subject: Subject, missing: _Missing) -> Finding:
    named, certain = missing.named, _is_certain(subject, missing)
    where = "" if certain else " here; the job fails unless it exists where that runs"
    message = f"The {named.use} path {named.path.value} does not exist{where}."
    fix = _fix(named, missing.path, missing.meant)
    fault = Subject(subject.context, missing.process, RULES[0]).fault(message, fix, about=named.path, certain=certain)
    return replace(fault, cause=named.use.cause_if_missing)


def _one_warning(absent: Sequence[_Missing]) -> Finding:
    uses = listing(dict.fromkeys(one.named.use for one in absent))
    message = f"{len(absent)} {uses} paths do not exist here; the job fails unless they exist where it runs."
    settings = listing(list(dict.fromkeys(one.named.path.origin.setting for one in absent))[:4])
    fix = f"Correct {settings}, or put the files under {os.path.commonpath([one.path for one in absent])}."
    evidence = [one.named.path.evidence() for one in absent]
    return Finding(absent[0].named.use.cause_if_missing, Severity.WARN, message, evidence, fix)


def _exists(path: str) -> bool:
    try:
        os.stat(path)
    except PermissionError:
        return True
    except OSError:
        return glob.has_magic(path) and next(glob.iglob(path), None) is not None
    return True


def _near_miss(text: str, path: str) -> str:
    folder, name = os.path.split(path)
    try:
        close = difflib.get_close_matches(name, os.listdir(folder)[:2000], 1, 0.8)
    except OSError:
        return ""
    return os.path.join(os.path.dirname(text.rstrip("/")), close[0]) if close else ""


def _fix(named: JobPath, path: str, meant: str) -> str:
    origin = named.path.origin
    if not meant:
        return f"Correct {origin.setting}, or put the {named.use} at {path}."
    is_setting = " " not in origin.setting and origin.setting != named.path.value
    return one_of(assignment(origin, meant)) if is_setting else f"Did you mean {meant}?"


RULES = (Rule("path-missing", "the paths", paths_exist, any_job=True),)

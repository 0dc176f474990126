"""Files and folders that the job names and this machine lacks."""

import difflib
import glob
import os
from dataclasses import replace

from rldoctor.job.files import resolve
from rldoctor.job.model import JobPath, PathUse, Process
from rldoctor.job.reading.base import is_hub_name
from rldoctor.job.settings import assignment
from rldoctor.judging.rules import Faults, Rule, Subject, one_of
from rldoctor.plugin import Level


def is_judged_here(process: Process) -> bool:
    """It will see this machine's files."""
    return not (process.remote or process.container)


def paths_exist(subject: Subject) -> Faults:
    process = subject.process
    if not is_judged_here(process):
        return
    for named in dict.fromkeys(path for path in process.paths if path.use is not PathUse.OUTPUT):
        text = named.path.value
        path = resolve(os.path.expanduser(text), process.cwd) if text and "\0" not in text else None
        if text is None or path is None or _exists(path) or process.files.may_create(path):
            continue
        meant = _near_miss(text, path)
        if not (meant or subject.context.job.recognised):
            continue  # of a job that we don't know, only a likely slip is worth a word
        # A name that the hub may have, or a path that the job's own nodes may, is only a risk.
        certain = named.use is PathUse.MODEL and subject.context.reaches(Level.QUICK) and not is_hub_name(text)
        certain = certain and not named.path.origin.default
        where = "" if certain else " here; the job fails unless it exists where that runs"
        message = f"The {named.use} path {text} does not exist{where}."
        fault = subject.fault(message, _fix(named, path, meant), about=named.path, certain=certain)
        yield replace(fault, cause=named.use.cause_if_missing)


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

"""Choose the program to rehearse, and say how to start it."""

import contextlib
import os
import re
from dataclasses import dataclass
from typing import Any

from rldoctor.plugin import Argument, Context, Framework, InputError, Process, Program, Role, frameworks, known
from rldoctor.plugin.readers import HOLE, with_holes

from ..installation import why_not_installed_yet

# It takes the place of what only the running job knows, such as $SLURM_JOB_ID, and reads as a name, a seed or a port.
PLACEHOLDER = "27183"
_LABELS = re.compile(r"out|sav|log|name$|dir$|seed|port|host|addr|url|project|tag|suffix|[-_]id$|key|token", re.I)
_INPUTS = re.compile(r"model|data|reward|config", re.I)
_LABELS_OF_OUTPUTS = re.compile(r"output|save|hub_model_id", re.I)
_READ_BY_PROGRAMS = (".py", ".yaml", ".yml", ".json", ".jsonl")


class NotRehearsable(Exception):
    """Its text says why."""


@dataclass(frozen=True)
class Cast:
    process: Process
    python: str
    plan: dict[str, Any]
    # Placeholders for variables whose values are unknown.
    variables: dict[str, str]
    # Why the job may run with other arguments or packages than the rehearsal, so that no failure is certain.
    doubt: str


def cast(context: Context) -> Cast:
    """Raises NotRehearsable."""
    process, program = _choose(context)
    if process.container:
        raise NotRehearsable(f"the job runs in the container {process.container}; rehearse it from inside")
    if why := why_not_installed_yet(process):
        raise NotRehearsable(why)
    if program.target.why_unknown or process.cwd is None:
        raise NotRehearsable(f"which file it runs is not known: {program.target.why_unknown or 'its folder is not'}")
    if problem := context.python.problem:
        raise NotRehearsable(f"the job's Python does not run: {problem}")
    servers = [other for other in context.job.processes if other.role is Role.SERVER and other.program]
    plan = {
        **_command(program),
        "cwd": process.cwd,
        "parts": _parts(process),
        "framework": process.framework,
        "launchers": program.launchers,
        "trainer_commands": [name for one in frameworks().values() if one.trainer for name in one.programs],
        "world_size": _world_size(process),
        "servers": [{"framework": one.framework, **_command(one.program)} for one in servers if one.program],
        "folders": sorted(process.files.folders),
        "files": _written(process),
    }
    unknown = {name: PLACEHOLDER for name, value in process.env.items() if value.value is None and _is_label(name)}
    return Cast(process, context.job.python, plan, unknown, _doubt(process, program))


def _choose(context: Context) -> tuple[Process, Program]:
    """The first trainer; failing that, a Python program that no reader knew, which may hide one in its modules."""
    for role in (Role.TRAINER, Role.OTHER):
        processes = sorted(context.job.processes, key=lambda process: process.conditional)
        for process in processes:
            program = process.program
            if program and process.role is role and (role is Role.TRAINER or program.kind != "program"):
                return process, program
    raise NotRehearsable("the job starts no training program that rldoctor can find")


def _parts(process: Process) -> list[str]:
    own = frameworks().get(process.framework or "")
    # A fork with a reader of its own, and no rehearsal, may still run under the package name of its origin.
    package = process.program.target.text.partition(".")[0] if process.program else ""
    origins = [one for one in frameworks().values() if own is None or one.module == package]
    files = [file for framework in ([own] if own and _part(own) else origins) if (file := _part(framework))]
    if own and not files:
        raise NotRehearsable(f"there is no rehearsal for {own.title} yet")
    return files


def _part(framework: Framework) -> str | None:
    file = framework.data(os.path.join("rehearsal", "__init__.py")) or framework.data("rehearsal.py")
    return str(file) if file else None


def _command(program: Program) -> dict[str, Any]:
    words = [_spelt(word) for word, name in _named(program) if not word.may_split or _is_label(name)]
    return {"kind": program.kind, "target": program.target.text, "arguments": words}


def _named(program: Program) -> list[tuple[Argument, str]]:
    """Each argument, with the flag or key that it is the value of."""
    flags = ["", *(word.text if re.fullmatch(r"--[\w.-]+", word.text) else "" for word in program.arguments)]
    pairs = zip(program.arguments, flags, strict=False)
    return [(word, word.text.partition("=")[0] if "=" in word.text else flag) for word, flag in pairs]


def _spelt(word: Argument) -> str:
    return with_holes(word.as_text()).replace(HOLE, PLACEHOLDER) if word.why_unknown else word.text


def _world_size(process: Process) -> int | None:
    gpus, nodes = (1 if value is None else known(value) for value in (process.gpus, process.nodes))
    return None if gpus is None or nodes is None else max(1, gpus * nodes)


def _written(process: Process) -> dict[str, str]:
    texts = {}
    for path in process.files.written:
        with contextlib.suppress(InputError):
            texts[path] = process.files.read(path)
    return texts


def _is_label(name: str) -> bool:
    """Whether a setting of this name only says what a run is called or where it writes."""
    return bool(_LABELS_OF_OUTPUTS.search(name) or (_LABELS.search(name) and not _INPUTS.search(name)))


def _doubt(process: Process, program: Program) -> str:
    if process.files.reinstalled:
        return f"the script first installs another {process.files.reinstalled}"
    edited = process.files.written.keys() - _written(process).keys()
    edits_any = process.files.configs_edited or process.files.updated_by
    if edits_any or any(path.endswith(_READ_BY_PROGRAMS) for path in edited):
        return "the script first edits files that the program may read"
    for word, name in _named(program):
        if word.why_unknown and not _is_label(name):
            return f"an argument is not known before the job runs: {word.why_unknown}"
    return ""

"""Peel the launchers off a script's commands, to find the programs that they start.

To add a launcher, write a `Launcher` (see `base`) and list it in `_PROGRAMS`.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from packaging.version import Version

from ...core.errors import InputError
from ..command import Command, Launch
from ..files import CONFIG_SUFFIXES
from ..pieces import Text
from ..program import Span
from ..shell import Script
from ..shell.findings import missing_file, not_read, too_much_work, unparsed
from ..shell.limits import MAX_CALLS, OutOfSteps
from ..shell.sbatch import gpus_per_node
from ..shell.script import MissingScript, read_called
from ..shell.source import BeyondLimit, ShellSyntaxError
from ..values import Value
from . import accelerate, containers, deepspeed, environments, python, ray, sessions, srun, torchrun, wrappers
from .base import Context, Launcher, detached, own_node, starting
from .interpreters import PYTHON, python_of

_PROGRAMS: dict[str, Launcher] = {
    "torchrun": torchrun.peel,
    "accelerate": accelerate.peel,
    "accelerate-launch": accelerate.peel,
    "deepspeed": deepspeed.peel,
    "ray": ray.peel,
    "srun": srun.peel,
    "uv": environments.uv,
    **dict.fromkeys(("conda", "mamba", "micromamba"), environments.conda),
    **dict.fromkeys(("poetry", "pixi", "pdm", "pipenv"), environments.project),
    **dict.fromkeys(("docker", "podman", "nerdctl"), containers.docker),
    **dict.fromkeys(("apptainer", "singularity"), containers.apptainer),
    "enroot": containers.enroot,
    "tmux": sessions.tmux,
    "screen": sessions.screen,
    "env": wrappers.env,
    "sudo": wrappers.sudo,
    "rldoctor": wrappers.rldoctor,
    **wrappers.WRAPPERS,
}
_MODULES: dict[str, Launcher] = {
    "torch.distributed.run": torchrun.peel,
    "torch.distributed.launch": torchrun.peel,
    "accelerate.commands.launch": accelerate.peel,
    "accelerate.commands.accelerate_cli": accelerate.peel,
    "deepspeed.launcher.runner": deepspeed.peel,
}


def launches(script: Script, installed: Callable[[str], Version | None], **place: Any) -> list[Launch]:
    """List what a script launches, in its order.

    What is noticed in the scripts that it calls is added to `script.findings`. `place` holds the fields of a Launch
    that say where the script runs, if not here.
    """
    context = Context(script, installed)
    try:
        for command in script.commands:
            _peel(replace(_unpeeled(command, gpus_per_node(script.sbatch)), **place), context)
    except OutOfSteps:
        script.findings.append(too_much_work("the script"))
    return context.earlier


def _unpeeled(command: Command, gpus: Value[int] | None) -> Launch:
    return Launch("program", command.words[0], command.words[1:], command, gpus_per_node=gpus)


def _after_calls(command: Command, context: Context) -> Command:
    """A script is read before those that it calls, so their edits reach its later commands only here."""
    stale = [path for path, before in context.changed.items() if command.files.written.get(path) == before]
    return replace(command, files=command.files.with_edited(stale)) if stale else command


def _peel(launch: Launch, context: Context) -> None:
    as_written = launch.command.files.written
    launch = replace(launch, command=_after_calls(launch.command, context))
    while len(launch.launchers) < MAX_CALLS:
        if launch.kind == "program" and not launch.container:
            launch = replace(launch, python=python_of(launch.target, launch.command))
        if launch.kind == "program" and _peel_shell(launch, context, as_written):
            return
        launcher = _launcher_for(launch)
        outer, launch = launch, launcher(launch, context) if launcher else launch
        if launch.launchers == outer.launchers:
            break
    context.earlier.append(launch)


def _launcher_for(launch: Launch) -> Launcher | None:
    target = launch.target
    if launch.kind != "program":
        return _MODULES.get(target.text) if launch.kind == "module" else None
    first = launch.arguments[0] if launch.arguments else target
    if target.basename.endswith(".py"):
        return lambda launch, _: starting(launch, "python", (target, *launch.arguments), "script")
    # `$PYTHON -m x` needs a Python, whichever it is.
    unknown_python = target.why_unknown and not target.basename and (first.text == "-m" or first.text.endswith(".py"))
    return python.peel if unknown_python or PYTHON.fullmatch(target.basename) else _PROGRAMS.get(target.basename)


def _peel_shell(launch: Launch, context: Context, as_written: Mapping[str, Text]) -> bool:
    """Whether it runs shell text that we could read."""
    outer = context.script
    try:
        called = read_called(replace(launch.command, words=(launch.target, *launch.arguments)), outer.budget)
    except ShellSyntaxError as error:
        context.report([not_read(error) if isinstance(error, BeyondLimit) else unparsed(error, launch.target)])
        return False
    except MissingScript as error:
        context.report([] if launch.container or launch.remote else [missing_file("The script", error.word)])
        return False
    except InputError:
        return False
    if called is None:
        return False
    context.report(called.findings)
    before = launch.command.files.written
    changed = [path for path, text in called.files.written.items() if text != before.get(path)]
    launch = replace(launch, launchers=(*launch.launchers, launch.target.basename))
    if launch.target.basename == "sbatch":
        launch = replace(launch, node=own_node(launch), gpus_per_node=gpus_per_node(called.sbatch))
        launch = launch if {"wait", "W"} & called.sbatch.keys() else detached(launch)
    within = replace(context, script=replace(outer, sbatch=called.sbatch or outer.sbatch))
    for command in called.commands:
        command = _nested(command, launch.command)
        _peel(replace(launch, target=command.words[0], arguments=command.words[1:], command=command), within)
    context.changed.update({path: as_written.get(path) for path in changed if path.endswith(CONFIG_SUFFIXES)})
    return True


def _nested(command: Command, outer: Command) -> Command:
    """What a called script leaves in the background outlives it, unless the call was itself in the background."""
    spans = outer.spans
    if command.spans[0].ends is None and not outer.lifetime.in_background:
        may_end = command.spans[0].may_end is not None
        spans = tuple(Span(span.starts, None, span.ends if may_end else None) for span in spans)
    return replace(command, spans=(*spans, *command.spans))

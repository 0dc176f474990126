"""Which of the watched packages the job will load."""

from collections.abc import Sequence
from typing import NamedTuple

from rldoctor.plugin import Context, Process, Role, frameworks

from ..installation import is_from_checkout
from .demands import ENGINES, FRAMEWORKS, WATCHED

_UNDER_EVERY_JOB = ("torch", "transformers", "torchvision")


class Usage(NamedTuple):
    """A fault in a `certain` package can fail the job; one in a package that is only `possible` warns."""

    certain: frozenset[str]
    possible: frozenset[str]
    from_checkout: frozenset[str]


def usage_of(context: Context, processes: Sequence[Process], installed: set[str]) -> Usage:
    """Find which packages these processes load. They all run in the job's Python."""
    certain, possible = _loaded(context, processes, installed)
    checkouts = {name for name in possible for process in processes if is_from_checkout(context.python, name, process)}
    return Usage(frozenset(certain), frozenset(possible), frozenset(checkouts))


def _loaded(context: Context, processes: Sequence[Process], installed: set[str]) -> tuple[set[str], set[str]]:
    job, options = context.job, context.options
    if job.recognised:
        certain = {name for process in processes if not process.conditional for name in _loaded_by(process)}
        # transformers and vLLM import flash-attn in some releases, merely because it is there.
        return certain, {"flash-attn"}.union(*map(_loaded_by, processes))
    certain = {"torch", *(process.engine.kind for process in job.processes if process.engine)}
    if not (options.command or options.script):
        # The environment itself is being asked about. Of rivals we can't tell which is used, and Ray may not be.
        rivals = [name for group in (FRAMEWORKS, ENGINES) if len(installed.intersection(group)) > 1 for name in group]
        certain |= installed.difference(rivals, ["ray"])
    return certain | {"transformers"}, set(WATCHED)


def _loaded_by(process: Process) -> set[str]:
    if process.role is Role.RAY:
        return {"ray"}
    if process.framework is None:
        return set()
    names = {frameworks()[process.framework].distribution, *_UNDER_EVERY_JOB, *process.loads}
    if process.engine:
        names.add(process.engine.kind)
    if process.needs_ray:
        names.add("ray")
    if process.program and any("flash_attention_2" in word.text for word in process.program.arguments):
        names.add("flash-attn")
    return names

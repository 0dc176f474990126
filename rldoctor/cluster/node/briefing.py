"""The job is read once, where the command was typed, and each node is told of it.

A node could not read it again: sbatch keeps its script on the first node only, and Ray's nodes lack our parsers.
"""

import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from ...checking.registry import select_checks
from ...children.workspace import Workspace
from ...core.deadline import Deadline
from ...core.options import Level, Options
from ...host import Host
from ...job.model import Job, Process
from ...job.values import Environment, inherited
from ...judging.check import Context
from .orders import Done, Order

# It judges the job's own settings, which are the same everywhere.
COORDINATOR_CHECKS = ("config", "data", "model", "code", "bugs", "changes", "rehearsal")


@dataclass(frozen=True)
class Briefing(Order[Done]):
    """The first order to a node that Slurm or Ray has started. `--cluster env` takes none."""

    reply, task, trusted = Done, "start", True
    job: Job
    options: Options
    unset: Sequence[Sequence[str]]  # for each process, the inherited variables that it drops
    variables: Mapping[str, str]
    cwd: str
    seconds: float


def options_for_node(options: Options, rank: int, skip: Sequence[str] = ()) -> Options:
    """The options that a node runs with.

    `only` is spelled out, and may be empty. A real server is sent weights by one node alone.
    """
    if rank and options.broadcast:
        skip = (*skip, "broadcast")
    only = tuple(check.id for check in select_checks(options.only, options.skip) if check.id not in skip)
    return replace(options, only=only, skip=())


def place_variables(rank: int, nodes: int) -> dict[str, str]:
    return {"NODE_RANK": str(rank), "GROUP_RANK": str(rank), "NNODES": str(nodes), "GROUP_WORLD_SIZE": str(nodes)}


def briefings(context: Context, names: Sequence[str], skip: Mapping[str, Sequence[str]]) -> dict[str, Briefing]:
    """Prepare what each node is told of the job. `skip` holds further checks to leave out, by node."""
    options = context.options
    ours = {} if options.level is Level.STATIC else inherited(context.host.environ)
    unset = [[name for name in ours if name not in process.env] for process in context.job.processes]
    jobs = [_portable(context, ours, rank, len(names)) for rank in (0, 1)]
    choices = [options_for_node(options, rank, COORDINATOR_CHECKS) for rank in (0, 1)]
    found = {}
    for rank, name in enumerate(names):
        own = choices[rank > 0]
        only = tuple(check for check in own.only if check not in skip.get(name, ()))
        own = replace(own, only=only, logs=() if rank else own.logs)
        variables = place_variables(rank, len(names))
        found[name] = Briefing(jobs[rank > 0], own, unset, variables, os.getcwd(), context.deadline.remaining)
    return found


def _portable(context: Context, ours: Environment, rank: int, nodes: int) -> Job:
    """The job as a node gets it. Only the variables that the job itself sets travel; the rest are each node's own."""

    def may_run_elsewhere(process: Process) -> bool:
        """A batch script's own commands run on its first node, and a step of one node on any."""
        if context.options.cluster != "slurm" or not context.options.script or process.spans_nodes or nodes == 1:
            return False
        return rank > 0 or process.launched_by("srun")

    processes = (
        replace(
            process,
            env={name: value for name, value in process.env.items() if ours.get(name) != value},
            conditional=process.conditional or may_run_elsewhere(process),
            launch=None,
        )
        for process in context.job.processes
    )
    return replace(context.job, processes=tuple(processes))


def context_from(briefing: Briefing, workspace: Workspace) -> Context:
    """A job with no `python` runs in the one that this node was started in."""
    job, options = briefing.job, briefing.options
    if os.path.isdir(briefing.cwd):
        os.chdir(briefing.cwd)
    environ = {**os.environ, **briefing.variables}
    own = {} if options.level is Level.STATIC else inherited(environ)
    processes = tuple(
        replace(
            process,
            env={**{name: value for name, value in own.items() if name not in unset}, **process.env},
            cwd=os.getcwd() if process.cwd == briefing.cwd else process.cwd,
        )
        for process, unset in zip(job.processes, briefing.unset, strict=True)
    )
    options = replace(options, logs=tuple(filter(os.path.isfile, options.logs)))
    deadline = Deadline.after(briefing.seconds)
    job = replace(job, python=job.python or sys.executable, processes=processes)
    return Context(job, Host(environ, workspace, deadline), options, deadline, workspace)

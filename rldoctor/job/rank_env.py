"""The variables that a process's ranks run with, which under Ray are not just those of the process."""

import re
from dataclasses import replace
from string import Template

from .model import Job, Process, Role
from .values import Environment, Value, known_variables
from .wiring import ray_head_of

TRANSPORT_PREFIXES = ("NCCL_", "GLOO_")


def probed_process(job: Job) -> Process:
    """Choose the process whose environment probes run in: the trainer, if there is one."""
    return min(job.processes, key=lambda process: process.role is not Role.TRAINER)


def rank_env(job: Job, process: Process) -> Environment:
    """Lay the transport settings of the job's `ray start`, then its runtime environment, over the process's own."""
    head = ray_head_of(process, job.processes) if process.uses_ray else None
    from_head = {name: value for name, value in head.env.items() if name.startswith(TRANSPORT_PREFIXES)} if head else {}
    below = {**process.env, **from_head}
    return {**below, **{name: _expanded(value, below) for name, value in process.runtime_env.items()}}


def _expanded(value: Value[str], env: Environment) -> Value[str]:
    """Fill in the variables that a value names, as Ray does (`update_envs` in _private/utils.py, 2.61)."""
    if value.value is None or "$" not in value.value:
        return value
    filled = Template(value.value).safe_substitute(known_variables(env))
    return replace(value, value=re.sub(r"\$\{[A-Z0-9_]+\}", "", filled))

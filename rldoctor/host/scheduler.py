"""What a scheduler or launcher has said, through the environment, about the job that we are part of."""

from collections.abc import Mapping
from pathlib import Path

_JOB_IDS = ("SLURM_JOB_ID", "SLURM_JOBID", "PBS_JOBID", "LSB_JOBID", "SKYPILOT_TASK_ID", "RAY_JOB_ID")


def job_id(environ: Mapping[str, str]) -> str | None:
    return next((environ[name] for name in _JOB_IDS if environ.get(name)), None)


def in_task_prolog(environ: Mapping[str, str]) -> bool:
    """Whether Slurm runs us before a task starts.

    SLURM_SCRIPT_CONTEXT alone does not tell: from 23.02 any TaskProlog leaves it set in the job (slurmstepd/task.c).
    But during a prolog, the task's process is still slurmstepd.
    """
    if environ.get("SLURM_SCRIPT_CONTEXT") != "prolog_task":
        return False
    try:
        return Path("/proc", environ.get("SLURM_TASK_PID", "0"), "comm").read_bytes().startswith(b"slurmstepd")
    except OSError:
        return False


def in_other_slurm_script(environ: Mapping[str, str]) -> bool:
    """Whether Slurm runs us as any other prolog or epilog, such as a node's."""
    return environ.get("SLURM_SCRIPT_CONTEXT", "") not in ("", "prolog_task")

"""How many GPUs a process can see, and how to give it more."""

from collections.abc import Sequence

from ..core.findings import Evidence
from ..core.text import count
from ..host.visibility import VISIBLE_DEVICES, parse_device_list
from ..job.model import Process
from ..job.settings import assignment
from ..job.values import known
from .rules import Subject, mention

MOST_LISTED = 64


def visible_count(subject: Subject, process: Process | None = None) -> tuple[int, Evidence]:
    """The most GPUs that the process can see on a node, and what says so."""
    process = process or subject.process
    # Slurm's count is no limit for an exclusive job, which lacks this variable.
    allocation = process.allotted_gpus if "SLURM_GPUS_ON_NODE" in process.env else None
    allotted, setting = known(allocation), process.env.get(VISIBLE_DEVICES)
    if allocation and allotted is not None and known(setting) is None:
        return allotted, mention(allocation.origin, f"Slurm gives {count(allotted, 'GPU')} on a node")
    devices = parse_device_list(subject.afresh().need(setting))
    entries, problem = list(devices.entries), devices.problem
    if allotted is not None:
        beyond = (index for index, entry in enumerate(entries) if isinstance(entry, int) and entry >= allotted)
        entries = entries[: next(beyond, None)]
    if allocation and len(entries) < len(devices.entries):
        text = f"Slurm gives {count(allotted or 0, 'GPU')}, numbered from 0, and {VISIBLE_DEVICES} is {known(setting)}"
        return len(entries), mention(allocation.origin, text)
    text = f"{VISIBLE_DEVICES} is {known(setting) or 'empty'}" + (f"; {problem}" if problem else "")
    return len(entries), mention(setting.origin if setting else process.origin, text)


def more_gpus(process: Process, needed: int, source: Evidence) -> str:
    """The change that gives that many, where `source` is what `visible_count` gave."""
    if source.text.startswith(VISIBLE_DEVICES):
        return device_edit(process, range(needed))
    listed = parse_device_list(known(process.env.get(VISIBLE_DEVICES)) or "").entries
    return f"#SBATCH --gres=gpu:{max([needed, *(entry + 1 for entry in listed if isinstance(entry, int))])}"


def device_edit(process: Process, devices: Sequence[int]) -> str:
    """Spell the edit that shows a process these GPUs.

    accelerate's `gpu_ids` overwrites the variable, so where that is given it is what to edit.
    """
    setting, listed = process.env.get(VISIBLE_DEVICES), ",".join(map(str, devices[:MOST_LISTED]))
    if setting and "gpu_ids" in setting.origin.setting.replace("-", "_"):
        return assignment(setting.origin, listed)
    return f"{VISIBLE_DEVICES}={listed}"

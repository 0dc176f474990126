"""Which of this machine's GPUs the job would get."""

from collections.abc import Mapping
from dataclasses import dataclass

from ..host.gpus import Gpu, GpuInventory
from ..host.scheduler import job_id
from ..host.visibility import VISIBLE_DEVICES, Visible, visible_gpus
from .model import Job, Process, Role
from .values import known


@dataclass(frozen=True)
class Claim:
    """The GPUs that one process sees, and how many of them it takes (None: not stated)."""

    process: Process
    visible: Visible
    needed: int | None

    @property
    def gpus(self) -> tuple[Gpu, ...]:
        """The ones that it takes, which are the first that it sees."""
        return self.visible.gpus[: self.needed]


def claims(job: Job, inventory: GpuInventory) -> list[Claim]:
    """List the claims of this machine's processes, leaving out those whose CUDA_VISIBLE_DEVICES is unknown."""
    found = []
    for process in job.local_processes:
        setting = process.env.get(VISIBLE_DEVICES)
        uses_gpus = process.gpus is not None or process.role in (Role.TRAINER, Role.SERVER) or not job.recognised
        if uses_gpus and known(process.gpus) != 0 and (setting is None or setting.value is not None):
            found.append(Claim(process, visible_gpus(inventory.gpus, known(setting)), known(process.gpus)))
    return found


def job_gpus(job: Job, inventory: GpuInventory) -> list[Gpu]:
    return list(dict.fromkeys(gpu for claim in claims(job, inventory) for gpu in claim.gpus))


def allocated_gpus(inventory: GpuInventory, environ: Mapping[str, str]) -> tuple[Gpu, ...]:
    """The GPUs that are ours to use or to suggest: all that NVML shows, unless a scheduler names fewer.

    Many schedulers name none, since a cgroup or a container hides the others' cards already.
    """
    groups = (card.instances if card.instances is not None else (card,) for card in inventory.gpus)
    devices = tuple(device for group in groups for device in group)
    if job_id(environ) is None:
        return devices
    if VISIBLE_DEVICES in environ:
        return visible_gpus(inventory.gpus, environ[VISIBLE_DEVICES]).gpus
    # Slurm's own lists count all of the node's cards (gres_common.c), so they fit NVML's only where none is hidden.
    granted = environ.get("SLURM_STEP_GPUS") or environ.get("SLURM_JOB_GPUS")
    named = visible_gpus(inventory.gpus, granted)
    return named.gpus if granted and not named.problem and len(named.gpus) < len(devices) else devices

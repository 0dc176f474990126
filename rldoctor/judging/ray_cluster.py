"""The Ray cluster that a job starts for itself: its nodes and their GPUs."""

from ..core.findings import Evidence
from ..job.flags import as_integer
from ..job.model import Process, Role, Service
from ..job.wiring import may_overlap, ray_head_of
from .devices import visible_count
from .rules import Inapplicable, Subject


def node_size(trainer: Subject) -> tuple[int, Evidence, Process | None]:
    """The GPUs of the Ray node that the job starts, by `ray start` or from within the trainer."""
    process = trainer.process
    if trainer.context.job.elsewhere:
        raise Inapplicable  # the job file says how large the cluster is
    head = ray_head_of(process, trainer.processes)
    if head and head.gpus:
        nodes = [other for other in trainer.processes if other.role is Role.RAY and may_overlap(other, process)]
        sizes = [trainer.afresh().need(node.gpus) for node in nodes]
        return max(sizes), head.gpus.evidence(), head
    joins = "RAY_ADDRESS" in process.env or any(call.service is Service.RAY_DASHBOARD for call in process.calls)
    joins = joins or process.joins_ray
    if head is None and (joins or process.remote or any(other.role is Role.RAY for other in trainer.processes)):
        raise Inapplicable
    return *visible_count(trainer, head), head


def ray_workers(trainer: Subject, head: Process | None) -> list[Process]:
    return [other for other in trainer.processes if other.role is Role.RAY and other is not head]


def known_nodes(trainer: Subject, head: Process | None) -> int | None:
    """How many nodes the cluster has, where nothing outside the script can add one."""
    allotted = trainer.process.env.get("SLURM_JOB_NUM_NODES")
    allocation = as_integer(allotted).value if allotted else None
    if allocation is None and (ray_workers(trainer, head) or trainer.context.job.adds_ray_nodes):
        raise Inapplicable
    return allocation

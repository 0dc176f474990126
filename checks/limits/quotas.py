"""The limits of the process and of its cgroup."""

import math
import os
import resource
from collections.abc import Iterator
from dataclasses import dataclass

from rldoctor.plugin import Evidence, Finding, Severity, count, size
from rldoctor.plugin.machine import Cgroup, rdma_ports, read_cgroup

from .demand import Demand

CAUSE = "resource-limit"
_GIB = 1 << 30
# Under the first figure no framework gets through its start; under the second a job is at risk.
_FILES_HOPELESS, _FILES_ENOUGH, _FILES_FOR_RAY = 32, 1024, 8192
_PIDS_HOPELESS, _PIDS_PER_RANK = 16, 256
_MEMORY_HOPELESS, _MEMORY_PER_RANK = 128 << 20, _GIB


@dataclass(frozen=True)
class Limits:
    """A pair is the soft limit and the hard one; infinity stands for no limit."""

    files: tuple[float, float]
    locked: tuple[float, float]
    processes: float
    cgroup: Cgroup
    cpus: float
    machine_cpus: int
    has_rdma: bool


def read_limits() -> Limits:
    def rlimit(which: int) -> tuple[float, float]:
        soft, hard = (math.inf if value == resource.RLIM_INFINITY else value for value in resource.getrlimit(which))
        return soft, hard

    cgroup, machine_cpus = read_cgroup(), os.cpu_count() or 1
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else machine_cpus
    return Limits(
        files=rlimit(resource.RLIMIT_NOFILE),
        locked=rlimit(resource.RLIMIT_MEMLOCK),
        processes=math.inf if os.geteuid() == 0 else rlimit(resource.RLIMIT_NPROC)[0],  # it does not bind root
        cgroup=cgroup,
        cpus=min(allowed, cgroup.cpus or allowed),
        machine_cpus=machine_cpus,
        has_rdma=any(port.active for port in rdma_ports()),
    )


def describe(limits: Limits) -> list[str]:
    files, locked, cgroup = limits.files[0], limits.locked[0], limits.cgroup
    return [
        f"{'unlimited' if files == math.inf else files} open files",
        f"{'unlimited' if locked == math.inf else size(locked)} locked memory",
        f"{limits.cpus:g} CPU{'' if limits.cpus == 1 else 's'}",
        *([f"{size(cgroup.memory_limit)} of memory"] if cgroup.memory_limit else []),
        *([f"{cgroup.pids_limit} pids"] if cgroup.pids_limit else []),
    ]


def judge(limits: Limits, demand: Demand) -> Iterator[Finding]:
    for rule in (_open_files, _locked_memory, _pids, _memory, _cpus):
        yield from rule(limits, demand)


def _open_files(limits: Limits, demand: Demand) -> Iterator[Finding]:
    soft, hard = limits.files
    # Ray raises its own soft limit, so only the hard one can be too low for it.
    if soft >= _FILES_ENOUGH and not (demand.uses_ray and hard < _FILES_FOR_RAY):
        return
    if hard >= (_FILES_FOR_RAY if demand.uses_ray else _FILES_ENOUGH):
        fix = f"Raise it before the job starts:\n  ulimit -n {min(hard, 65536):.0f}"
    else:
        fix = _raise_hard_limit("nofile", "65536")
    yield Finding(
        CAUSE,
        demand.certain if hard < _FILES_HOPELESS else Severity.WARN,
        f"A process may open only {soft if soft < _FILES_ENOUGH else hard} files. Sockets and shared tensors count"
        ' too, so the job is likely to die of "Too many open files".',
        [Evidence(f"ulimit -n is {soft}, and its hard limit {hard}")],
        fix,
    )


def _locked_memory(limits: Limits, demand: Demand) -> Iterator[Finding]:
    soft, hard = limits.locked
    if limits.has_rdma and demand.spans_nodes and soft < _GIB:
        fix = "Raise it before the job starts:\n  ulimit -l unlimited"
        yield Finding(
            CAUSE,
            Severity.WARN,
            f"Only {size(soft)} of memory may be locked. RDMA pins its buffers, so NCCL may fail in ibv_reg_mr.",
            [Evidence(f"ulimit -l is {soft // 1024:.0f} (KiB), and an RDMA port is active")],
            fix if hard == math.inf else _raise_hard_limit("memlock", "unlimited"),
        )


def _raise_hard_limit(name: str, value: str) -> str:
    return (
        "Only root can raise the hard limit. For a container:\n"
        f"  --ulimit {name}={'-1' if value == 'unlimited' else value}\n"
        "For a machine, then log in again:\n"
        f"  echo '* - {name} {value}' | sudo tee /etc/security/limits.d/{name}.conf"
    )


def _pids(limits: Limits, demand: Demand) -> Iterator[Finding]:
    cgroup = limits.cgroup
    wanted = _PIDS_PER_RANK * (demand.ranks + (4 if demand.uses_ray else 1))
    enough = max(4096, 4 * wanted)
    if cgroup.pids_limit is not None and (room := cgroup.pids_limit - (cgroup.pids_used or 0)) < min(
        wanted, limits.processes
    ):
        evidence = f"the cgroup's pids.max is {cgroup.pids_limit}, of which {cgroup.pids_used} are in use"
        fix = f"Raise the container's limit (on Kubernetes, the kubelet's podPidsLimit):\n  --pids-limit {enough}"
        hopeless = cgroup.pids_limit < _PIDS_HOPELESS  # what is in use now includes our own threads
    elif limits.processes < wanted:
        room, evidence = int(limits.processes), f"ulimit -u is {limits.processes}"
        fix, hopeless = f"Raise it before the job starts:\n  ulimit -u {enough}", room < _PIDS_HOPELESS
    else:
        return
    yield Finding(
        CAUSE,
        demand.certain if hopeless else Severity.WARN,
        f"There is room for only {max(room, 0)} more processes and threads, where {count(demand.ranks, 'rank')} can"
        f' need {wanted}. The job is likely to die of "can\'t start new thread".',
        [Evidence(evidence)],
        fix,
    )


def _memory(limits: Limits, demand: Demand) -> Iterator[Finding]:
    limit, used = limits.cgroup.memory_limit, limits.cgroup.memory_used or 0
    if limit is not None and limit - used < _MEMORY_PER_RANK * demand.ranks:
        enough = math.ceil(used / _GIB) + 16 * demand.ranks
        yield Finding(
            "host-oom",
            demand.certain if limit < _MEMORY_HOPELESS else Severity.WARN,
            f"The cgroup leaves {size(max(limit - used, 0))} of memory for {count(demand.ranks, 'rank')}, so the kernel"
            " is likely to kill the job as it loads the model.",
            [Evidence(f"the cgroup's limit is {size(limit)}, of which {size(used)} is in use")],
            f"Ask for more. Under Slurm:\n  #SBATCH --mem={enough}G\nFor a container:\n  --memory {enough}g",
        )


def _cpus(limits: Limits, demand: Demand) -> Iterator[Finding]:
    """A small machine is no fault; a large one of which the job was given too little is."""
    if demand.stated and limits.cpus < min(demand.ranks, limits.machine_cpus):
        source = "the cgroup's quota" if limits.cpus == limits.cgroup.cpus else "the CPU affinity"
        enough = min(4 * demand.ranks, limits.machine_cpus)
        yield Finding(
            CAUSE,
            Severity.WARN,
            f"{count(demand.ranks, 'rank')} would share {limits.cpus:g} of this machine's {limits.machine_cpus} CPUs."
            " Each keeps one busy, so they will wait for one another.",
            [Evidence(f"{source} allows {limits.cpus:g}")],
            f"Ask for more. Under Slurm:\n  #SBATCH --cpus-per-task={enough}\nFor a container:\n  --cpus {enough}",
        )

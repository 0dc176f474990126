"""Who is on the job's GPUs already. Judged by memory, since containers hide pids."""

from rldoctor.plugin import Context, Evidence, Finding, Process, Severity, listing, size
from rldoctor.plugin.machine import (
    VISIBLE_DEVICES,
    Claim,
    Gpu,
    ProcessInfo,
    in_our_allocation,
    job_id,
    process_info,
    running_servers,
    server_pids,
    shares_the_hosts_pids,
    visible_gpus,
)

from .choice import move_to_free_gpus, severity_for
from .for_probes import subject


def occupancy_findings(context: Context, claim: Claim) -> list[Finding]:
    groups: dict[Severity, list[Gpu]] = {}
    for gpu in claim.gpus:
        if gpu.occupied:
            groups.setdefault(_severity(context, claim, gpu), []).append(gpu)
    return [_finding(context, claim, severity, gpus) for severity, gpus in groups.items()]


def _tenants(gpu: Gpu) -> list[ProcessInfo]:
    """The processes on a GPU. In a container they stay nameless, since the driver's pids are the host's."""
    return [(shares_the_hosts_pids() and process_info(pid)) or ProcessInfo(None) for pid, _ in gpu.processes]


def _is_the_jobs_own(context: Context, gpu: Gpu) -> bool:
    pids, tenants = {pid for pid, _ in gpu.processes}, _tenants(gpu)
    if pids and (pids <= server_pids(context) or all(in_our_allocation(context, one) for one in tenants)):
        return True
    if any(tenant.pid for tenant in tenants):
        return False
    cards = context.host.gpus().gpus
    lists = [server.environ.get(VISIBLE_DEVICES) for server in running_servers(context)]
    return any(gpu in visible_gpus(cards, devices).gpus for devices in lists if devices)


def _severity(context: Context, claim: Claim, gpu: Gpu) -> Severity:
    if _is_the_jobs_own(context, gpu):
        return Severity.INFO
    if context.options.mid_job:
        provably_foreign = job_id(context.host.environ) and any(tenant.environ for tenant in _tenants(gpu))
        if not provably_foreign:
            return Severity.WARN
    return severity_for(context, claim) if _leaves_no_room(context, claim.process, gpu) else Severity.WARN


def _leaves_no_room(context: Context, process: Process, gpu: Gpu) -> bool:
    if gpu.exclusive and gpu.processes:
        return not any("mps-server" in tenant.command or not tenant.pid for tenant in _tenants(gpu))
    if gpu.used is None or not gpu.total:
        return False
    need = _least_need(context, process)
    return gpu.used > gpu.total / 2 if need is None else need > gpu.total - gpu.used


def _least_need(context: Context, process: Process) -> int | None:
    if not process.model:
        return None
    from ..memory.phases import least_bytes_per_gpu

    model = context.model(process)
    return least_bytes_per_gpu(process, model) if model else None


def _finding(context: Context, claim: Claim, severity: Severity, gpus: list[Gpu]) -> Finding:
    names = subject([gpu.label for gpu in gpus])
    evidence = [Evidence(_use(gpu)) for gpu in sorted(gpus, key=lambda gpu: -(gpu.used or 0))]
    if severity is Severity.INFO:
        fix = "Nothing, as long as the rest of the job keeps to other GPUs."
        return Finding("gpu-occupied", severity, f"{names} in use by the job's own processes.", evidence, fix)
    most = max(gpu.used or 0 for gpu in gpus)
    amount = f" ({'up to ' if len(gpus) > 1 else ''}{size(most)})" if most else ""
    effect = "The job would be placed there and run" if severity is Severity.FAIL else "A job placed there may run"
    message = f"{names} already in use{amount}. {effect} out of memory; its peers then report a closed connection."
    if setting := claim.process.env.get(VISIBLE_DEVICES):
        evidence.append(setting.evidence())
    return Finding("gpu-occupied", severity, message, evidence, *_fix(context, claim, severity))


def _fix(context: Context, claim: Claim, severity: Severity) -> tuple[str, dict[str, str]]:
    opening = "The job may fit in what is left. If it does not, end" if severity is Severity.WARN else "End"
    advice = f"{opening} what holds the memory if that is yours, or wait for it. To see what it is:\n  nvidia-smi"
    return move_to_free_gpus(context, claim, if_too_few=advice)


def _use(gpu: Gpu) -> str:
    memory = f"{size(gpu.used)} of {size(gpu.total)} used" if gpu.used is not None and gpu.total else "in use"
    tenants = [
        tenant.describe() if tenant.pid else f"the host's pid {pid}"
        for (pid, _), tenant in zip(gpu.processes, _tenants(gpu), strict=True)
    ]
    unseen = "the desktop, or a process" if gpu.shows_desktop else "a process"
    return f"GPU {gpu.label}: {memory} by {listing(tenants) or f'{unseen} that cannot be seen from here'}"

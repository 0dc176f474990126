"""How sure we are of the GPUs that a job gets, and which it could take instead."""

from rldoctor.plugin import Context, Process, Severity, count, known
from rldoctor.plugin.machine import VISIBLE_DEVICES, Claim, Gpu, allocated_gpus, claims, has_peers, job_id

_ORDER = "CUDA_DEVICE_ORDER"


def states_its_need(context: Context, process: Process) -> bool:
    """Whether the process is sure to need its count of GPUs on this machine.

    An unknown program's ranks may not use GPUs at all, and a Ray executor may find its GPUs elsewhere.
    """
    if not process.gpus or not process.gpus.value or process.conditional:
        return False
    origin = process.gpus.origin
    if not origin.by_hand:
        return context.job.recognised
    # By hand it is either --gpus, which counts this node's, or the product of --tp and --pp.
    return origin.is_own_flag or not process.spans_nodes


def numbering_is_unsure(context: Context, process: Process) -> bool:
    """Whether CUDA, which puts the fastest card first, may number the cards otherwise than NVML."""
    mixed = len({gpu.name for gpu in context.host.gpus().gpus if not gpu.unreadable}) > 1
    by_uuid = (known(process.env.get(VISIBLE_DEVICES)) or "").startswith(("GPU-", "MIG-"))
    return mixed and not by_uuid and known(process.env.get(_ORDER)) != "PCI_BUS_ID"


def severity_for(context: Context, claim: Claim) -> Severity:
    """Rate a fault on one of the claim's GPUs. It fails only if the job is sure to get that one."""
    process = claim.process
    named = VISIBLE_DEVICES in process.env and process.gpus is None and not process.conditional
    takes_all = len(claim.gpus) == len(context.host.gpus().gpus)
    sure = (named or states_its_need(context, process)) and (takes_all or not numbering_is_unsure(context, process))
    return Severity.FAIL if sure else Severity.WARN


def move_to_free_gpus(context: Context, claim: Claim, if_too_few: str = "") -> tuple[str, dict[str, str]]:
    """Give the fix that moves the job to free GPUs, and the exports that are safe to apply."""
    inventory, environ, process = context.host.gpus(), context.host.environ, claim.process
    siblings = {gpu for other in claims(context.job, inventory) if other.process is not process for gpu in other.gpus}
    setting = process.env.get(VISIBLE_DEVICES)
    in_script = setting.origin if setting and setting.origin.file else None
    free = [gpu for gpu in allocated_gpus(inventory, environ) if gpu.usable and not gpu.ecc_errors]
    free = [gpu for gpu in free if not (in_script and gpu in siblings)]
    scope = "in this allocation" if job_id(environ) else "on this machine"
    listed = f"Free GPUs {scope}: {','.join(gpu.label for gpu in free) or 'none'}."
    wanted = _wanted(claim, setting is not None, len(free))
    if len(free) < max(wanted, 1):
        elsewhere = "ask the scheduler for more or for another node" if job_id(environ) else "use another machine"
        need = f"The job needs {count(wanted, 'GPU')}." if wanted else ""
        return " ".join(filter(None, [listed, need, if_too_few or f"Run on fewer, or {elsewhere}."])), {}
    chosen = sorted(sorted(free, key=lambda gpu: gpu not in claim.gpus)[:wanted], key=free.index)
    exports = {VISIBLE_DEVICES: _device_list(chosen)}
    if numbering_is_unsure(context, process):
        exports[_ORDER] = "PCI_BUS_ID"
    if in_script:
        lines = [f"  {name}={value}" for name, value in exports.items()]
        return "\n".join([f"{listed} In {in_script.file}, line {in_script.line}, set:", *lines]), {}
    lines = [f"  export {name}={value}" for name, value in exports.items()]
    # With no stated count, fewer GPUs on one node would unbalance a job that spans several.
    safe = claim.needed is not None or not has_peers(environ)
    return "\n".join([f"{listed} Use those:", *lines]), exports if safe else {}


def _wanted(claim: Claim, has_list: bool, free: int) -> int:
    if claim.needed is not None:
        return claim.needed
    return min(free, len(claim.gpus)) if has_list and not claim.visible.problem else free


def _device_list(gpus: list[Gpu]) -> str:
    return ",".join(gpu.uuid if any(one.is_instance for one in gpus) else gpu.label for gpu in gpus)

"""What to say when NVML lists no GPU, or stops short."""

import os

from rldoctor.plugin import Context, Evidence, Finding, Outcome, Process, Severity, count
from rldoctor.plugin.machine import GpuInventory

from .choice import states_its_need

_OTHER_ACCELERATORS = {"/dev/kfd": "AMD", "/dev/davinci_manager": "Ascend"}


def without_gpus(context: Context, inventory: GpuInventory) -> Outcome:
    problem = inventory.problem or "NVML lists no GPU"
    needy = [process for process in context.job.local_processes if _needs_cuda(context, process)]
    if inventory.driver_mismatch:
        message = "NVIDIA's libraries and its kernel module are of different versions, so CUDA cannot start."
        fix = "The driver was upgraded while in use. Have the node rebooted, or use another."
        severity = Severity.FAIL if needy else Severity.WARN
        return Outcome(problem, [Finding("driver-mismatch", severity, message, [Evidence(problem)], fix)])
    if inventory.may_hide_gpus:
        return Outcome.error(f"{problem}; the driver may be sick: try nvidia-smi, and look for Xid in dmesg")
    for device, maker in _OTHER_ACCELERATORS.items():
        if os.path.exists(device):
            return Outcome.skip(f"no NVIDIA GPU, and {maker}'s accelerators are not tested")
    what = "no NVIDIA driver" if inventory.no_driver else "no GPU"
    if not needy:
        on_cpu = any(states_its_need(context, process) for process in context.job.local_processes)
        why = "the job's Python is built for the CPU" if on_cpu else "no GPU is asked for (see --gpus)"
        return Outcome.skip(f"{what} here, and {why}")
    need = needy[0].gpus
    assert need and need.value
    message = f"The job needs {count(need.value, 'GPU')}, and this machine has {what}, so CUDA cannot start."
    fix = "Run on a GPU node (Slurm: --gpus-per-node; Docker: --gpus all; Kubernetes: nvidia.com/gpu)."
    if not context.options.rehearse:
        fix += " On a login node, check only the settings:\n  --level static"
    return Outcome(
        f"{what} here", [Finding("gpu-not-visible", Severity.FAIL, message, [Evidence(problem), need.evidence()], fix)]
    )


def _needs_cuda(context: Context, process: Process) -> bool:
    """Whether the process is sure to need CUDA. An environment that was built for the CPU is meant to run there."""
    if not (process.gpus and states_its_need(context, process)):
        return False
    return process.gpus.origin.is_own_flag or not context.python.built_for_cpu

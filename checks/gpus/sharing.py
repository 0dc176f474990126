"""Cards whose mode forbids the way in which the job will share them."""

import os
from collections import Counter

from rldoctor.plugin import Context, Evidence, Finding, Process, Severity
from rldoctor.plugin.machine import Claim

from .choice import severity_for, states_its_need
from .for_probes import subject

# Up to 2.29 NCCL tells GPUs apart by their bus id, and from 2.30 by their UUID (src/init.cc).
_NCCL_TELLS_INSTANCES_APART = (2, 30)


def sharing_findings(context: Context, claim: Claim) -> list[Finding]:
    return [finding for finding in (_instances_of_one_card(context, claim), _exclusive(context, claim)) if finding]


def _instances_of_one_card(context: Context, claim: Claim) -> Finding | None:
    per_card = Counter(gpu.index for gpu in claim.gpus)
    crowded = [gpu for gpu in claim.gpus if per_card[gpu.index] > 1]
    if not crowded:
        return None
    versions = (context.python.version(f"nvidia-nccl-cu{major}") for major in (12, 13))
    may_work = any(version and version.release >= _NCCL_TELLS_INSTANCES_APART for version in versions)
    sure = states_its_need(context, claim.process) and not may_work
    message = (
        f"The job takes {len(crowded)} MIG instances that share a card. "
        "NCCL before 2.30 takes them for one GPU, and stops with 'Duplicate GPU detected'."
    )
    evidence = [Evidence(f"{gpu.uuid} is part of GPU {gpu.index}") for gpu in crowded]
    fix = (
        "Run on one instance, or on whole cards. An administrator can make this one whole once it is idle:\n"
        f"  nvidia-smi -i {crowded[0].index} -mig 0"
    )
    return Finding("gpu-shared", Severity.FAIL if sure else Severity.WARN, message, evidence, fix)


def _exclusive(context: Context, claim: Claim) -> Finding | None:
    process, exclusive = claim.process, [gpu for gpu in claim.gpus if gpu.exclusive]
    if not (exclusive and _engine_is_a_second_process(process)) or _has_mps(process):
        return None
    message = (
        f"{subject([gpu.label for gpu in exclusive])} open to one process at a time, but the job puts a trainer and a "
        "rollout engine on each. The second will stop with 'CUDA-capable device(s) is/are busy or unavailable'."
    )
    evidence = [Evidence(f"NVML on GPU {gpu.label}: compute mode EXCLUSIVE_PROCESS") for gpu in exclusive]
    fix = (
        "Give the engines GPUs of their own, or have an administrator allow sharing:\n"
        f"  nvidia-smi -i {','.join(str(gpu.index) for gpu in exclusive)} -c DEFAULT"
    )
    return Finding("gpu-shared", severity_for(context, claim), message, evidence, fix)


def _engine_is_a_second_process(process: Process) -> bool:
    """Whether the engine runs beside the trainer on the same cards, and not inside it."""
    engine, sync = process.engine, process.sync
    if not (engine and engine.colocated):
        return False
    # SGLang always has processes of its own, and weights that are sent leave the process.
    return engine.kind == "sglang" or bool(sync and (sync.cuda_ipc or sync.group_size))


def _has_mps(process: Process) -> bool:
    """Whether NVIDIA's Multi-Process Service is there to hold the card for all of the job's processes."""
    return "CUDA_MPS_PIPE_DIRECTORY" in process.env or os.path.exists("/tmp/nvidia-mps/control")

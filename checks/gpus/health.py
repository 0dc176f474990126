"""Faults that the cards themselves report."""

from rldoctor.plugin import Context, Evidence, Finding, Severity, count
from rldoctor.plugin.machine import Claim, Gpu

from .choice import move_to_free_gpus, severity_for


def health_findings(context: Context, claim: Claim) -> list[Finding]:
    findings = []
    for gpu in claim.gpus:
        if fault := _fault(gpu):
            fatal, what, repair = fault
            move, exports = move_to_free_gpus(context, claim)
            evidence = [Evidence(f"NVML on GPU {gpu.label}: {gpu.unreadable or _counters(gpu)}")]
            severity = severity_for(context, claim) if fatal else Severity.WARN
            fix = f"{move}\nFor an administrator, once it is idle:\n  {repair}"
            findings.append(Finding("gpu-hardware", severity, f"GPU {gpu.label} {what}.", evidence, fix, exports))
    return findings


def _fault(gpu: Gpu) -> tuple[bool, str, str] | None:
    """Whether it stops a job, what it is, and the command that repairs it."""
    reset = f"nvidia-smi --gpu-reset -i {gpu.index}"
    errors = count(gpu.ecc_errors, "uncorrectable ECC error")
    if gpu.lost:
        return True, "has fallen off the bus, so CUDA cannot use it", "reboot"
    if gpu.unreadable:
        return False, "does not answer NVML, and may be failing", reset
    if gpu.prohibited:
        return True, "is closed to compute work, so CUDA cannot use it", f"nvidia-smi -i {gpu.index} -c DEFAULT"
    if gpu.repair_failed:
        return True, "has bad memory that it could not remap, and needs replacing", "nvidia-bug-report.sh"
    if gpu.repair_pending and gpu.ecc_errors:
        return True, f"has had {errors} in memory that stays in use until a reset; a job dies on reaching it", reset
    if gpu.repair_pending:
        return False, "has weak memory that stays in use until a reset", reset
    if gpu.ecc_errors:
        return False, f"has had {errors} since its last reset; the next one ends the job", reset
    return None


def _counters(gpu: Gpu) -> str:
    repair = "failed" if gpu.repair_failed else "pending" if gpu.repair_pending else "not pending"
    return f"{gpu.ecc_errors} uncorrectable ECC errors, repair {repair}, compute mode {gpu.compute_mode}"

"""Judge a probe that failed: would the same thing stop the job, or did only our probe break?"""

import shlex

from ..children.probe import ProbeResult
from ..core.findings import Evidence, Finding, Severity
from ..plugin import Context

# Causes that lie in the machine or the installation. A lost peer, a taken port or a kill may be the probe's own luck.
_HIT_THE_JOB_TOO = frozenset(
    {
        *("hostname-resolution", "network-interface", "nccl-transport", "shm-exhausted", "ipc-denied"),
        *("gpu-not-visible", "gpu-hardware", "driver-mismatch", "gpu-arch-unsupported"),
        *("package-mismatch", "toolchain-missing"),
    }
)
_CRASH_SIGNALS = (4, 6, 7, 8, 11)  # not SIGKILL or SIGTERM, which come from outside


def shared_fault(context: Context, result: ProbeResult, what_happened: str) -> Finding | None:
    """A failure for the job, or None where the probe's end says nothing certain of it."""
    if result.exit_status is None:
        return None
    evidence = [Evidence(result.problem or "")]
    if result.last("corrupted"):
        fix = "Use another node, and give this one to its administrators with the output of:\n  nvidia-bug-report.sh"
        return Finding("gpu-hardware", Severity.FAIL, f"{what_happened} Training would be corrupted.", evidence, fix)
    from ..logs import explain_text

    log = result.output + "\n" + (result.last("error") or {}).get("traceback", "")
    root = explain_text(log, "probe", cause_folders=context.options.cause_folders).root_cause if log.strip() else None
    if root and root.cause in _HIT_THE_JOB_TOO:
        evidence = [Evidence(line.text) for line in root.evidence] or evidence
        return Finding(root.cause, Severity.FAIL, f"{what_happened} {root.message}", evidence, root.fix)
    crashed = -result.exit_status in _CRASH_SIGNALS
    if result.stage == "import torch" and (crashed or result.last("error")):
        fix = f"Reinstall torch until this works:\n  {shlex.quote(context.job.python)} -c 'import torch'"
        message = f"{what_happened} The job imports the same torch, and will stop there too."
        return Finding("native-crash" if crashed else "package-mismatch", Severity.FAIL, message, evidence, fix)
    return None

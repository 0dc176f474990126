"""Judge a probe that failed: would the same thing stop the job, or did only our probe break?"""

import shlex
from dataclasses import replace

from ..children.probe import ProbeResult
from ..core.findings import Evidence, Finding, Severity
from ..core.text import listing
from ..host.gpus import vllm_loads_newer_cuda
from ..job.rank_env import TRANSPORT_PREFIXES, probed_process, rank_env
from ..judging.check import Context

# Causes that lie in the machine or the installation. A lost peer, a taken port or a kill may be the probe's own luck.
_HIT_THE_JOB_TOO = frozenset(
    {
        *("hostname-resolution", "network-interface", "nccl-transport", "shm-exhausted", "ipc-denied"),
        *("gpu-not-visible", "gpu-hardware", "driver-mismatch", "gpu-arch-unsupported"),
        *("package-mismatch", "toolchain-missing", "allocator-conflict"),
    }
)
_CRASH_SIGNALS = (4, 6, 7, 8, 11)  # not SIGKILL or SIGTERM, which come from outside


def shared_fault(context: Context, result: ProbeResult, what_happened: str) -> Finding | None:
    """Turn a probe's end into a finding about the job, or None where it says nothing certain of the job."""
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
        finding = Finding(root.cause, Severity.FAIL, f"{what_happened} {root.message}", evidence, root.fix)
        return unless_job_differs(context, finding)
    crashed = -result.exit_status in _CRASH_SIGNALS
    if result.stage == "import torch" and (crashed or result.last("error")):
        fix = f"Reinstall torch until this works:\n  {shlex.quote(context.job.python)} -c 'import torch'"
        message = f"{what_happened} The job imports the same torch, and will stop there too."
        return Finding("native-crash" if crashed else "package-mismatch", Severity.FAIL, message, evidence, fix)
    return None


def unless_job_differs(context: Context, finding: Finding) -> Finding:
    """Lower a probe's failure to a warning where the job has settings, which the probe lacked, that may avoid it."""
    difference = _difference(context, finding.cause)
    if not difference:
        return finding
    return replace(finding, severity=Severity.WARN, message=f"{finding.message} The job may differ: {difference}.")


def _difference(context: Context, cause: str) -> str:
    if cause == "driver-mismatch" and vllm_loads_newer_cuda(context.probe_env()):
        return "vLLM loads CUDA's compatibility libraries for it"
    if cause not in ("nccl-transport", "network-interface"):
        return ""
    process = probed_process(context.job)
    env = rank_env(context.job, process)
    if unknown := [name for name, entry in env.items() if name.startswith(TRANSPORT_PREFIXES) and entry.value is None]:
        return f"what it sets {listing(unknown)} to is not known before it runs"
    return "not all of its variables could be read" if process.env_uncertain else ""

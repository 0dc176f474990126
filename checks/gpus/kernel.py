"""At `full`: the job's own torch runs a kernel on each of the job's free GPUs."""

import shlex
from collections.abc import Sequence

from rldoctor.plugin import Context, Evidence, Finding, Outcome, Severity, count
from rldoctor.plugin.machine import Claim, shared_fault

from ..installation import why_not_installed_yet
from .choice import states_its_need
from .for_probes import gpus_left_out, usable_gpus


def run_kernels(context: Context, claimed: Sequence[Claim]) -> Outcome:
    python = context.python
    if context.job.container or why_not_installed_yet(*context.job.processes) or python.folder("torch") is None:
        return Outcome("no kernel was run: the job's torch is not here (see --python)")
    gpus, left_out = usable_gpus(context), gpus_left_out(context)
    if not gpus:
        return Outcome.skip(f"no kernel was run: {left_out}")
    context.progress("running a kernel on each GPU")
    result = context.probe("cuda", {}, context.deadline.within(180), context.probe_env(gpus))
    if result.problem:
        device = (result.last("stage") or {}).get("device")
        place = "" if device is None or device >= len(gpus) else f" on GPU {gpus[device].label}"
        stopped = f"torch stopped at '{result.stage}'{place}"
        finding = shared_fault(context, result, f"The job's {stopped}.")
        return Outcome(stopped, [finding]) if finding else Outcome.error(f"{stopped}: {result.problem}")
    torch = result.last("torch") or {}
    seen = (result.last("devices") or {}).get("count", 0)
    if seen == len(gpus):
        ran = f"torch {torch['version']} ran a kernel on {count(seen, 'GPU')}"
        return Outcome(ran + (f"; skipped the rest: {left_out}" if left_out else ""))
    build = f"built for CUDA {torch['cuda']}" if torch["cuda"] else "built without CUDA"
    message = (
        f"The job's torch sees {seen} of the {count(len(gpus), 'GPU')} that NVML shows, so the job cannot use them."
    )
    evidence = [Evidence(f"torch {torch['version']} in {python.executable} is {build}")]
    if torch["cuda"]:
        fix = "Look for devices that the container or cgroup lacks:\n  ls -l /dev/nvidia*"
    else:
        pip = f"{shlex.quote(python.executable)} -m pip install --force-reinstall"
        fix = f"Install a CUDA build:\n  {pip} torch=={torch['version'].partition('+')[0]}"
    stated = any(states_its_need(context, claim.process) for claim in claimed)
    finding = Finding("gpu-not-visible", Severity.FAIL if stated else Severity.WARN, message, evidence, fix)
    return Outcome(f"torch sees {seen} of them", [finding])

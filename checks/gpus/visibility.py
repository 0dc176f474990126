"""Does the process see as many GPUs as it needs, and only those that are its to use?"""

from rldoctor.plugin import Context, Evidence, Finding, Severity, count, known, listing
from rldoctor.plugin.machine import VISIBLE_DEVICES, Claim, allocated_gpus, job_id

from .choice import move_to_free_gpus, states_its_need

_MEANT_TO_HIDE_ALL = ("", "-1", "NoDevFiles")


def visibility_findings(context: Context, claim: Claim) -> list[Finding]:
    process, seen = claim.process, len(claim.visible.gpus)
    setting = process.env.get(VISIBLE_DEVICES)
    short = seen < (claim.needed or 0)
    if not short and (not claim.visible.problem or known(setting) in _MEANT_TO_HIDE_ALL):
        return _outside_the_allocation(context, claim)
    why = f": {claim.visible.problem}" if claim.visible.problem else ""
    view = f"{VISIBLE_DEVICES} shows {count(seen, 'GPU')}{why}" if setting else f"this machine has {count(seen, 'GPU')}"
    evidence = [value.evidence() for value in (setting, process.gpus) if value]
    evidence.append(Evidence(f"NVML lists {count(len(context.host.gpus().gpus), 'GPU')}"))
    if short:
        message = (
            f"{_subject(claim)} needs {count(claim.needed or 0, 'GPU')}, but {view}. "
            "The ranks beyond stop with 'invalid device ordinal' or wait for ever."
        )
    else:
        message = f"{view}. The job gets fewer GPUs than the list names."
    severity = (
        Severity.FAIL if short and states_its_need(context, process) and not context.options.mid_job else Severity.WARN
    )
    return [Finding("gpu-not-visible", severity, message, evidence, *move_to_free_gpus(context, claim))]


def _subject(claim: Claim) -> str:
    return "The job" if claim.process.origin.by_hand else claim.process.name


def _outside_the_allocation(context: Context, claim: Claim) -> list[Finding]:
    environ = context.host.environ
    granted = allocated_gpus(context.host.gpus(), environ) if job_id(environ) else ()
    strays = [gpu.label for gpu in claim.gpus if gpu not in granted]
    if not (granted and strays):
        return []
    message = f"{_subject(claim)} would use GPU {listing(strays)}, which the scheduler may give to someone else."
    evidence = [Evidence(f"the scheduler granted GPU {listing(gpu.label for gpu in granted)}")]
    return [Finding("gpu-occupied", Severity.WARN, message, evidence, *move_to_free_gpus(context, claim))]

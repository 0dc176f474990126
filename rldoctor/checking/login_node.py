"""A job that is rehearsed where there is no GPU will run on another machine, so this one's faults need not hit it."""

from dataclasses import replace

from ..core.findings import Evidence, Severity
from ..judging.check import Context, Outcome

_ABOUT_THE_MACHINE = ("ports", "network", "limits", "gpus", "oom", "server", "collectives", "broadcast")
_WHY = Evidence("only a warning: this is a rehearsal with no GPU, so the job is taken to run elsewhere")


def softened(context: Context, check_id: str, outcome: Outcome) -> Outcome:
    """Turn a machine check's failures into warnings, if this is such a machine."""
    fails = any(finding.severity is Severity.FAIL for finding in outcome.findings)
    if not (fails and check_id in _ABOUT_THE_MACHINE and _is_login_node(context)):
        return outcome
    findings = [
        replace(one, severity=Severity.WARN, evidence=(*one.evidence, _WHY)) if one.severity is Severity.FAIL else one
        for one in outcome.findings
    ]
    return replace(outcome, findings=findings)


def _is_login_node(context: Context) -> bool:
    if not context.options.rehearse or context.options.cluster or context.python.built_for_cpu:
        return False
    inventory = context.host.gpus()
    return not (inventory.gpus or inventory.may_hide_gpus)

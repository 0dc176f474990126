"""Whether the installed vLLM accepts the job's tensor- and pipeline-parallel sizes and its executor."""

from collections.abc import Sequence
from dataclasses import replace

from rldoctor.plugin import (
    Check,
    Context,
    Evidence,
    Finding,
    Level,
    Outcome,
    Process,
    Severity,
    Status,
    known,
    title_of,
    to_paste,
)
from rldoctor.plugin.machine import Interpreter

from ..installation import executable_of, python_of, why_out_of_sight
from .asking import Answer, ask_vllm
from .layout import Layout, layout_of, unknown_setting
from .vllm_rules import NEWEST_KNOWN, OLDEST_KNOWN, Vllm, argument_findings, heads_findings, worker_findings


def run(context: Context) -> Outcome:
    # A sweep starts the same engine many times.
    layouts = {
        _deciding(context, process): layout_of(process, context.model(process))
        for process in reversed(context.job.processes)
        if process.engine
    }
    if not layouts:
        return Outcome.skip("no rollout layout is stated; give one with --tp, --pp or --executor")
    outcomes = [(layout.process, _judge(context, layout)) for layout in reversed(layouts.values())]
    findings = [finding for process, outcome in outcomes for finding in _doubted(outcome.findings, process.conditional)]
    # "vLLM 0.9.1 accepts A, B" names its subject once.
    said: dict[str, dict[str, None]] = {}
    for _, outcome in outcomes:
        said.setdefault(outcome.summary, {}).update(dict.fromkeys(outcome.details))
    summary = "; ".join(f"{verdict} {', '.join(subjects)}".rstrip() for verdict, subjects in said.items())
    return Outcome(summary, findings, baseline=Status.worst(outcome.baseline for _, outcome in outcomes))


def _deciding(context: Context, process: Process) -> tuple[object, ...]:
    settings = (known(process.model), known(process.env.get("VLLM_USE_V1")), process.spans_nodes, process.conditional)
    return process.name, str(layout_of(process)), executable_of(context, process), *settings


def _judge(context: Context, layout: Layout) -> Outcome:
    """Judge one layout. The summary goes on in `details`, with the layout that it speaks of."""
    process, python = layout.process, python_of(context, layout.process)
    if refusal := _framework_refusal(layout):
        return Outcome(f"{title_of(process.framework)} has no pipeline parallelism for rollouts", [refusal])
    heads = [] if context.job.recognised else heads_findings(layout)  # else `config` has judged them
    if why_not := _why_not_judged(context, layout, python):
        return Outcome.skip(f"{layout.model_name} can't be split by TP {layout.tp}" if heads else why_not, heads)
    vllm = python and Vllm.installed_for(process, python)
    assert vllm
    unfamiliar = vllm.version.release[:2] > NEWEST_KNOWN
    at_start = _doubted(worker_findings(layout, vllm), unfamiliar)
    findings = [*at_start, *_doubted(argument_findings(layout, vllm), unfamiliar)]
    note = f", by the rules of {'.'.join(map(str, NEWEST_KNOWN))}, the newest that rldoctor knows" if unfamiliar else ""
    can_be_asked = vllm.folder and not process.remote and python is context.python
    if context.reaches(Level.FULL) and can_be_asked and layout.is_worth_asking:
        # The installed vLLM has the last word on its own arguments: it may be patched, or newer than our rules.
        answer = ask_vllm(context, layout)
        if answer.accepted:  # which it also does by falling back to V0
            findings = [one for one in findings if one in at_start or (vllm.has_v0 and one.severity is Severity.WARN)]
        elif answer.accepted is False:
            findings = [_refusal(answer, findings, layout, vllm)]
        note = f"{note} (vLLM itself could not be asked: {answer.text})" if answer.accepted is None else " (asked it)"
    # One executor fault, however many rules it breaks.
    findings = [*sorted(findings, key=lambda finding: finding.severity is not Severity.FAIL)[:1], *heads]
    fails = any(finding.severity is Severity.FAIL for finding in findings)
    verdict = "refuses" if fails else "may not run" if findings else "accepts"
    return Outcome(f"{vllm} {verdict}", findings, details=[f"{layout}{note}"])


def _framework_refusal(layout: Layout) -> Finding | None:
    refusal, pp = layout.process.no_pipeline, layout.engine.pp
    if refusal is None or pp is None or layout.pp == 1:
        return None
    certain = refusal.certain and (pp.origin.by_hand or not refusal.ignored)
    message, fix = refusal.message.format(pp=layout.pp), layout.fix_without_pp(pp_is_a_setting=refusal.is_a_setting)
    severity = Severity.FAIL if certain else Severity.WARN
    return Finding(layout.cause, severity, message, [*layout.evidence(), *refusal.evidence], fix)


def _why_not_judged(context: Context, layout: Layout, python: Interpreter | None) -> str | None:
    if layout.engine.kind != "vllm":
        return "the rollout engine is SGLang, which has no executor to choose"
    if python is None or python.problem:
        return python.problem if python else why_out_of_sight(context, layout.process)
    vllm = Vllm.installed_for(layout.process, python)
    if vllm is None:
        executable = executable_of(context, layout.process)
        return f"vLLM is not installed in {executable}; name the job's interpreter with --python"
    if vllm.version.release < OLDEST_KNOWN:
        age = "is a build that names no release after" if vllm.from_checkout else "is older than"
        return f"{vllm} {age} {'.'.join(map(str, OLDEST_KNOWN))}, the first that rldoctor has rules for"
    unknown = unknown_setting(layout)
    return unknown.evidence().text if unknown else None


def _doubted(findings: Sequence[Finding], in_doubt: bool) -> list[Finding]:
    return [replace(finding, severity=Severity.WARN) if in_doubt else finding for finding in findings]


def _refusal(answer: Answer, predicted: list[Finding], layout: Layout, vllm: Vllm) -> Finding:
    said = Evidence(f"{vllm} says: {answer.text}")
    if predicted:
        return replace(predicted[0], severity=Severity.FAIL, evidence=[said, *predicted[0].evidence])
    message = f"{vllm} refuses {layout}, so the rollout engine will not start."
    if answer.lacks_ray:
        cause, fix = "package-mismatch", layout.fix_executor("mp") + "\nOr install Ray:" + to_paste("pip install ray")
    else:
        cause, fix = layout.cause, layout.fix_without_pp() if layout.pp > 1 else layout.fix_executor("mp")
    return Finding(cause, Severity.FAIL, message, [said, *layout.evidence()], fix)


check = Check("executor", "vLLM's executor and parallel layout", run, level=Level.STATIC)

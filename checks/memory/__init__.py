"""Whether the model fits each GPU, as the job trains and serves it."""

from dataclasses import asdict, replace
from typing import Any

from rldoctor.core.text import size
from rldoctor.job.model import Engine, Process
from rldoctor.job.values import Origin, Value, known
from rldoctor.models import Model, is_edited
from rldoctor.models.budget import within_reason
from rldoctor.plugin import Check, Context, Evidence, Finding, Level, Outcome, Severity, Status

from ..installation import python_of
from .cards import cards_of
from .chart import draw
from .plan import Plan, Problem
from .remedies import smallest_change
from .stated_cache import stated_cache_findings


def run(context: Context) -> Outcome:
    processes = [process for process in context.job.processes if process.model]
    if not processes:
        return Outcome.skip("no model is named; name one with --model")
    # A sweep starts the same program many times.
    outcomes = list({_gist(outcome): outcome for outcome in (_judge(context, one) for one in processes)}.values())
    worst = Status.worst(outcome.status for outcome in outcomes)
    return Outcome(
        _summary([outcome for outcome in outcomes if outcome.status in (worst, Status.SKIP)]),
        [finding for outcome in outcomes for finding in outcome.findings],
        {"budgets": [budget for outcome in outcomes for budget in outcome.data.get("budgets", ())]},
        [line for outcome in outcomes for line in outcome.details],
        Status.worst(outcome.baseline for outcome in outcomes),
    )


def _gist(outcome: Outcome) -> tuple[str, ...]:
    return outcome.summary, *outcome.details, *(finding.message for finding in outcome.findings)


def _summary(outcomes: list[Outcome]) -> str:
    """What was found of each process, then each piece of advice once."""
    parts = [outcome.summary.partition("; ") for outcome in outcomes]
    return "; ".join(dict.fromkeys([*(found for found, _, _ in parts), *(advice for _, _, advice in parts if advice)]))


def _judge(context: Context, process: Process) -> Outcome:
    assert process.model
    name, model = process.model.value, context.model_named(process, process.model.value or "")
    if name is None:
        return Outcome.skip(process.model.evidence().text)
    if model is not None and is_edited(model, process):
        return Outcome.skip(f"the script changes the config.json of {name}; check the job's command after that step")
    if model is None:
        return Outcome.skip(f"no readable config.json of {name} is on this machine; give its folder with --model")
    if model.parameters is None:
        return Outcome.skip(f"{name} can't be sized from its config.json, and no plain safetensors lie beside it")
    cards = cards_of(context, process)
    python = python_of(context, process)
    vllm = python.version("vllm") if python else None
    plan = Plan(_spread(within_reason(process), cards.count if cards else None), model, cards, vllm)
    if not plan.phases:
        return Outcome.skip(f"how many GPUs share {name} is not known before the job runs; give --gpus")
    data = {"budgets": [_figures(plan, model)]}
    least = max(phase.least for phase in plan.phases)
    findings = [_finding(plan, problem) for problem in plan.problems] + stated_cache_findings(plan)
    if cards is None:
        why = (
            f"{process.name} needs at least {size(least)} on each GPU; give --gpu-memory to compare that with the cards"
        )
        return Outcome(why, findings, data, baseline=Status.SKIP)
    fails = any(finding.severity is Severity.FAIL for finding in findings)
    verdict = "fits" if not findings else "does not fit" if fails else "is tight"
    if plan.problems and plan.problems[0].cause == "kv-cache-too-small":
        verdict += f" in {plan.engine_name}'s share of {size(plan.share.size)}"
    amount = " to ".join(dict.fromkeys(map(size, (least, max(phase.likely for phase in plan.phases)))))
    return Outcome(
        f"{process.name} {verdict}: {amount} on each GPU, of {size(cards.free)} free", findings, data, draw(plan)
    )


def _spread(process: Process, gpus_seen: int | None) -> Process:
    """Of a job that we couldn't read we know only that the weights must fit on all its GPUs together."""
    engine = process.engine or Engine()
    if process.framework or engine.tp or engine.pp:
        return process
    gpus = process.gpus or Value(gpus_seen or 1, Origin("the number of GPUs", default=True))
    if process.spans_nodes:
        gpus = replace(gpus, value=(gpus.value or 0) * (known(process.nodes) or 0) or None)
    return replace(process, engine=replace(engine, tp=gpus))


def _finding(plan: Plan, problem: Problem) -> Finding:
    model, engine = plan.model, plan.process.engine
    settings = [value.evidence() for value in problem.settings if value]
    shape = Evidence(f"{(model.parameters or 0) / 1e9:.2f} billion parameters", str(model.config_path))
    unmodelled = engine.unmodelled if engine and problem.severity is Severity.WARN else ()
    caveats = [Evidence(f"{one.setting} is not counted in this budget", one.file, one.line) for one in unmodelled]
    evidence = [*problem.figures, *settings, shape, *caveats]
    return Finding(problem.cause, problem.severity, problem.message, evidence, smallest_change(plan, problem))


def _figures(plan: Plan, model: Model) -> dict[str, Any]:
    """Sizes are bytes on each GPU."""
    return {
        "process": plan.process.name,
        "model": model.name,
        "parameters": model.parameters,
        "gpu_total": plan.cards.total if plan.cards else None,
        "gpu_free": plan.cards.free if plan.cards else None,
        "phases": [{**asdict(phase), "least": phase.least, "likely": phase.likely} for phase in plan.phases],
    }


check = Check("memory", "The model against GPU memory", run, level=Level.STATIC)

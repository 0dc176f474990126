"""Whether the model fits each GPU, as the job trains and serves it."""

from dataclasses import asdict, replace
from typing import Any

from rldoctor.plugin import (
    Check,
    Context,
    Engine,
    Evidence,
    Finding,
    Level,
    Origin,
    Outcome,
    Process,
    Severity,
    Status,
    Training,
    Value,
    Work,
    known,
    shown,
    size,
)
from rldoctor.plugin.rules import Model, is_edited

from ..installation import python_of
from .cards import cards_of
from .chart import draw
from .micro_batches import setting_of
from .phases import Phase, within_reason
from .plan import Plan, Problem
from .remedies import smallest_change
from .stated_cache import stated_cache_findings


def run(context: Context) -> Outcome:
    processes = [process for process in context.job.processes if process.model or process.unread]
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
    if process.model is None:
        return Outcome.skip(_unread(process))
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
    sized = _spread(within_reason(process), cards.count if cards else None)
    plan = Plan(sized, model, cards, vllm, _critic(context, process))
    return _outcome(plan) if plan.phases else Outcome.skip(_left_out(plan))


def _outcome(plan: Plan) -> Outcome:
    name, cards, left_out = plan.process.name, plan.cards, _left_out(plan)
    data = {"budgets": [_figures(plan)]}
    # Of a job that was not read whole, the likely figure would rest on defaults that it may not have.
    is_unread = _unread(plan.process)
    problems = [problem for problem in plan.reported if problem.severity is Severity.FAIL or not is_unread]
    findings = [_finding(plan, problem) for problem in problems] + stated_cache_findings(plan)
    least = max(phase.least for phase in plan.phases)
    if left_out and not findings:
        return Outcome(left_out, data=data, baseline=Status.SKIP)
    if cards is None:
        why = f"{name} needs at least {size(least)} on each GPU; give --gpu-memory to compare that with the cards"
        return Outcome(why, findings, data, baseline=Status.SKIP)
    fails = any(finding.severity is Severity.FAIL for finding in findings)
    verdict = "fits" if not findings else "does not fit" if fails else "may not fit"
    if problems and problems[0].cause == "kv-cache-too-small":
        verdict += f" in {plan.engine_name}'s share of {size(plan.share.size)}"
    amount = " to ".join(dict.fromkeys(map(size, (least, plan.fullest.likely))))
    summary = f"{name} {verdict}: {amount} on each GPU, of {size(cards.free)} free"
    if plan.process.training and not plan.process.training.passes:
        summary += "; its micro batches are not known, so activations are put at a tenth of the card"
    return Outcome(summary, findings, data, draw(plan))


def _unread(process: Process) -> str:
    why = process.unread or (process.training.incomplete if process.training else "")
    return why and f"{process.name} can't be sized: {why}"


def _left_out(plan: Plan) -> str:
    """Why the budget lacks a part of the job. Empty where it is whole."""
    process, training, engine = plan.process, plan.process.training, plan.process.engine
    if why := _unread(process):
        return why
    needed: list[Value[object] | None] = [engine.tp, engine.pp] if engine else []
    if training:
        needed += [
            *map(setting_of, training.passes),
            training.sharding,
            training.prompt_tokens,
            training.response_tokens,
        ]
    if unknown := next((value for value in needed if value and value.value is None), None):
        return f"{process.name} can't be sized: {unknown.evidence().text}"
    if not plan.phases or (training and all(phase.is_the_engines for phase in plan.phases)):
        return f"how many GPUs share {plan.model.name} is not known before the job runs; give --gpus"
    return ""


def _critic(context: Context, process: Process) -> Model | None:
    training = process.training or Training()
    has_critic = known(training.critic) or any(one.work is Work.CRITIC_UPDATE for one in training.passes)
    name = known(training.critic_model)
    model = context.model_named(process, name) if has_critic and name else None
    return model if model and model.parameters else None


def _spread(process: Process, gpus_seen: int | None) -> Process:
    """Spread an unread job's engine over all its GPUs: we know only that the weights must fit on them together."""
    engine = process.engine or Engine()
    if process.framework or engine.tp or engine.pp:
        return process
    gpus = process.gpus or Value(gpus_seen or 1, Origin("the number of GPUs", default=True))
    if process.spans_nodes:
        gpus = replace(gpus, value=(gpus.value or 0) * (known(process.nodes) or 0) or None)
    return replace(process, engine=replace(engine, tp=gpus))


def _finding(plan: Plan, problem: Problem) -> Finding:
    model, engine, training = plan.model, plan.process.engine, plan.process.training
    settings = [value.evidence() for value in problem.settings if value]
    shape = Evidence(f"{(model.parameters or 0) / 1e9:.2f} billion parameters", shown(str(model.config_path)))
    unmodelled = [
        one for part in (engine, training) if part and problem.severity is Severity.WARN for one in part.unmodelled
    ]
    caveats = [
        Evidence(f"{one.setting} is not counted in this budget", one.file, one.line)
        for one in dict.fromkeys(unmodelled)
    ]
    evidence = [*problem.figures, *settings, shape, *caveats]
    return Finding(problem.cause, problem.severity, problem.message, evidence, smallest_change(plan, problem))


def _figures(plan: Plan) -> dict[str, Any]:
    """The plan as the check's JSON gives it, with sizes in bytes on each GPU."""
    return {
        "process": plan.process.name,
        "model": plan.model.name,
        "parameters": plan.model.parameters,
        "gpu_total": plan.cards.total if plan.cards else None,
        "gpu_free": plan.cards.free if plan.cards else None,
        "phases": [_phase_figures(phase) for phase in plan.phases],
    }


def _phase_figures(phase: Phase) -> dict[str, Any]:
    return {"name": phase.name, "parts": list(map(asdict, phase.parts)), "least": phase.least, "likely": phase.likely}


check = Check("memory", "The model against GPU memory", run, level=Level.STATIC)

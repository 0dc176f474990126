"""Run the job's own entry point for one tiny step, in the job's Python. docs/rehearsal.md says what that proves."""

from dataclasses import replace

from rldoctor.plugin import Check, Context, Level, Outcome, Probe

from ..broadcast.devices import env_on
from ..gpus.for_probes import usable_gpus
from .casting import Cast, NotRehearsable, cast
from .performance import Performance
from .verdict import verdict


def run(context: Context) -> Outcome:
    if not context.options.rehearse:
        return Outcome.skip("add --rehearse to run the job's own code for one tiny step")
    try:
        job = cast(context)
    except NotRehearsable as why:
        return Outcome.skip(str(why))
    performance = _perform_as_far_as_possible(context, job)
    if performance.ending.get("may_need_more"):
        fuller = _perform_as_far_as_possible(context, replace(job, plan={**job.plan, "fuller": True}))
        performance = performance.held_against(fuller)
    return verdict(context, job, performance)


def _perform_as_far_as_possible(context: Context, job: Cast) -> Performance:
    performance = _perform(context, job)
    if performance.needs_gpu and usable_gpus(context):
        with_engine = _perform(context, job, on_gpu=True)
        is_better = with_engine.is_finished or with_engine.failed_to_load_weights
        return with_engine if is_better else performance.without_engine(with_engine)
    if performance.was_stopped_by_engine and not context.deadline.expired:
        return _perform(context, job, engine=False).without_engine(performance)
    return performance


def _perform(context: Context, job: Cast, *, engine: bool = True, on_gpu: bool = False) -> Performance:
    gpus = usable_gpus(context)[:1] if on_gpu else []
    scratch = context.workspace.folder(f"{'f' if job.plan.get('fuller') else 'r'}{int(engine)}{len(gpus)}")
    plan = {**job.plan, "scratch": str(scratch), "engine": engine, "gpus": len(gpus)}
    env = {**job.variables, **env_on(context, gpus, job.process)}
    probe = Probe(context.workspace, job.python, "rehearse", plan, env, grace_s=1)
    while event := probe.next_event(context.deadline):
        if event["event"] == "stage":
            context.progress(event["name"])
    return Performance(probe.finish(context.deadline), scratch)


# It waits for the checks that use the GPUs, since vLLM stops if their free memory changes as it starts.
check = Check(
    "rehearsal", "The job's own code runs one step", run, Level.FULL, after=("gpus", "collectives", "broadcast")
)

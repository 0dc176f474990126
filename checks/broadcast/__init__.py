"""Do weights really get from a trainer to a rollout engine?"""

from dataclasses import replace

from rldoctor.plugin import Check, Context, Level, Outcome, Status

from ..installation import why_not_installed_yet
from .live import sync_with_users_server
from .throwaway import sync_with_throwaway
from .transport import rehearse_transport


def run(context: Context) -> Outcome:
    if context.python.problem:
        return Outcome.error(context.python.problem)
    if context.options.broadcast:
        return sync_with_users_server(context)
    if context.job.container:
        return Outcome.skip(f"the job's vLLM is in the image {context.job.container}; run rldoctor in there")
    if why := why_not_installed_yet(*context.job.processes):
        return Outcome.skip(why)
    if not context.job.local_processes:
        return Outcome.skip("the job runs on other machines; run rldoctor there")
    # In turn, because vLLM stops if a GPU's free memory changes while it measures it.
    rehearsal = rehearse_transport(context)
    if rehearsal and rehearsal.status is Status.FAIL:
        return rehearsal
    outcome = sync_with_throwaway(context)
    return _together(outcome, rehearsal) if rehearsal else outcome


def _together(first: Outcome, second: Outcome) -> Outcome:
    return replace(
        first,
        summary=f"{first.summary}; {second.summary}",
        findings=[*first.findings, *second.findings],
        data={**first.data, **second.data},
        baseline=Status.worst([first.baseline, second.baseline]),
    )


check = Check(
    "broadcast",
    "Weights reach a live rollout server, and take effect",
    run,
    Level.FULL,
    needs=("collectives", "server"),
    after=("gpus",),  # its test kernel would upset vLLM's measure of free memory
)

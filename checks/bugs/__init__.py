"""Whether the job's settings meet a known bug of the installed releases."""

from rldoctor.plugin import (
    Check,
    Context,
    Evidence,
    Finding,
    Level,
    Outcome,
    Process,
    Role,
    Severity,
    count,
    frameworks,
    listing,
)
from rldoctor.plugin.bugs import Effect, bug_entries, reviewed_release

from ..installation import python_of, why_out_of_sight
from .matching import Match, Stack
from .remedies import fix_for

_MOST_SETTINGS = 4


def run(context: Context) -> Outcome:
    stacks = stacks_of(context)
    if not stacks:
        return Outcome.skip(_why_unjudged(context))
    matches = {match.bug.id: match for stack in stacks for match in stack.matches()}
    met = [match for match in matches.values() if match.met and match.bug.id not in context.options.ignore]
    met.sort(key=lambda match: (not match.likely, list(Effect).index(match.bug.effect)))
    undecided = sorted(match.bug.id for match in matches.values() if match.met is None)
    releases = dict.fromkeys(f"{name} {version}" for stack in stacks for name, version in stack.releases().items())
    summary = f"the job meets {count(len(met), 'known bug') if met else 'no known bug'} of {listing(releases)}"
    notes = [f"{len(undecided)} more could not be judged before it runs"] if undecided else []
    notes += dict.fromkeys(note for stack in stacks for note in _age_notes(stack))
    data = {"bugs": [match.bug.id for match in met], "undecided": undecided}
    return Outcome("; ".join([summary, *notes]), [_finding(match) for match in met], data)


def stacks_of(context: Context) -> list[Stack]:
    """One for each process that uses a framework whose release can be seen from here."""
    entries = bug_entries(context.options.cause_folders)
    pythons = [(process, python_of(context, process)) for process in _programs(context)]
    stacks = [Stack(context, process, python, entries) for process, python in pythons if python]
    return [stack for stack in stacks if stack.releases()]


def _programs(context: Context) -> list[Process]:
    return [process for process in context.job.local_processes if process.framework or process.role is Role.RAY]


def _why_unjudged(context: Context) -> str:
    if not (processes := _programs(context)):
        if any(process.framework for process in context.job.processes):
            return "the job runs on other machines, with their packages; run rldoctor on one of them"
        if context.options.script or context.options.command:
            return "found no trainer or rollout server that rldoctor knows in the job"
        return "most bugs need a setting to show, and no job was given; name it with --script or -- COMMAND"
    hidden = (why_out_of_sight(context, process) for process in processes)
    absent = f"{context.job.python} has none of the job's frameworks; name the job's interpreter with --python"
    return next(filter(None, hidden), absent)


def _age_notes(stack: Stack) -> list[str]:
    return [
        f"the list for {frameworks()[name].title} ends at {reviewed_release(name)}, so it may lack newer bugs"
        for name in stack.frameworks
        if stack.is_unreviewed(name)
    ]


def _finding(match: Match) -> Finding:
    bug, stack = match.bug, match.stack
    releases = listing((f"{one.package} {stack.version(one.package)}" for one in bug.affects), "with")
    evidence = [*match.settings[:_MOST_SETTINGS], *match.source]
    evidence += [Evidence(f"{bug.id} is in {listing(bug.affects, 'with')}")]
    evidence += [Evidence(match.doubt)] if bug.certain and match.doubt else []
    message = f"Known bug in {releases}{'' if match.likely else ', which seldom strikes a job like this'}: "
    return Finding(bug.cause, _severity(match), message + bug.explanation, evidence, fix_for(match))


def _severity(match: Match) -> Severity:
    if match.bug.certain and not match.doubt:
        return Severity.FAIL
    return Severity.WARN if match.likely else Severity.INFO


check = Check("bugs", "Known bugs of the installed releases", run, level=Level.STATIC)

"""Whether the job's settings agree with each other, with the model and with the installed releases."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from rldoctor.plugin import (
    Check,
    Context,
    Finding,
    Level,
    Outcome,
    Process,
    Role,
    Severity,
    Value,
    broken_frameworks,
    count,
    frameworks,
    listing,
)
from rldoctor.plugin.readers import assignment
from rldoctor.plugin.rules import Inapplicable, NotPositive, Rule, Subject, Undecided, one_of

from . import devices, engines, job_file, keys, links, paths, ray, ray_variables, trackers, weights

LATER_RULES = tuple(
    rule
    for module in (engines, devices, job_file, ray, ray_variables, links, paths, trackers, weights)
    for rule in module.RULES
)
# Each rule that met an unknown value.
Waiting = list[tuple[Undecided, Rule]]
_NOT_RECOGNISED = "found no trainer or rollout server of a framework that rldoctor knows"


def run(context: Context) -> Outcome:
    job, options = context.job, context.options
    if job.unread_because:
        return Outcome.error(f"reading the job broke, which says nothing of the job: {job.unread_because}")
    findings = list(job.findings)
    undecided: Waiting = []
    for process in job.processes:
        rules = [rule for rule in _rules_for(process) if job.recognised or rule.any_job]
        faults, waiting = _judge(context, process, rules)
        findings += faults
        undecided += waiting
    findings = _distinct(findings)
    unread = [f"{process.name}: {process.unread}" for process in job.processes if process.unread]
    if unread:
        return Outcome.skip(f"could not read the settings of the {unread[0]}", findings)
    if job.recognised:
        return Outcome(_summary(job.processes, findings, len(undecided)), findings + _not_judged(undecided))
    given = options.script or options.command
    broken = "".join(f"; the plug-in {name} did not load ({why})" for name, why in broken_frameworks().items())
    return Outcome.skip(
        _NOT_RECOGNISED + broken if given else "no job was given; name it with --script or -- COMMAND", findings
    )


def _rules_for(process: Process) -> list[Rule]:
    """The framework's own rules and those for any process, in the order of their findings."""
    framework = frameworks().get(process.framework or "")
    is_read = not (process.settings and process.settings.unread)
    own = getattr(framework.part("rules"), "RULES", ()) if framework and is_read else ()
    in_sight = process.settings and process.settings.release.folder and not process.settings.unseen
    own = [replace(rule, own=True) for rule in own if in_sight or not rule.last_resort]
    return sorted([*keys.RULES, *own, *LATER_RULES], key=lambda rule: rule.last_resort)


def _judge(context: Context, process: Process, rules: Iterable[Rule]) -> tuple[list[Finding], Waiting]:
    findings: list[Finding] = []
    waiting: Waiting = []
    for rule in rules:
        subject = Subject(context, process, rule)
        if rule.last_resort and any(finding.severity is Severity.FAIL for finding in findings):
            break
        said = {line for finding in findings for line in finding.evidence} if rule.last_resort else set()
        try:
            # What it yields before it is stopped stands.
            findings.extend(found for found in rule.judge(subject) if said.isdisjoint(found.evidence))
        except Inapplicable:
            pass
        except Undecided as unknown:
            waiting.append((unknown, rule))
        except NotPositive as wrong:
            is_forks = rule.own and process.settings and process.settings.own_rules  # there 0 may mean "none"
            findings += (
                []
                if is_forks
                else [_not_positive(Subject(context, process, replace(rule, rests_on=None)), wrong.value)]
            )
    return findings, waiting


def _not_positive(subject: Subject, value: Value[int]) -> Finding:
    message = f"{value.origin.setting} is {value.value}, but it must be at least 1."
    return subject.fault(message, one_of(assignment(value.origin, 1)), about=value)


def _not_judged(waiting: Waiting) -> list[Finding]:
    """One note for each reason, however many rules and processes it holds up."""
    by_reason: dict[str, Waiting] = defaultdict(list)
    for unknown, rule in waiting:
        by_reason[unknown.value.why_unknown].append((unknown, rule))
    notes = []
    for held_up in by_reason.values():
        unknown, first = held_up[0]
        topics = listing(dict.fromkeys(rule.topic for _, rule in held_up))
        message = f"Could not judge {topics}, as {unknown.why}."
        notes.append(Finding(first.cause, Severity.INFO, message, [unknown.value.evidence()], unknown.fix))
    return notes


def _distinct(findings: Iterable[Finding]) -> list[Finding]:
    """A loop starts the same command many times."""
    seen: dict[object, Finding] = {}
    for finding in findings:
        seen.setdefault((finding.message, *finding.evidence[:1]), finding)
    return list(seen.values())


def _summary(processes: Sequence[Process], findings: Sequence[Finding], undecided: int) -> str:
    programs = [process for process in processes if process.framework and process.role is not Role.RAY]
    releases = (str(process.settings.release) if process.settings else process.name for process in programs)
    judged = f"the settings for {listing(dict.fromkeys(releases)) or 'Ray'}"
    faults = sum(finding.severity is Severity.FAIL for finding in findings)
    risks = sum(finding.severity is Severity.WARN for finding in findings)
    found = listing(count(number, noun) for number, noun in ((faults, "fault"), (risks, "risk")) if number)
    rest = f"; {count(undecided, 'rule')} could not be judged" if undecided else ""
    return f"{found or 'no fault'} in {judged}{rest}"


check = Check("config", "The job's settings", run, level=Level.STATIC)

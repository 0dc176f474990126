"""Is the job's rollout server up, and the one that its trainer needs? Sends nothing but GET requests."""

from typing import Any

from rldoctor.plugin import Check, Context, Finding, Outcome, Status
from rldoctor.plugin.servers import Server, Trouble

from .contents import judge_contents
from .group_port import judge_before_training
from .protocols import judge_protocol
from .reaching import Contact, contact, judge_contact, state
from .target import Target, targets

_NOBODY_THERE = (Trouble.REFUSED, Trouble.UNRESOLVED, Trouble.LOOKUP_HANGS, Trouble.NO_ROUTE, Trouble.TIMED_OUT)


def run(context: Context) -> Outcome:
    called, summaries = targets(context)
    findings: list[Finding] = []
    servers: list[dict[str, Any]] = []
    for target in called:
        found = contact(target)
        if why := _nothing_to_judge(target, found):
            summaries.append(why)
            continue
        findings += judge(target, found)
        findings += judge_before_training(target, found.best.server) if found.best.server else []
        summaries.append(f"{target.url} {state(found.best)}")
        servers.append({"url": target.url, **_facts(found.best.server)})
    summary = "; ".join(summaries) or "the job calls no rollout server; name one with --server"
    return Outcome(summary, findings, {"servers": servers}, baseline=Status.PASS if servers else Status.SKIP)


def judge(target: Target, found: Contact) -> list[Finding]:
    findings = judge_contact(target, found)
    if server := found.best.server:
        findings += [*judge_protocol(target, server, found.best.client), *judge_contents(target, server)]
    return [target.softened(finding) for finding in findings]


def _nothing_to_judge(target: Target, found: Contact) -> str | None:
    if target.endpoint.started_by_job and not found.best.server:
        return f"the job starts {target.url} itself; once it is up, test it with --server"
    if target.endpoint.guess and found.best.failure and found.best.failure.trouble in _NOBODY_THERE:
        return f"nothing at the default {target.url}; name a server with --server"
    return None


def _facts(server: Server | None) -> dict[str, Any]:
    if server is None:
        return {"kind": None}
    return {
        "kind": server.kind.package,
        "version": server.version and str(server.version),
        "world_size": server.world_size,
        "model": server.model,
        "dtype": server.dtype,
    }


check = Check("server", "The rollout server is up, and is the one that the trainer needs", run)

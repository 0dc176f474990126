"""What the hostname and the master's name resolve to."""

import shlex
from collections.abc import Iterator

from rldoctor.plugin import Evidence, Finding, Origin, PortUse, Process, Severity, known
from rldoctor.plugin.machine import Lookup, ip_literal, means_this_machine, owner
from rldoctor.plugin.readers import assignment

from .situation import Situation

CAUSE = "hostname-resolution"


def describe(case: Situation) -> list[str]:
    master = [f"master {case.master}"] if case.master and case.master.name != case.hostname.name else []
    return [f"hostname {case.hostname}", *master]


def judge(case: Situation) -> Iterator[Finding]:
    if not case.hostname.ips:
        yield _unresolved_hostname(case)
    if not (case.master and case.master_setting) or (case.traffic_follows and case.spans_nodes):
        return
    origin = case.master_setting.origin
    if not case.master.ips:
        yield _unresolved_master(case, case.master, origin)
    elif case.spans_nodes and not case.master_ips and means_this_machine(case.master.name):
        if case.nodes:
            yield _loopback_master(case, case.master, origin)
    elif not case.spans_nodes and case.master_ips and not any(owner(ip, case.addresses) for ip in case.master.ips):
        yield from _foreign_master(case, case.master, origin)


def _unresolved_hostname(case: Situation) -> Finding:
    name, address = case.hostname.name, case.best_address
    line = f"{address.ip if address else '127.0.0.1'} {name}"
    return Finding(
        CAUSE,
        Severity.WARN,
        f"This machine's own name, {name}, {case.hostname.problem}. gloo then falls back to loopback, and a launcher"
        " that hands out the name, as torchrun's c10d rendezvous does, waits in vain.",
        [Evidence(f"looking up {name}: {case.hostname.error}")],
        f"Add the name to /etc/hosts:\n  echo {shlex.quote(line)} | sudo tee -a /etc/hosts",
    )


def _unresolved_master(case: Situation, master: Lookup, origin: Origin) -> Finding:
    # torch keeps trying, and a Pod's name appears only once that Pod runs.
    may_appear = master.passing or "KUBERNETES_SERVICE_HOST" in case.process.env
    stated = case.process.master_addr is not None and (case.process.spans_nodes or _dials_on_one_node(case.process))
    return Finding(
        CAUSE,
        case.certain if stated and not may_appear else Severity.WARN,
        f"The master's name, {master.name}, {master.problem} here, so this node cannot join the rendezvous.",
        [*_evidence(case), Evidence(f"looking up {master.name}: {master.error}")],
        _use_first_node(case, origin),
    )


def _dials_on_one_node(process: Process) -> bool:
    """Whether it calls the master's address on one node too, as only torchrun with a fixed port does."""
    fixed = any(port.use is PortUse.MASTER and not port.guess for port in process.ports)
    return fixed and process.launched_by("torchrun")


def _loopback_master(case: Situation, master: Lookup, origin: Origin) -> Finding:
    return Finding(
        CAUSE,
        Severity.WARN,
        f"The job spans {case.nodes} nodes but its master is {master.name}, so each node would wait for the others"
        " by itself.",
        _evidence(case),
        _use_first_node(case, origin),
    )


def _foreign_master(case: Situation, master: Lookup, origin: Origin) -> Iterator[Finding]:
    """Warn of a master elsewhere, but only where a launcher says that the job has one node."""
    if known(case.process.nodes) == 1 and case.process.master_addr:
        yield Finding(
            "rendezvous-timeout",
            Severity.WARN,
            f"The job runs on this node alone, but its master, {master.name}, is another machine, where nobody"
            " will answer.",
            _evidence(case),
            f"Point it at this machine:\n  {_setting(origin, '127.0.0.1')}",
        )


def _evidence(case: Situation) -> list[Evidence]:
    stated = [value.evidence() for value in (case.master_setting, case.process.nodes) if value]
    resolved = case.master and case.master.ips and not ip_literal(case.master.name)
    return [*stated, Evidence(str(case.master))] if resolved else stated


def _use_first_node(case: Situation, origin: Origin) -> str:
    if not case.spans_nodes:
        return f"On one node, use loopback:\n  {_setting(origin, '127.0.0.1')}"
    address = case.best_address
    if address is None:
        return f"Set {origin.setting} on every node to an address of the first node."
    return f"Give every node the first node's address. If this is the first node:\n  {_setting(origin, address.ip)}"


def _setting(origin: Origin, ip: str) -> str:
    if origin.setting.isupper():
        return f"export {origin.setting}={ip}"
    return assignment(origin, f"{ip}:29400" if "endpoint" in origin.setting else ip)

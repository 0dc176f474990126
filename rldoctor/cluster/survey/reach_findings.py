"""Pin calls that failed on the node or the link that is at fault."""

import shlex
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace

from ...core.findings import Evidence, Finding, Severity
from ...host.addresses import means_this_machine
from ...host.interfaces import Address, owner
from ...host.nccl import COMM_ID
from ...host.picks import GLOO, NCCL, VLLM, Pick, setting_for
from ...job.model import Job
from ...job.spread import engine_spans_nodes, may_do_without_gloo
from ..node.facts import Facts, main_process
from ..node.traffic import UNRESOLVED, Answer
from ..results.ledger import Ledger
from ..results.merge import label

Edge = tuple[str, str]  # the caller, and the peer that it called
Answers = dict[Edge, dict[str, str | None]]  # for each address that was called, the problem or None
_CHECK = "network"
_OPEN_PORTS = "NCCL and gloo listen on ephemeral ports, so let all TCP pass between the job's nodes."


@dataclass(frozen=True)
class Master:
    node: str
    addr: str  # empty where the job names none
    port: int
    is_guess: bool = False
    addr_is_stated: bool = True
    launcher_holds_it: bool = False


@dataclass(frozen=True)
class Blame:
    """The nodes and links to blame, each node with the edges that it accounts for."""

    deaf: dict[str, list[Edge]]  # nobody reaches it
    mute: dict[str, list[Edge]]  # it reaches none of the nodes that others reach
    links: list[Edge]


def blame(sound: Mapping[Edge, bool]) -> Blame:
    def always_failing(edges: list[Edge], end: int) -> dict[str, list[Edge]]:
        by_node: dict[str, list[Edge]] = {}
        for edge in edges:
            by_node.setdefault(edge[end], []).append(edge)
        return {node: own for node, own in by_node.items() if not any(sound[edge] for edge in own)}

    deaf = always_failing(list(sound), 1)
    mute = always_failing([edge for edge in sound if edge[1] not in deaf], 0)
    links = [edge for edge, fine in sound.items() if not (fine or edge[1] in deaf or edge[0] in mute)]
    return Blame(deaf, mute, links)


def proven_addresses(heard: Answers) -> dict[str, str]:
    """The address at which most of each node's callers reached it; loopback only if no other did."""
    reached: dict[str, Counter[str]] = {}
    for (_, peer), problems in heard.items():
        reached.setdefault(peer, Counter()).update(ip for ip, problem in problems.items() if problem is None)
    return {
        peer: max(ips, key=lambda ip: (ips[ip], not means_this_machine(ip))) for peer, ips in reached.items() if ips
    }


def judge_peers(
    ledger: Ledger, job: Job, facts: Mapping[str, Facts], heard: Answers, proven: Mapping[str, str]
) -> None:
    connected = {edge: None in problems.values() for edge, problems in heard.items()}
    _cut_off(ledger, blame(connected), heard, severity_across_nodes(job, NCCL))
    for library in (NCCL, GLOO, VLLM):
        picks = {name: pick for name, one in facts.items() for pick in one.picks if pick.library == library}
        ips = {name: pick.address.ip for name, pick in picks.items() if pick.address}
        tried = {edge: heard[edge] for edge, fine in connected.items() if fine and ips.get(edge[1]) in heard[edge]}
        found = blame({edge: problems[ips[edge[1]]] is None for edge, problems in tried.items()})
        severity = severity_across_nodes(job, library)
        for node, edges in found.deaf.items():
            better = owner(proven[node], facts[node].addresses)
            finding = _wrong_pick(picks[node], better, _evidence(edges, heard), severity)
            ledger.charge([node], _CHECK, f"its peers cannot reach the address that {library} picks", finding)
        for node, edges in (*found.mute.items(), *((edge[0], [edge]) for edge in found.links)):
            finding = _off_the_network(picks[edges[0][1]], _evidence(edges, heard), severity)
            ledger.charge([node], _CHECK, f"it is not on the network that its peers' {library} picks", finding)


def severity_across_nodes(job: Job, library: str) -> Severity:
    """What a fault between nodes comes to. Only a library that is sure to talk across them dooms the job."""
    if library == VLLM:
        if any(map(engine_spans_nodes, job.processes)):
            return Severity.FAIL
        return Severity.WARN if any(process.sync for process in job.processes) else Severity.INFO
    process = main_process(job)
    on_one_node = job.recognised and not process.spans_nodes
    unknown_program = not job.recognised and process.program is not None
    unused = on_one_node or (library == GLOO and (unknown_program or may_do_without_gloo(process)))
    return Severity.WARN if unused else Severity.FAIL


def _evidence(edges: list[Edge], heard: Answers) -> list[Evidence]:
    calls = ((edge, ip, problem) for edge in edges[:3] for ip, problem in heard[edge].items())
    ordered = sorted(calls, key=lambda call: call[2] is None)
    return [
        Evidence(f"{caller} -> {peer} at {ip}: {problem or 'answered'}") for (caller, peer), ip, problem in ordered[:6]
    ]


def _cut_off(ledger: Ledger, found: Blame, heard: Answers, severity: Severity) -> None:
    def charge(hosts: list[str], edges: list[Edge], what: str) -> None:
        message = f"{what} on an ephemeral port, at any address. The job's groups will hang as they form."
        fix = f"{_OPEN_PORTS} To see the firewall's rules:\n  sudo nft list ruleset"
        finding = Finding("rendezvous-timeout", severity, message, _evidence(edges, heard), fix)
        ledger.charge(hosts, _CHECK, "ephemeral ports are filtered or out of reach", finding)

    for node, edges in found.deaf.items():
        charge([node], edges, "No peer can connect to it")
    for node, edges in found.mute.items():
        charge([node], edges, "It can connect to no peer")
    for ends in dict.fromkeys(map(frozenset, found.links)):
        edges = [edge for edge in (tuple(sorted(ends)), tuple(sorted(ends, reverse=True))) if edge in found.links]
        charge(
            sorted(ends), [(caller, peer) for caller, peer in edges], f"{edges[0][0]} cannot connect to {edges[0][1]}"
        )


def _use(pick: Pick, address: Address) -> str:
    name, value = setting_for(pick, address)
    if pick.variable == COMM_ID:
        return f"  unset {COMM_ID}; export {name}={shlex.quote(value)}"
    if pick.library == VLLM:  # each node's own, so one line has to serve them all
        family = "-6" if ":" in address.ip else "-4"
        lookup = f"ip {family} -o address show {shlex.quote(address.interface)} scope global"
        return f'  export {name}=$({lookup} | awk \'{{sub("/.*", "", $4); print $4; exit}}\')'
    return f"  export {name}={shlex.quote(value)}"


def _wrong_pick(pick: Pick, better: Address | None, evidence: list[Evidence], severity: Severity) -> Finding:
    assert pick.address
    by_hostname = pick.library == GLOO and pick.setting is None
    why = f"{pick.variable}={pick.setting}" if pick.setting else "its hostname" if by_hostname else "its own default"
    return Finding(
        "hostname-resolution" if by_hostname else "network-interface",
        severity,
        f"By {why}, {pick.library} will listen on {pick.address}, which no peer can reach. Its"
        " connections across nodes will hang or be refused.",
        evidence,
        f"Its peers do reach {better.interface}. Set there:\n{_use(pick, better)}" if better else "",
    )


def _off_the_network(pick: Pick, evidence: list[Evidence], severity: Severity) -> Finding:
    assert pick.address
    return Finding(
        "network-interface",
        severity,
        f"It cannot reach {pick.address.interface}, on which {pick.library} will listen on other nodes, though it does"
        " reach them another way.",
        evidence,
        f"Connect it to that network, or set {pick.variable} on every node to the one that answered.",
    )


def judge_master(ledger: Ledger, master: Master, answers: Mapping[str, Answer], proven: str | None) -> None:
    failed = {name: answer for name, answer in answers.items() if answer.problem}
    misled = {name for name, answer in failed.items() if answer.problem == UNRESOLVED or means_this_machine(answer.ip)}
    for name in misled:
        state = f"is {failed[name].ip} here, which is this node itself" if failed[name].ip else "does not resolve here"
        finding = Finding(
            "hostname-resolution",
            Severity.FAIL if master.addr_is_stated else Severity.WARN,
            f"The master's address, {master.addr}, {state}, so its ranks cannot join the rendezvous.",
            [Evidence(f"calling {master.addr}:{master.port}: {failed[name].problem}")],
            "Give every node the first node's address" + (f":\n  export MASTER_ADDR={proven}" if proven else "."),
        )
        ledger.charge([name], _CHECK, "the master's name leads nowhere", finding)
    blocked = [name for name in failed if name not in misled]
    if not blocked:
        return
    finding = _master_blocked(master, blocked, failed[blocked[0]], proven)
    if any(answer.problem is None for name, answer in answers.items() if name != master.node):
        message = f"It cannot reach the master's port, {master.port}, as other nodes do. Its ranks will never join."
        ledger.charge(blocked, _CHECK, "it cannot reach the master", replace(finding, message=message))
    else:
        ledger.charge([master.node], _CHECK, f"the master's port, {master.port}, is out of reach", finding)


def _master_blocked(master: Master, callers: list[str], answer: Answer, proven: str | None) -> Finding:
    other = 40001 + master.port % 10000  # among the ephemeral ones, which have to be open anyway
    fix = f"Have TCP port {master.port} opened between the nodes, or use another:\n  export MASTER_PORT={other}"
    if proven and proven != answer.ip and not means_this_machine(proven):
        fix += f"\nIts peers do reach the node at another address:\n  export MASTER_ADDR={proven}"
    return Finding(
        "rendezvous-timeout",
        Severity.WARN if master.is_guess else Severity.FAIL,
        f"No other node can reach the master's port, {master.addr}:{master.port}, so the rendezvous will time out.",
        [Evidence(f"{label(callers)} -> {answer.ip}:{master.port}: {answer.problem}")],
        fix,
    )

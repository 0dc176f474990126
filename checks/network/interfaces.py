"""Whether the interface that each library picks exists, and looks reachable for other nodes."""

import shlex
from collections.abc import Iterator

from rldoctor.plugin import Context, Evidence, Finding, Severity, known, listing
from rldoctor.plugin.machine import (
    COMM_ID,
    FAMILY,
    GLOO,
    IFNAME,
    INTERFACE_VARIABLES,
    NCCL,
    VLLM,
    Address,
    Pick,
    setting_for,
    socket_addresses,
)
from rldoctor.plugin.rules import engine_spans_nodes, may_do_without_gloo

from .situation import Situation

CAUSE = "network-interface"
# What it means when a variable leaves its library no address.
_WITHOUT_INTERFACE = {
    IFNAME: 'matches no running interface, so NCCL will stop with "no socket interface found"',
    FAMILY: 'leaves no address on the interfaces that NCCL may use, so it will stop with "no socket interface found"',
    COMM_ID: "names no host on a subnet of this machine, so NCCL will find no interface to listen on",
    INTERFACE_VARIABLES[GLOO]: (
        'is not the exact name of an interface with an address, so gloo will stop with "Unable to find address"'
    ),
    INTERFACE_VARIABLES[VLLM]: "is no address of this machine, so vLLM cannot listen on it",
}


def describe(case: Situation) -> list[str]:
    users: dict[str, list[str]] = {}
    for pick in case.picks:
        if pick.address:
            users.setdefault(pick.address.interface, []).append(pick.library)
    return [f"{listing(libraries)} on {interface}" for interface, libraries in users.items()]


def judge(case: Situation, context: Context, has_rdma: bool) -> Iterator[Finding]:
    for pick in case.picks:
        if pick.address is None:
            if pick.setting:
                yield _no_such_interface(case, pick, context)
        elif not pick.address.outward:
            if case.needs_peers and (pick.library != VLLM or engine_spans_nodes(case.process)):
                yield _out_of_reach(case, pick, pick.address)
        elif pick.library == NCCL and case.spans_nodes and not has_rdma and _guests(pick):
            yield _spreads_over_guests(case, pick)


def _guests(pick: Pick) -> list[str]:
    return [other.interface for other in pick.others if other.for_guests and not other.link_local]


def _is_sure_to_stop(pick: Pick, case: Situation, context: Context) -> bool:
    process, library = case.process, pick.library
    if pick.variable == COMM_ID and "KUBERNETES_SERVICE_HOST" in case.env:
        return False  # a Pod's name appears only once that Pod runs
    if library == VLLM:
        return engine_spans_nodes(process)
    if library == GLOO:
        return not may_do_without_gloo(process)
    if context.job.recognised:  # a lone GPU has nobody to talk to
        return known(process.gpus) != 1 or case.spans_nodes
    return process.gpus is not None or bool(context.gpus())


def _no_such_interface(case: Situation, pick: Pick, context: Context) -> Finding:
    # On one node, loopback is all that they need.
    fallback = None if case.spans_nodes else next((address for address in case.addresses if address.loopback), None)
    of_any_family = socket_addresses({**case.nccl, FAMILY: ""}, case.addresses)
    return _finding(
        case,
        pick,
        case.certain if _is_sure_to_stop(pick, case, context) else Severity.WARN,
        f"{pick.variable}={pick.setting} {_WITHOUT_INTERFACE[pick.variable]}.",
        of_any_family[0] if pick.variable == FAMILY else case.best_address or fallback,
    )


def _out_of_reach(case: Situation, pick: Pick, address: Address) -> Finding:
    if pick.library == GLOO and pick.setting is None:
        message = f"The hostname {case.hostname}, so gloo will tell other nodes to call {address.ip}"
        cause = "hostname-resolution"
    else:
        message, cause = f"{pick.library} will tell other nodes to call {address}", CAUSE
    why = "a network for this machine's containers" if address.for_guests else "which leads to no other machine"
    # Several "nodes" on one machine do work over loopback, but then their master is on loopback too.
    doomed = address.loopback and pick.setting and case.process.nodes and case.nodes and case.master_ips
    severity = case.certain if doomed else Severity.WARN
    return _finding(case, pick, severity, f"{message}, {why}. They will hang or be refused.", case.best_address, cause)


def _spreads_over_guests(case: Situation, pick: Pick) -> Finding:
    guests = listing(_guests(pick))
    message = f"Without RDMA, NCCL also sends over {guests}, for this machine's containers. It can hang there."
    return _finding(case, pick, Severity.WARN, message, pick.address)


def _finding(
    case: Situation, pick: Pick, severity: Severity, message: str, better: Address | None, cause: str = CAUSE
) -> Finding:
    shown = [f"{one}{'' if one.running else ', down'}" for one in case.addresses if not one.link_local]
    evidence = [*case.setting_evidence(pick.variable), Evidence(f"this machine has {'; '.join(shown[:12])}")]
    if pick.variable == COMM_ID:
        fix = f"It overrides {IFNAME}, and torch has no need of it:\n  unset {COMM_ID}"
        return Finding(cause, severity, message, evidence, fix)
    if better is None:
        fix = "No interface here leads to another machine. In a container, start it with:\n  --network host"
        return Finding(cause, severity, message, evidence, fix)
    name, value = setting_for(pick, better)
    fix = f"Use {better}:\n  export {name}={shlex.quote(value)}"
    # With several nodes `rldoctor fix` would set it on one, and they might settle on different networks.
    return Finding(cause, severity, message, evidence, fix, {} if case.spans_nodes else {name: value})

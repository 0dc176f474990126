"""Whether the port on which a trainer and its server meet can be bound on this machine."""

import os
import shlex
from dataclasses import replace

from rldoctor.plugin import Evidence, Finding, Level, Port, PortUse, Severity, known, listing
from rldoctor.plugin.machine import Hold, PortState, free_port, inspect_port, with_descendants
from rldoctor.plugin.rules import default_ports
from rldoctor.plugin.servers import Server

from ..ports.moving import move_port
from .target import Target

# They hold a port here on behalf of a server that is in a container or on another machine.
_FORWARDERS = ("docker-proxy", "rootlessport", "rootlesskit", "slirp4netns", "pasta", "ssh", "kubectl", "socat")


def group_port(target: Target) -> Port:
    sync = target.process.sync
    return (sync and sync.group_port) or default_group_port()


def default_group_port() -> Port:
    return next(port for port in default_ports({}) if port.use is PortUse.WEIGHT_GROUP)


def judge_before_training(target: Target, server: Server) -> list[Finding]:
    """Judge the group port of a server that binds it and was started here apart from the job, unseen by `ports`."""
    sync, context = target.process.sync, target.context
    if not (server.kind.leads and sync and sync.group_port and target.should_be_up and target.is_local):
        return []
    number = known(sync.group_port.number)
    left_to_broadcast = context.options.broadcast and context.reaches(Level.FULL)
    if not number or not 0 < number < 65536 or context.options.mid_job or left_to_broadcast:
        return []
    finding = judge_servers_port(target, number)
    return [target.softened(finding)] if finding else []


def judge_servers_port(target: Target, number: int) -> Finding | None:
    """Judge a port that the server binds when the trainer asks. An error there ends its worker behind a 200."""
    state = inspect_port(number)
    if not _is_closed_to_us(state):
        return None
    if _held_by_server(target, state):
        return open_group(target, _holders(number, state), certain=True)
    finding = _port_taken(target, number, state, "Errno 98 will end its worker behind a 200")
    listeners = target.listeners()
    forwarded = any(os.path.basename(one.command.partition(" ")[0]).startswith(_FORWARDERS) for one in listeners)
    # Between two processes that we cannot see, the holder may be the server's own forwarder too.
    unseen = not listeners and not any(owner.pid for owner in state.owners)
    return replace(finding, severity=Severity.WARN) if forwarded or unseen else finding


def judge_trainers_port(target: Target, number: int, state: PortState) -> Finding | None:
    return (
        _port_taken(target, number, state, "the trainer will stop with Errno 98") if _is_closed_to_us(state) else None
    )


def _is_closed_to_us(state: PortState) -> bool:
    return state.taken or state.hold is Hold.FORBIDDEN


def _port_taken(target: Target, number: int, state: PortState, effect: str) -> Finding:
    port = group_port(target)
    message = f"The server answers, but its weight-sync group port {number} is taken, so {effect}."
    fix, _ = move_port(target.context, target.process, port, state, {number})
    return Finding("port-in-use", Severity.FAIL, message, [_holders(number, state), port.number.evidence()], fix)


def _holders(number: int, state: PortState) -> Evidence:
    holders = listing(owner.describe() for owner in state.owners)
    return Evidence(f"port {number} is {state.hold}" + (f": {holders}" if holders else ""))


def _held_by_server(target: Target, state: PortState) -> bool:
    """The worker that hosts a group is a descendant of the process that answers HTTP, and never that process itself."""
    listeners = {listener.pid for listener in target.listeners() if listener.pid}
    workers = with_descendants(listeners) - listeners
    return any(owner.pid in workers and "vllm" in owner.command.lower() for owner in state.owners)


def open_group(target: Target, evidence: Evidence, certain: bool) -> Finding:
    other = "" if certain else ", or another program has the port"
    message = (
        f"The server's group port is in use: a trainer is attached or was killed{other}. "
        "A second group would end the server's worker."
    )
    close = f"curl -X POST {shlex.quote(target.url)}/close_communicator/"
    fix = f"If no trainer is running, close the old group:\n  {close}"
    if not certain and group_port(target).move:
        fix += "\nIf the port stays in use, give the trainer another:\n  " + group_port(target).move.format(
            port=free_port()
        )
    return Finding("weight-sync-stale-group" if certain else "port-in-use", Severity.FAIL, message, [evidence], fix)

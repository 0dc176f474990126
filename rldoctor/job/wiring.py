"""Which of a job's processes talk to which."""

from collections.abc import Sequence
from dataclasses import replace
from urllib.parse import urlsplit

from .model import Endpoint, Port, PortUse, Process, Role, Service
from .values import Value, known


def address_of(call: Endpoint) -> tuple[str, int] | None:
    url = call.url.value or ""
    try:
        parts = urlsplit(url if "//" in url else f"//{url}")
        return (parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)) if parts.hostname else None
    except ValueError:
        return None


def is_this_node(host: str) -> bool:
    return host in ("0.0.0.0", "localhost", "::", "::1") or host.startswith("127.")


def port_for(process: Process, service: Service) -> Port | None:
    """Where the process offers that service, if it does."""
    if service is Service.RAY_DASHBOARD and process.role is Role.RAY:
        return next((port for port in process.ports if port.is_dashboard), None)
    if service is not Service.RAY_DASHBOARD and process.role is Role.SERVER:
        return next((port for port in process.ports if port.use is PortUse.HTTP), None)
    return None


def listeners(call: Endpoint, processes: Sequence[Process]) -> list[Process]:
    """List the processes that a call may be meant for: what is unknown counts as a match."""
    address = address_of(call)
    return [
        process
        for process in processes
        if (port := port_for(process, call.service))
        if address is None or port.number.value in (None, address[1])
    ]


def may_overlap(one: Process, other: Process) -> bool:
    return bool(one.program and other.program and one.program.lifetime.overlaps(other.program.lifetime))


def share_a_node(one: Process, other: Process) -> bool:
    """Whether both are on the same node, and nothing stops one before the other starts."""
    if not (one.program and other.program) or (one.remote, one.program.node) != (other.remote, other.program.node):
        return False
    return one.program.lifetime.overlaps(other.program.lifetime, surely=True)


def server_of(trainer: Process, processes: Sequence[Process]) -> Process | None:
    """The job's own rollout server that this trainer calls, where exactly one can be."""
    servers = [server for call in trainer.calls for server in _servers_for(call, trainer, processes)]
    return servers[0] if len(servers) == 1 else None


def _servers_for(call: Endpoint, trainer: Process, processes: Sequence[Process]) -> list[Process]:
    servers = listeners(call, processes) if call.service is Service.ROLLOUT else []
    return [server for server in servers if may_overlap(trainer, server)]


def ray_head_of(trainer: Process, processes: Sequence[Process]) -> Process | None:
    """The last head that the job starts before it."""
    if trainer.program is None:
        return None
    heads = [
        process
        for process in processes
        if process.role is Role.RAY and process.program and may_overlap(process, trainer)
        if any(word.text == "--head" for word in process.program.arguments)
        if process.program.lifetime.starts <= trainer.program.lifetime.starts
    ]
    return heads[-1] if heads else None


def connected(processes: Sequence[Process]) -> list[Process]:
    return [_with_group_port(_with_own_calls(process, processes), process, processes) for process in processes]


def _with_own_calls(process: Process, processes: Sequence[Process]) -> Process:
    calls = (
        replace(call, started_by_job=call.started_by_job or bool(listeners(call, processes))) for call in process.calls
    )
    return replace(process, calls=tuple(calls))


def _with_group_port(server: Process, original: Process, processes: Sequence[Process]) -> Process:
    """Give a server that binds the group's port the one that its trainer picks."""
    if not (server.role is Role.SERVER and server.sync and server.sync.server_binds):
        return server
    picked = (
        call.group_port or trainer.sync.group_port
        for trainer in processes
        if trainer.sync
        for call in trainer.calls
        if _servers_for(call, trainer, processes) == [original]
    )
    port = next(picked, None) or server.sync.group_port
    if port is None:
        return server
    workers = known(server.gpus)
    size = Value(workers + 1, server.origin) if workers else None
    return replace(server, ports=(*server.ports, port), sync=replace(server.sync, group_port=port, group_size=size))

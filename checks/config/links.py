"""A job's processes against each other: their ports, and each trainer against the server that it calls."""

from collections.abc import Iterator

from rldoctor.plugin import Endpoint, Evidence, IfBusy, Port, PortUse, Process, Role, Service, known, to_paste
from rldoctor.plugin.readers import assignment
from rldoctor.plugin.rules import (
    Faults,
    Rule,
    Subject,
    address_of,
    is_this_node,
    listeners,
    may_overlap,
    mention,
    one_of,
    pair,
    port_for,
    server_of,
    share_a_node,
)

_ANY_ADDRESS = ("0.0.0.0", "::", "")


def _bound(subject: Subject, process: Process) -> Iterator[tuple[Process, Port]]:
    """The ports of the processes that start before it and may still hold them."""
    for other in subject.earlier:
        if share_a_node(process, other):
            yield from ((other, port) for port in other.ports)


def _collide(one: Port, other: Port) -> bool:
    hosts = {"127.0.0.1" if port.host == "localhost" else port.host for port in (one, other)}
    same_address = len(hosts) == 1 or bool(hosts & set(_ANY_ADDRESS))
    return one.number.value is not None and one.number.value == other.number.value and same_address


def _port_evidence(process: Process, port: Port) -> Evidence:
    return mention(port.number.origin, f"the {process.name}'s {port.use} port: {port.number.evidence().text}")


def separate_ports(subject: Subject) -> Faults:
    """No two processes that run together on a node listen on one port, hidden ports included."""
    process = subject.process
    earlier = list(_bound(subject, process))
    taken = {known(port.number) for other in subject.processes for port in other.ports}
    for port in process.ports:
        holder, held = next(((other, held) for other, held in earlier if _collide(port, held)), (None, None))
        earlier.append((process, port))
        if holder is None or held is None or port.if_busy is IfBusy.MOVES or port.number.value is None:
            continue
        splits = port.if_busy is held.if_busy is IfBusy.SHARES
        outcome = "and they will silently split its requests" if splits else "so the later one can't bind it"
        who = f"{pair(process, holder)} both listen"
        who = f"The {process.name} listens twice" if holder is process else who
        free = next(number for number in range(port.number.value % 65000 + 1, 65536) if number not in taken)
        fix = _move(process, port, free) or _move(holder, held, free)
        yield subject.fault(
            f"{who} on port {port.number.value}, {outcome}.",
            fix or "This release can't move that port. Run them one after the other, or upgrade to one that can.",
            evidence=[_port_evidence(process, port), _port_evidence(holder, held), *_ignored_variable(process, port)],
            others=[holder],
            certain=not (port.guess or held.guess),
        )


def _move(process: Process, port: Port, number: int) -> str:
    whose = "its trainer" if port.use is PortUse.WEIGHT_GROUP and process.role is Role.SERVER else "it"
    lead = f"Move the {process.name}'s {port.use} port, by giving {whose}:"
    return lead + to_paste(port.move.replace("{port}", str(number))) if port.move else ""


def _ignored_variable(process: Process, port: Port) -> list[Evidence]:
    name = {PortUse.MASTER: "MASTER_PORT", PortUse.HTTP: "VLLM_PORT"}.get(port.use, "")
    setting = process.env.get(name) if port.variable != name and port.number.origin.default else None
    return [mention(setting.origin, f"{name} is set, but does not move this port")] if setting else []


def _may_be_meant(caller: Process, server: Process) -> bool:
    """A server that takes no weights and runs another model is a judge or a teacher, and not for the rollouts."""
    takes_weights = server.sync is not None and server.framework != "sglang"
    models = known(server.model), known(caller.model)
    return takes_weights or None in models or models[0] == models[1]


def calls_are_answered(subject: Subject) -> Faults:
    """A trainer, or `ray job submit`, calls the port that the job's server listens on, while that runs."""
    process = subject.process
    for call in (call for call in process.calls if call.service is not Service.REWARD and not call.guess):
        offers = [(other, port) for other in subject.processes if (port := port_for(other, call.service))]
        offers = [(other, port) for other, port in offers if _may_be_meant(process, other)]
        if not offers or call.url.origin.by_hand:
            continue
        subject.need(call.url)
        if (address := address_of(call)) is None:
            continue
        if matching := listeners(call, subject.processes):
            yield from _reachable(subject, call, address[0], matching)
        else:
            yield from _wrong_port(subject, call, address, offers)


def _wrong_port(
    subject: Subject, call: Endpoint, address: tuple[str, int], offers: list[tuple[Process, Port]]
) -> Faults:
    (host, number), (server, port) = address, offers[-1]
    origin = call.url.origin
    apart = call.port_setting if origin in (call.host_setting, call.port_setting) else None
    edit = assignment(apart, port.number.value) if apart else assignment(origin, f"http://{host}:{port.number.value}")
    evidence = [_port_evidence(server, port), *_ignored_variable(server, port)]
    if not apart and (ignored := call.port_setting) and not ignored.default:
        evidence.append(mention(ignored, f"{ignored.setting} is ignored, since {origin.setting} wins"))
    message = (
        f"The {subject.process.name} calls its {call.service} on port {number}, "
        f"but the job's {server.name} listens on {port.number.value}."
    )
    # Another host, or a program that we don't know, may be what is meant.
    certain = is_this_node(host) and number not in subject.context.job.other_ports
    yield subject.fault(message, one_of(edit), about=call.url, evidence=evidence, others=[server], certain=certain)


def _reachable(subject: Subject, call: Endpoint, host: str, servers: list[Process]) -> Faults:
    process, server = subject.process, servers[-1]
    port = port_for(server, call.service)
    if port is None or port.number.value is None or not (process.program and server.program):
        return
    started = mention(server.origin, f"the {server.name} starts here")
    if call.service is Service.ROLLOUT and not any(may_overlap(process, other) for other in servers):
        if process.program.lifetime.branches != server.program.lifetime.branches:
            return  # each node takes its own branch
        is_first = server.program.lifetime.starts <= process.program.lifetime.starts
        message = f"The {server.name} is not running while the {process.name} is, so the two never meet."
        order = "Start the server in the background" if is_first else "Start the server first, in the background"
        fix = f"{order}: end its command with `&`, and stop it only after the trainer."
        yield subject.fault(message, fix, evidence=[started], others=[server], certain=not server.may_be_started_apart)
    elif (
        server.remote
        and is_this_node(host)
        and server.program.node != process.program.node
        and call.service is Service.ROLLOUT
    ):
        message = f"The {process.name} calls {host}, which is its own node, but srun places the {server.name} by name."
        node = server.program.node if " " not in (server.program.node or " ") else "NODE"
        fix = one_of(assignment(call.host_setting or call.url.origin, node))
        yield subject.fault(message, fix, about=call.url, evidence=[started], certain=False)
    elif port.host not in _ANY_ADDRESS and is_this_node(port.host) and not is_this_node(host):
        message = f"The {server.name} listens only on {port.host}, but the {process.name} calls {host}."
        fix = one_of("--host 0.0.0.0" if call.service is Service.ROLLOUT else "--dashboard-host 0.0.0.0")
        yield subject.fault(message, fix, about=call.url, evidence=[started], certain=False)


def same_model(trainer: Subject) -> Faults:
    """A trainer and the server that it sends weights to hold models of one shape."""
    server = server_of(trainer.process, trainer.processes) if trainer.process.sync else None
    if server is None or server.model is None or known(server.model) == known(trainer.process.model):
        return
    trained, served = trainer.model(), trainer.model(server.model)
    shapes = [(model.layers, model.hidden_size, model.heads, model.kv_heads) for model in (trained, served)]
    if shapes[0] != shapes[1] and all(None not in shape for shape in shapes):
        message = (
            f"The trainer sends the weights of {trained.name} to a server that runs {served.name}, of another shape."
        )
        evidence = [value.evidence() for value in (server.model, trainer.process.model) if value]
        origin = server.model.origin
        fix = one_of(assignment(origin, trained.name)) if origin.is_flag else f"Serve {trained.name}."
        yield trainer.fault(message, fix, evidence=evidence, others=[server])


RULES = (
    Rule("port-in-use", "the ports", separate_ports, any_job=True),
    Rule("server-unreachable", "the server's address", calls_are_answered),
    Rule("weight-sync-mismatch", "the server's model", same_model),
)

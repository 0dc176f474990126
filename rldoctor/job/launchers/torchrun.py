"""`torchrun`, `python -m torch.distributed.run` and `python -m torch.distributed.launch`."""

import re
from dataclasses import replace

from ..command import Launch
from ..flags import Flags, as_integer
from ..model import Port, PortUse
from ..values import Value, known
from .base import Context, default_origin, is_main_node, one_for_each_gpu, python_kind, starting

STATIC_PORT, C10D_PORT = 29500, 29400
_SWITCHES = ("standalone", "m", "module", "no_python", "run_path", "use_env", "virtual_local_rank")
_NAMES = (
    *("nnodes", "nproc_per_node", "node_rank", "master_addr", "master_port", "rdzv_backend", "rdzv_endpoint"),
    *("rdzv_id", "rdzv_conf", "max_restarts", "monitor_interval", "start_method", "role", "log_dir", "redirects"),
    *("tee", "local_addr", "local_ranks_filter", "logs_specs"),
)
# From 2.13, one node with no port given takes a free one. 2.11 does not; 2.12 is unconfirmed.
_FREE_PORT_SINCE, _FIXED_PORT_BEFORE = (2, 13), (2, 12)


class _Options:
    """torchrun's flags. Each can also be given as a variable: `--master-port` as PET_MASTER_PORT."""

    def __init__(self, launch: Launch) -> None:
        self.flags = Flags(
            launch.arguments, at=launch.target, names=_NAMES, switches=_SWITCHES, stop_at_positional=True
        )
        self._launch = launch

    def given(self, name: str) -> Value[str] | None:
        return self.flags.text(name) or self._launch.command.env.get(f"PET_{name.upper().replace('-', '_')}")

    def get(self, name: str, default: object) -> Value[str]:
        return self.given(name) or Value(str(default), default_origin(self._launch, f"--{name}"))


def peel(launch: Launch, context: Context) -> Launch:
    options = _Options(launch)
    flags = options.flags
    nodes, ranks = _nodes(options.get("nnodes", 1)), options.get("nproc-per-node", 1)
    standalone = flags.has("standalone") or known(launch.command.env.get("PET_STANDALONE")) == "1"
    host, port = (None, None) if standalone else _rendezvous(options, nodes, launch, context)
    return replace(
        starting(launch, "torchrun", flags.rest, python_kind(flags.has("m", "module"), flags.has("no_python"))),
        ranks_per_node=one_for_each_gpu(launch, ranks.origin) if ranks.value in ("gpu", "auto") else as_integer(ranks),
        nodes=nodes,
        master_addr=host,
        ports=launch.ports + ((port,) if port and port.number.value != 0 else ()),
    )


def _nodes(text: Value[str]) -> Value[int]:
    least, colon, most = (text.value or "").partition(":")
    if colon and least != most:
        return Value(None, text.origin, f"it may be anything from {least} to {most}")
    return as_integer(replace(text, value=least) if colon else text)


def _rendezvous(
    options: _Options, nodes: Value[int], launch: Launch, context: Context
) -> tuple[Value[str] | None, Port | None]:
    backend, endpoint, several = (
        options.get("rdzv-backend", "static").value,
        options.get("rdzv-endpoint", ""),
        nodes.value != 1,
    )
    binds = backend == "c10d" or (backend == "static" and is_main_node(as_integer(options.get("node-rank", 0))))
    if endpoint.value != "" or backend == "c10d":
        host, number = _address(endpoint, options.flags, C10D_PORT if backend == "c10d" else None)
        move = f"--rdzv-endpoint {host.value or 'HOST'}:{{port}}"
        # Jobs with ids of their own can share one c10d store.
        may_share = backend == "c10d" and not several and options.given("rdzv-id") is not None
        port = Port(number, PortUse.MASTER, move, agreed_by_nodes=several, guess=may_share)
        # A second agent of the same job on this machine joins the store of the first.
        joins = backend == "c10d" and several and any(_holds(other, port, launch) for other in context.earlier)
        return host, port if binds and not joins else None
    torch, given = context.release("torch", launch), options.given("master-port")
    may_be_free = given is None and not several
    if may_be_free and torch and torch >= _FREE_PORT_SINCE:
        return None, None
    port = Port(
        as_integer(options.get("master-port", STATIC_PORT)),
        PortUse.MASTER,
        "--master-port {port}",
        variable=None if options.flags.has("master-port") else "PET_MASTER_PORT",
        agreed_by_nodes=several,
        guess=may_be_free and not (torch and torch < _FIXED_PORT_BEFORE),
    )
    return options.get("master-addr", "127.0.0.1"), port if binds else None


def _holds(other: Launch, port: Port, launch: Launch) -> bool:
    same = any((held.move, held.number.value) == (port.move, port.number.value) for held in other.ports)
    return same and other.runs_beside(launch)


def _address(endpoint: Value[str], flags: Flags, default_port: int | None) -> tuple[Value[str], Value[int]]:
    """Split an endpoint into its host and port. In `$HEAD:29500` the port is known though the host is not."""
    flag = flags.last("rdzv-endpoint")
    text = endpoint.value if endpoint.value is not None else flag.values[0].suffix if flag and flag.values else ""
    match = re.fullmatch(r"(.*):([0-9]{1,5})", text)
    host = replace(endpoint, value=None if endpoint.value is None else (match[1] if match else text) or "localhost")
    if match:
        return host, Value(int(match[2]), endpoint.origin)
    if endpoint.value is None or default_port is None:
        return host, Value(None, endpoint.origin, endpoint.why_unknown or "it names no port")
    return host, Value(default_port, replace(endpoint.origin, default=True))

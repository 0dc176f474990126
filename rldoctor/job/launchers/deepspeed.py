"""The `deepspeed` launcher."""

import re
from dataclasses import replace

from ...host.visibility import VISIBLE_DEVICES
from ..command import Launch
from ..flags import Flags, as_integer
from ..model import Port, PortUse
from ..values import Value
from .base import Context, default_origin, is_main_node, one_for_each_gpu, python_kind, starting, with_gpus

_SWITCHES = (
    *("module", "no_python", "no_local_rank", "no_ssh", "no_ssh_check", "force_multi", "save_pid"),
    *("elastic_training", "bind_cores_to_rank", "q", "quiet"),
)


def peel(launch: Launch, context: Context) -> Launch:
    flags = Flags(launch.arguments, at=launch.target, switches=_SWITCHES, stop_at_positional=True)
    nodes = flags.integer("num_nodes")
    if nodes is None:
        hosts = flags.last("hostfile", "H")
        nodes = (
            Value(None, hosts.origin, "the host file decides")
            if hosts
            else Value(1, default_origin(launch, "--num_nodes"))
        )
    ranks = flags.integer("num_gpus", "num_accelerators")
    if chosen := flags.last("include", "i", "exclude", "e"):
        local = (
            re.fullmatch(r"localhost:([\d,]+)", chosen.values[0].text)
            if chosen.values and chosen.name[0] == "i"
            else None
        )
        launch = with_gpus(
            launch, Value(local[1] if local else None, chosen.origin, "" if local else "DeepSpeed picks them")
        )
    elif ranks and VISIBLE_DEVICES in launch.command.env and 0 < (ranks.value or 0) <= 64:
        # Given a number of GPUs, DeepSpeed ignores the variable and takes the first ones.
        launch = with_gpus(launch, Value(",".join(map(str, range(ranks.value or 0))), ranks.origin))
    number = as_integer(flags.text("master_port") or Value("29500", default_origin(launch, "--master_port")))
    port = Port(number, PortUse.MASTER, "--master_port {port}", agreed_by_nodes=nodes.value != 1)
    return replace(
        starting(launch, "deepspeed", flags.rest, python_kind(flags.has("module"), flags.has("no_python"))),
        ranks_per_node=ranks or one_for_each_gpu(launch, default_origin(launch, "--num_gpus")),
        nodes=nodes,
        master_addr=flags.text("master_addr"),
        ports=launch.ports + ((port,) if is_main_node(flags.integer("node_rank")) else ()),
    )

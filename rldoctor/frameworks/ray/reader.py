"""`ray start`: a node of the cluster that verl and OpenRLHF take their GPUs from. Its launcher lists the ports."""

from dataclasses import replace

from rldoctor.plugin import Process, Role
from rldoctor.plugin.readers import Flags, Installed, Launch, launched, subcommand

HEAD = "Ray head"


def read(launch: Launch, installed: Installed) -> Process | None:
    command = subcommand(launch, "ray")
    if command is None or command[0] != "start":
        return None
    flags = Flags(command[1], at=launch.target, switches=("head", "block", "disable-usage-stats"))
    process = launched(launch, HEAD if flags.has("head") else "Ray worker", Role.RAY)
    return replace(process, gpus=flags.integer("num-gpus"))

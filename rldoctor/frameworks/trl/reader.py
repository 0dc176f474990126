"""TRL: its GRPO, RLOO and Online DPO trainers, and `trl vllm-serve`."""

from rldoctor.plugin import Process
from rldoctor.plugin.readers import TRANSFORMERS, Installed, Launch, runs, subcommand

from .keys import SERVER, TRL
from .server import read_server
from .trainer import read_command_line, read_script


def read(launch: Launch, installed: Installed) -> Process | None:
    if runs(launch, "trl.scripts.vllm_serve"):
        return read_server(launch, launch.arguments, installed)
    if command := subcommand(launch, "trl", "trl.cli", "trl.cli.main"):
        name, arguments = command
        if name == SERVER:
            return read_server(launch, arguments, installed)
        return read_command_line(launch, name, arguments, installed) if name in ("grpo", "rloo") else None
    return read_script(launch, installed) if launch.kind != "program" else None


SOURCES = (TRL, TRANSFORMERS)

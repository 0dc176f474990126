"""Recognise a job of axolotl."""

from rldoctor.plugin import Process
from rldoctor.plugin.readers import Installed, Launch, named_only, runs, subcommand

from . import framework


def read(launch: Launch, installed: Installed) -> Process | None:
    command = subcommand(launch, "axolotl", "axolotl.cli.main")
    trains = runs(launch, "axolotl.cli.train") or (command and command[0] == "train")
    return named_only(launch, framework) if trains else None

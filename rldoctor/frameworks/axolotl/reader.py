"""Recognise a job of axolotl."""

from rldoctor.job.command import Launch
from rldoctor.job.model import Process
from rldoctor.job.reading.base import Installed, named_only, runs, subcommand

from . import framework


def read(launch: Launch, installed: Installed) -> Process | None:
    command = subcommand(launch, "axolotl", "axolotl.cli.main")
    trains = runs(launch, "axolotl.cli.train") or (command and command[0] == "train")
    return named_only(launch, framework) if trains else None

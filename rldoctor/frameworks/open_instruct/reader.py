"""Recognise a job of open-instruct."""

from dataclasses import replace

from rldoctor.plugin import Process
from rldoctor.plugin.readers import Installed, Launch, entry_imports, named_only

from . import framework


def read(launch: Launch, installed: Installed) -> Process | None:
    # mason.py hands the command after its `--` to Ai2's cluster.
    submits = launch.target.basename == "mason.py" and any("open_instruct/" in word.text for word in launch.arguments)
    if submits or entry_imports(launch, installed, "open_instruct"):
        return replace(named_only(launch, framework), remote=launch.remote or submits)
    return None

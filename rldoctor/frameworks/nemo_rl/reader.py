"""Recognise a job of NeMo RL."""

from rldoctor.plugin import Process
from rldoctor.plugin.readers import Installed, Launch, entry_imports, named_only

from . import framework


def read(launch: Launch, installed: Installed) -> Process | None:
    return named_only(launch, framework) if entry_imports(launch, installed, "nemo_rl") else None

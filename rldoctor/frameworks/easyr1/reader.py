"""Recognise a job of EasyR1."""

from rldoctor.plugin import Process
from rldoctor.plugin.readers import Installed, Launch, named_only, runs

from . import framework


def read(launch: Launch, installed: Installed) -> Process | None:
    is_its_own = any(word.text.startswith(("worker.actor.", "worker.rollout.", "config=")) for word in launch.arguments)
    # Its package kept its parent's name, and its module is `trainer.main`.
    return named_only(launch, framework) if runs(launch, "trainer.main") and is_its_own else None

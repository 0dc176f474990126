"""Recognise a job of ROLL."""

from rldoctor.job.command import Launch
from rldoctor.job.model import Process
from rldoctor.job.reading.base import Installed, entry_imports, named_only

from . import framework


def read(launch: Launch, installed: Installed) -> Process | None:
    return named_only(launch, framework) if entry_imports(launch, installed, r"roll\.(pipeline|distributed)") else None

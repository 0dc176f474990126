"""Recognise a job of prime-rl."""

from rldoctor.plugin import Process
from rldoctor.plugin.readers import Installed, Launch, entry_imports, named_only

from . import framework

_COMMANDS = ("rl", "trainer", "orchestrator")


def read(launch: Launch, installed: Installed) -> Process | None:
    takes_a_file = any(word.text.startswith("@") for word in launch.arguments)
    is_its_command = launch.kind == "program" and launch.target.basename in _COMMANDS and takes_a_file
    return named_only(launch, framework) if is_its_command or entry_imports(launch, installed, "prime_rl") else None

"""Which Python a command would use."""

import os
import re
import shutil

from ..command import Command
from ..program import Argument
from ..shell.script import first_line
from ..values import known

PYTHON = re.compile(r"python(?:3(?:\.\d+t?)?)?")
FIND_PYTHON = ("PATH", "VIRTUAL_ENV", "CONDA_PREFIX")


def python_of(program: Argument, command: Command) -> str | None:
    """The program itself if it is a Python, else the one that its first line names. None if that can't be told."""
    path = None if program.why_unknown else _locate(program.text, command)
    if path is None or PYTHON.fullmatch(program.basename):
        return path
    line = first_line(path)
    words = line[2:].split() if line.startswith("#!") else []
    if named := next((word for word in words[:3] if PYTHON.fullmatch(os.path.basename(word))), None):
        return _locate(named, command)
    # Installers start a script through sh where the path to Python is too long for the first line.
    folder = os.path.dirname(path)
    return _locate(f"{folder}/python", command) if words and os.path.isfile(f"{folder}/../pyvenv.cfg") else None


def _locate(name: str, command: Command) -> str | None:
    if "/" in name:
        path = command.resolve(name)
        return path and shutil.which(path)
    if any(entry and entry.value is None for entry in map(command.env.get, FIND_PYTHON)):
        return None
    folders = [command.resolve(folder) for folder in (known(command.env.get("PATH")) or os.defpath).split(":")[:200]]
    return shutil.which(name, path=":".join(folder for folder in folders if folder))

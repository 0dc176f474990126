"""Start a command or a script as a shell would."""

import contextlib
import errno
import os
import re
import shutil
import subprocess
from collections.abc import Mapping, Sequence

_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=", re.ASCII)


def start(words: Sequence[str], env: Mapping[str, str], output: int, errors: int) -> "subprocess.Popen[bytes]":
    """Start the command with these streams. Raises OSError, whose `filename` is the program."""
    words, env = list(words), dict(env)
    if len(words) == 1 and re.search(r"\s", words[0]) and not os.path.isfile(words[0]):
        words = [_shell(), "-c", words[0]]  # a whole command line, as `check` reads it
    while len(words) > 1 and _ASSIGNMENT.match(words[0]):
        name, _, value = words.pop(0).partition("=")
        env[name] = value

    def popen(command: Sequence[str]) -> "subprocess.Popen[bytes]":
        # Descriptors that we inherited, such as MPI's, are the job's.
        return subprocess.Popen(command, stdout=output, stderr=errors, env=env, close_fds=False)

    try:
        return popen(words)
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
    # A script with no `#!`. The shell itself refuses a binary file, with status 126.
    return popen([_shell(), shutil.which(words[0], path=env.get("PATH")) or words[0], *words[1:]])


def script_command(path: str, python: str) -> list[str]:
    """The command that runs this script: by its `#!` line, whether or not it is executable."""
    with contextlib.suppress(OSError), open(path, "rb") as script:
        if (first := script.readline(1000)).startswith(b"#!") and first[2:].strip():
            return [*os.fsdecode(first[2:]).strip().split(maxsplit=1), path]
    return [python if path.endswith(".py") else _shell(), path]


def _shell() -> str:
    return shutil.which("bash") or "/bin/sh"

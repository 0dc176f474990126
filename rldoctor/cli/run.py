import contextlib
import errno
import os
import sys
from collections.abc import Mapping
from typing import Any

import click

from ..checking.option_sources import merge_settings
from ..core.errors import InputError
from ..core.text import one_line
from ..logs import Explanation
from ..report import explanation_text
from ..watch import watch
from . import terminal
from .checking import COMMAND_SETTINGS, check_options, deliver, run_with_progress


@click.command("run", context_settings=COMMAND_SETTINGS)
@click.option("--hang-after", metavar="SECONDS", help="After this much silence, show where each process is stuck.")
@check_options
def command(**given: Any) -> None:
    """Check, run the job, and explain if it dies or hangs.

    Exits with 1 if a check stops the job, and otherwise as the job does. All of rldoctor's own words go to standard
    error. With both --script and a command, the script is checked and the command is run.
    """
    settings = merge_settings(given)
    script = settings.get("script")
    if not (settings["command"] or script):
        raise InputError("nothing to run: add -- COMMAND, or --script FILE")
    if not _may_start({**settings, "command": ()} if script else settings):
        _say("rldoctor: the job was not started.")
        sys.exit(1)
    words = settings["command"] or _run_script(str(script))
    try:
        sys.exit(watch(words, settings.get("hang_after"), settings.get("cause_folders", ()), _say, _show))
    except OSError as error:
        _say(one_line(f"rldoctor: {words[0]}: {error.strerror}"))
        sys.exit(127 if error.errno == errno.ENOENT else 126)


def _may_start(settings: Mapping[str, Any]) -> bool:
    try:
        report = run_with_progress(settings)
    except InputError:
        raise
    except Exception as error:
        _say(one_line(f"rldoctor: the checks broke, which says nothing of the job: {error!r}"))
        return not settings.get("strict")
    try:
        deliver(report, settings, sys.stderr)
    except InputError as error:
        _say(f"rldoctor: {error}")
    return report.exit_code != 1


def _run_script(path: str) -> list[str]:
    """By its #! line, whether or not it is executable."""
    with contextlib.suppress(OSError), open(path, "rb") as script:
        if (first := script.readline(1000)).startswith(b"#!") and first[2:].strip():
            return [*os.fsdecode(first[2:]).strip().split(maxsplit=1), path]
    return ["bash", path]


def _say(text: str) -> None:
    terminal.show(text, sys.stderr)


def _show(explanation: Explanation) -> None:
    _say(explanation_text.render(explanation, colour=terminal.wants_colour(sys.stderr), width=terminal.width()))

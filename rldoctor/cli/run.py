"""`rldoctor run`."""

import contextlib
import errno
import os
import shlex
import signal
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import click

from ..checking.option_sources import merge_settings
from ..core.errors import InputError
from ..core.results import CheckReport
from ..core.text import one_line
from ..core.textfile import readable_twice
from ..job.jobfiles import read_job_file
from ..logs import Explanation
from ..report import explanation_text
from ..watch import Wishes, watch
from ..watch.starting import script_command
from . import terminal
from .checking import COMMAND_SETTINGS, check_options, deliver, run_with_progress


@click.command("run", context_settings=COMMAND_SETTINGS)
@click.option("--hang-after", metavar="SECONDS", help="After this long without progress, show where each process is.")
@click.option("--kill-hung", is_flag=True, default=None, help="Then end the job, and exit with 124.")
@check_options
def command(**given: Any) -> None:
    """Check, run the job, and explain if it dies or hangs.

    Exits with 1 if a check stops the job, and otherwise as the job does. All of rldoctor's own words go to standard
    error. With both --script and a command, the script is checked and the command is run.
    """
    settings = merge_settings(given)
    if not (settings["command"] or settings.get("script")):
        raise InputError("nothing to run: add -- COMMAND, or --script FILE")
    if settings.get("kill_hung") and "hang_after" not in settings:
        raise InputError("--kill-hung needs --hang-after SECONDS, to know when the job has hung")
    try:
        with readable_twice(settings["script"]) if "script" in settings else contextlib.nullcontext() as script:
            sys.exit(_check_and_run(settings, script))
    except KeyboardInterrupt:
        # A shell ends the loop that it is in only if its child dies of the signal; status 130 is not enough.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        os.kill(os.getpid(), signal.SIGINT)
        raise


def _check_and_run(settings: Mapping[str, Any], script: str | None) -> int:
    """The exit status. Raises KeyboardInterrupt if Ctrl-C ended the checks or the job."""
    _require_runnable(settings["command"], script)
    report = _check({**settings, "script": script, "command": ()} if script else settings)
    if report.exit_code == 1 if report else settings.get("strict"):
        _say("rldoctor: the job was not started.")
        return 1
    words = settings["command"] or script_command(str(script), report.python if report else "python")
    wishes = Wishes(settings.get("hang_after"), settings.get("kill_hung", False), settings.get("cause_folders", ()))
    try:
        exited = watch(words, wishes, _say, _render)
    except OSError as error:
        _say(one_line(f"rldoctor: {error.filename or words[0]}: {error.strerror}"))
        return 127 if error.errno == errno.ENOENT else 126
    if exited.status == -signal.SIGINT and signal.SIGINT in exited.signals_received:
        raise KeyboardInterrupt
    return exited.exit_code


def _require_runnable(command: Sequence[str], script: str | None) -> None:
    """A shell would take a manifest or a notebook for a script, and run whatever in it looks like a command."""
    path = command[0] if command else str(script)
    if command and not path.endswith((".yaml", ".yml", ".json", ".ipynb")):
        return
    if os.path.isfile(path) and (job_file := read_job_file(path, os.getcwd())):
        how = f"rldoctor run --script {shlex.quote(path)} -- {job_file.started_with} {shlex.quote(path)}"
        raise InputError(f"{path} is {job_file.kind}, which a shell can't run; to check and start it: {how}")


def _check(settings: Mapping[str, Any]) -> CheckReport | None:
    try:
        report = run_with_progress(settings)
    except InputError:
        raise
    except Exception as error:
        _say(one_line(f"rldoctor: the checks broke, which says nothing of the job: {error!r}"))
        return None
    try:
        deliver(report, settings, sys.stderr)
    except InputError as error:
        _say(f"rldoctor: {error}")
    return report


def _say(text: str) -> None:
    terminal.show(text, sys.stderr)


def _render(explanation: Explanation) -> str:
    colour, width = terminal.wants_colour(sys.stderr), terminal.width(sys.stderr)
    return explanation_text.render(explanation, colour=colour, width=width)

import sys
from typing import Any

import click

from ..checking.option_sources import merge_settings
from .checking import COMMAND_SETTINGS, check_options, deliver, run_with_progress


@click.command("check", context_settings=COMMAND_SETTINGS)
@check_options
def command(**given: Any) -> None:
    """Find what will break the job, before it starts.

    The job is given as --script or as a command after `--`; it is read, and only --rehearse runs any of its code.
    The default level is full.

    Exit status: 0 nothing failed; 1 something failed; 2 wrong usage; 3 a check could not finish.
    """
    settings = merge_settings(given)
    report = run_with_progress(settings)
    deliver(report, settings, sys.stdout)
    sys.exit(report.exit_code)

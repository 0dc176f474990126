import sys
from typing import Any

import click

from ..checking.option_sources import merge_settings
from ..core.options import Level
from ..report import check_shell
from . import terminal
from .checking import COMMAND_SETTINGS, check_options, deliver, run_with_progress


@click.command("fix", context_settings=COMMAND_SETTINGS)
@check_options
def command(**given: Any) -> None:
    """Print shell lines that mend what variables can.

    Use it as: eval "$(rldoctor fix)". What needs a flag comes as a comment. The default level is quick.
    """
    settings = {"level": Level.QUICK, **merge_settings(given)}
    report = run_with_progress(settings)
    terminal.show(check_shell.render(report), sys.stdout)
    if "output" in settings:
        deliver(report, settings, None)

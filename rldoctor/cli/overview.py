import sys

import click

from ..causes import load_catalogue
from ..checking.option_sources import load_settings
from ..checking.registry import Registration, registered_checks
from ..core.text import one_line
from . import terminal


@click.command("list")
@click.option("--config", type=click.Path(readable=False), metavar="FILE", help="Settings file.")
def command(config: str | None) -> None:
    """List the checks and the causes."""
    causes = load_catalogue(load_settings(config).get("cause_folders", ())).values()
    lines = ["Checks, with the level at which each starts:"]
    lines += [f"  {check.id:12} {_about(check)}" for check in registered_checks()]
    lines += ["", "Causes; `rldoctor describe ID` has each in full:"]
    for cause in sorted(causes, key=lambda cause: (cause.group, cause.id)):
        lines.append(f"  {cause.id:24} {cause.group:12} {one_line(cause.title)}")
    terminal.show("\n".join(lines), sys.stdout)


def _about(registration: Registration) -> str:
    try:
        check = registration.load()
    except Exception as error:
        return one_line(f"broken: {type(error).__name__}: {error}")
    return f"{check.level:7} {one_line(check.title)}"

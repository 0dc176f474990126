import sys

import click

from ..bugs import bug_entries
from ..bugs.pages import page as bug_page
from ..causes import load_catalogue, page
from ..checking.option_sources import load_settings, suggestion
from ..checking.registry import registered_checks
from ..core.errors import InputError
from ..core.text import plain
from . import terminal


def _complete(ctx: click.Context, parameter: click.Parameter, start: str) -> list[str]:
    return [name for name in (*load_catalogue(), *(entry.id for entry in bug_entries())) if name.startswith(start)]


@click.command("describe")
@click.option("--config", type=click.Path(readable=False), metavar="FILE", help="Settings file.")
@click.argument("name", metavar="ID", shell_complete=_complete)
def command(config: str | None, name: str) -> None:
    """Show one cause, check or known bug in full."""
    folders = load_settings(config).get("cause_folders", ())
    catalogue = load_catalogue(folders)
    bugs = {entry.id: entry for entry in bug_entries(folders)}
    checks = {check.id: check for check in registered_checks()}
    if name in catalogue:
        text = page(catalogue[name])
    elif name in bugs:
        text = bug_page(bugs[name].bug)
    elif name in checks:
        try:
            check = checks[name].load()
        except Exception as error:
            raise InputError(f"the check {name} does not load: {error}") from None
        causes = [f"  {cause.id:24} {cause.title}" for cause in catalogue.values() if name in cause.checks]
        text = "\n".join([f"{name}: {check.title}", f"It runs from --level {check.level}, and prevents:", *causes])
    else:
        hint = suggestion(name, [*catalogue, *checks, *bugs]) or "; see `rldoctor list`"
        raise InputError(f"there is no cause or check {name!r}{hint}")
    terminal.show(plain(text).rstrip(), sys.stdout)

import sys
from collections import Counter

import click

from ..bugs import Entry, bug_entries
from ..causes import load_catalogue
from ..checking.option_sources import load_settings
from ..checking.registry import Registration, registered_checks
from ..core.text import listing, one_line
from . import terminal


@click.command("list")
@click.option("--config", type=click.Path(readable=False), metavar="FILE", help="Settings file.")
@click.option("--bugs", "only_bugs", is_flag=True, help="List each known bug instead.")
def command(config: str | None, only_bugs: bool) -> None:
    """List the checks, the causes and the known bugs."""
    folders = load_settings(config).get("cause_folders", ())
    entries = bug_entries(folders)
    if only_bugs:
        terminal.show("\n".join(map(_bug_line, entries)), sys.stdout)
        return
    causes = load_catalogue(folders).values()
    lines = ["Checks, with the level at which each starts:"]
    lines += [f"  {check.id:12} {_about(check)}" for check in registered_checks()]
    lines += ["", "Causes; `rldoctor describe ID` has each in full:"]
    for cause in sorted(causes, key=lambda cause: (cause.group, cause.id)):
        lines.append(f"  {cause.id:24} {cause.group:12} {one_line(cause.title)}")
    owners = Counter(entry.framework or "any job" for entry in entries)
    lines += ["", "Known bugs; `rldoctor list --bugs` names each:"]
    lines += [f"  {owner:12} {number}" for owner, number in owners.items()]
    terminal.show("\n".join(lines), sys.stdout)


def _bug_line(entry: Entry) -> str:
    return one_line(f"{entry.id}: {entry.bug.title} ({listing(entry.bug.affects, 'with')})")


def _about(registration: Registration) -> str:
    try:
        check = registration.load()
    except Exception as error:
        return one_line(f"broken: {type(error).__name__}: {error}")
    return f"{check.level:7} {one_line(check.title)}"

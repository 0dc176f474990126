"""`rldoctor explain`."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

import click

from ..checking.option_sources import load_settings
from ..logs import Explanation, explain_paths
from .terminal import is_terminal, show, wants_colour, width

_BAR_AFTER_S = 0.5


@click.command("explain", short_help="Find the root cause in a job's logs.")
@click.argument("paths", nargs=-1, metavar="PATH... | -")
@click.option("--format", "form", type=click.Choice(["text", "json", "markdown"]), default="text", show_default=True)
@click.option("--config", metavar="FILE", help="Settings file, in place of ./rldoctor.toml.")
def command(paths: tuple[str, ...], form: str, config: str | None) -> None:
    """Find the root cause in a job's logs: files, folders, or - for standard input.

    All the paths are taken as one job. Exits with 0 if they show no failure, 1 if they do, and 2 if they can't be read.
    """
    folders = load_settings(config).get("cause_folders", ())
    with _progress_bar() as progress:
        explanation = explain_paths(paths, cause_folders=folders, progress=progress)
    show(_render(explanation, form), sys.stdout)
    sys.exit(explanation.exit_code)


def _render(explanation: Explanation, form: str) -> str:
    if form == "json":
        from ..report import explanation_json

        return explanation_json.render(explanation)
    if form == "markdown":
        from ..report import explanation_markdown

        return explanation_markdown.render(explanation)
    from ..report import explanation_text

    return explanation_text.render(explanation, colour=wants_colour(sys.stdout), width=width())


@contextlib.contextmanager
def _progress_bar() -> Iterator[Callable[[int, int], None] | None]:
    """Give a callback that draws a bar: on a terminal, and only once reading has taken a while."""
    started = time.monotonic()
    update: Callable[[int, int], None] | None = None
    with contextlib.ExitStack() as stack:

        def progress(done: int, total: int) -> None:
            nonlocal update
            if time.monotonic() - started > _BAR_AFTER_S:
                update = update or _open_bar(stack)
                update(done, total)

        yield progress if is_terminal(sys.stderr) else None


def _open_bar(stack: contextlib.ExitStack) -> Callable[[int, int], None]:
    from rich.console import Console
    from rich.progress import BarColumn, DownloadColumn, Progress, TimeRemainingColumn

    columns = ("Reading", BarColumn(), DownloadColumn(binary_units=True), TimeRemainingColumn())
    bar = stack.enter_context(Progress(*columns, console=Console(stderr=True), transient=True))
    task = bar.add_task("", total=None)
    return lambda done, total: bar.update(task, completed=done, total=total or None)

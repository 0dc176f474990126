"""The `rldoctor` command. Each sub-command is imported only when it is used."""

import gc
import io
import os
import signal
import sys
from importlib import import_module
from typing import NoReturn

import click

from .. import __version__
from ..core.errors import InputError
from ..core.text import one_line

# A sub-command's name, and the module whose `command` it is.
_COMMANDS = {name: name for name in ("check", "explain", "fix", "run", "hook", "describe")} | {"list": "overview"}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return import_module(f".{_COMMANDS[cmd_name]}", __name__).command if cmd_name in _COMMANDS else None


@click.group(cls=_LazyGroup, invoke_without_command=True, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="rldoctor", message="%(prog)s %(version)s")
@click.pass_context
def cli(ctx: click.Context) -> None:
    """The doctor for distributed RL jobs: `check` before the job starts, `explain` after it dies."""
    if ctx.invoked_subcommand is None:
        click.echo(ctx.get_help())


def main() -> None:
    gc.set_threshold(100_000)  # most of a run is imports, which leave nothing to collect
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # a C locale can't encode every log line
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is signal.SIG_DFL:
            signal.signal(number, lambda number, frame: sys.exit(128 + number))  # unwinds, and so cleans up
    try:
        status = cli.main(prog_name="rldoctor", standalone_mode=False)
    except (InputError, click.ClickException) as error:
        message = error.format_message() if isinstance(error, click.ClickException) else str(error)
        click.echo(f"rldoctor: {one_line(message, 1000)}", err=True)
        status = 2
    except (click.Abort, KeyboardInterrupt):
        status = 128 + signal.SIGINT
    except SystemExit as stop:
        status = stop.code
    except Exception as error:
        if os.environ.get("RLDOCTOR_DEBUG"):
            raise
        # Status 1 would be read as a verdict, and stop the job.
        message = one_line(f"{type(error).__name__}: {error}")
        click.echo(f"rldoctor: internal error: {message} (RLDOCTOR_DEBUG=1 shows where)", err=True)
        status = 3
    _leave(status or 0)


def _leave(status: int) -> NoReturn:
    """Exit with this status even if our reader has gone away."""
    for stream in (sys.stdout, sys.stderr):
        try:
            if stream:
                stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    gc.freeze()  # spares the collections at exit
    sys.exit(status)

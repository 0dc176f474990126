import os
import re
import sys
import sysconfig

import click

from ..cluster.hooks import HOOKS, Hook
from ..core.errors import InputError
from ..core.text import listing
from . import check, terminal

_PARTS = [part for parts in HOOKS.values() for part in parts if part]


class _KeepsTheJob(click.Command):
    """A command that keeps what follows `--` apart.

    click drops the `--`, and with it the line between check's options and the job.
    """

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        at = args.index("--") if "--" in args else len(args)
        ctx.meta["job"] = tuple(args[at + 1 :])
        return super().parse_args(ctx, args[:at])


@click.command("hook", cls=_KeepsTheJob, context_settings={"ignore_unknown_options": True})
@click.argument("scheduler", type=click.Choice(list(HOOKS)))
@click.argument("options", nargs=-1, type=click.UNPROCESSED, metavar="[CHECK OPTIONS] [-- COMMAND]")
@click.option("--part", type=click.Choice(_PARTS), help="Print only this part of Slurm's or Kubernetes' hook.")
@click.option("--image", default=Hook.image, metavar="NAME", help="The job's image, for Kubernetes.")
@click.option(
    "--source",
    metavar="URL_OR_PATH",
    help="Where SkyPilot's hook and the Dockerfile install rldoctor from. Default: where this copy came from.",
)
@click.pass_context
def command(
    ctx: click.Context, scheduler: str, options: tuple[str, ...], part: str | None, image: str, source: str | None
) -> None:
    """Print a hook that checks before a job starts.

    Options of `rldoctor check`, and the job's command after `--`, are written into the hook.
    """
    parts = HOOKS[scheduler]
    if part not in parts:
        has = f"only {listing(filter(None, parts))}" if len(parts) > 1 else "no parts"
        raise InputError(f"--part {part}: the hook for {scheduler} has {has}")
    if not re.fullmatch(r"\w[\w./:@-]*", image):
        raise InputError(f"--image {image!r}: not the name of an image")
    if any(not word.isprintable() for word in (*options, *ctx.meta["job"], source or "")):
        raise InputError("a hook's options and command cannot hold line breaks or control characters")
    # A hook lets the job go on after wrong usage, so a typo has to show now.
    if stray := check.command.make_context("check", list(options)).params["command"]:
        raise InputError(f"unexpected {stray[0]!r}; put the job's command after --")
    program = os.path.join(sysconfig.get_path("scripts"), "rldoctor")
    hook = Hook(options, ctx.meta["job"], program if os.path.exists(program) else "rldoctor", image, source)
    terminal.show(parts[part](hook).rstrip("\n"), sys.stdout)

"""What `check`, `fix` and `run` share: their options, and running and reporting the checks."""

import contextlib
import sys
from collections.abc import Callable, Mapping
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any, TextIO, TypeVar

import click

from ..api import run_options
from ..checking.option_sources import CLUSTERS, FORMATS, options_from
from ..core.options import Level
from ..core.results import CheckReport
from ..report import check_text
from ..report.output import require_writable, write_report
from . import terminal

F = TypeVar("F", bound=Callable[..., Any])

# The job's own flags follow its first word, even without `--`.
COMMAND_SETTINGS = {"allow_interspersed_args": False}
# An option, and the check whose answer its user waits for, even if that is a skip.
_ASKS_FOR = {
    "server": "server",
    "broadcast": "broadcast",
    "logs": "oom",
    "gpu_memory": "memory",
    "rehearse": "rehearsal",
    "baseline": "changes",
}


def complete_check_ids(ctx: click.Context, parameter: click.Parameter, start: str) -> list[str]:
    from ..checking.registry import registered_checks

    return [check.id for check in registered_checks() if check.id.startswith(start)]


_PATH = click.Path(readable=False)
_IDS: dict[str, Any] = {"metavar": "ID", "multiple": True, "shell_complete": complete_check_ids}
_BROADCAST_HELP = (
    "Send weights to that server instead of a throwaway one. Only for a server that is not training yet: "
    "nothing tells for certain whether a trainer is attached, and one that is would be cut off."
)
_REHEARSE_HELP = (
    "Run the job's own Python code for one tiny step, on a small random model, with no GPU. Its writes go to scratch "
    "and trackers are off, but its own network calls, such as a reward's, are made."
)
_OPTIONS = (
    click.option(
        "--script",
        type=_PATH,
        metavar="FILE",
        help="The job: a script, a SkyPilot task, a Kubernetes manifest or a notebook.",
    ),
    click.option(
        "--level",
        type=click.Choice([level.value for level in Level]),
        help="static: settings and versions. quick: also this machine. full: also torch, collectives and a broadcast.",
    ),
    click.option("--rehearse", is_flag=True, default=None, help=_REHEARSE_HELP),
    click.option("--only", help="Run only these checks; repeatable or comma-separated.", **_IDS),
    click.option("--skip", help="Leave these checks out; likewise.", **_IDS),
    click.option("--python", type=_PATH, help="The job's interpreter. Default: the command's, else python on PATH."),
    click.option("--port", "ports", metavar="N", multiple=True, help="A port that the job will listen on; repeatable."),
    click.option("--server", metavar="URL", help="A rollout server that should be up now. It is only read from."),
    click.option("--wait", metavar="SECONDS", help="Wait this long for a server that is still loading."),
    click.option("--broadcast", is_flag=True, default=None, help=_BROADCAST_HELP),
    click.option("--model", type=_PATH, metavar="PATH_OR_NAME", help="The model."),
    click.option("--gpus", metavar="N", help="The GPUs that the job needs on this node."),
    click.option("--tp", metavar="N", help="The rollout engine's tensor-parallel size."),
    click.option("--pp", metavar="N", help="The rollout engine's pipeline-parallel size."),
    click.option("--executor", metavar="NAME", help="vLLM's distributed executor, such as mp or ray."),
    click.option("--gpu-memory", metavar="GIB", help="The memory of one GPU, where the cards are elsewhere."),
    click.option("--log", "logs", type=_PATH, metavar="FILE", multiple=True, help="An earlier run's log; repeatable."),
    click.option("--baseline", type=_PATH, metavar="FILE", help="The JSON report of a run that worked: what differs?"),
    click.option("--cluster", type=click.Choice(CLUSTERS), help="Check every node of the allocation."),
    click.option("--mid-job", is_flag=True, default=None, help="Parts of the job may be running already."),
    click.option("--ignore", metavar="CAUSE", multiple=True, help="Silence a cause; repeatable or comma-separated."),
    click.option("--strict", is_flag=True, default=None, help="Warnings and errors fail."),
    click.option("--timeout", metavar="SECONDS", help="Deadline for all checks. Default: 60, or 600 at full."),
    click.option("--verbose", is_flag=True, default=None, help="Fold nothing: list each skipped check and why."),
    click.option("--format", type=click.Choice(FORMATS), help="The report's format. Default: text."),
    click.option("--output", type=_PATH, metavar="FILE", help="Write the report to this file, atomically."),
    click.option("--config", type=_PATH, metavar="FILE", help="Settings file. Default: rldoctor.toml, if it is here."),
    click.argument("command", nargs=-1, type=click.UNPROCESSED, metavar="[-- COMMAND]"),
)


def check_options(function: F) -> F:
    for option in reversed(_OPTIONS):
        function = option(function)
    return function


def run_with_progress(settings: Mapping[str, Any]) -> CheckReport:
    options = options_from(settings)
    if "output" in settings:
        require_writable(settings["output"])
    # Whatever a plug-in prints goes to standard error.
    with contextlib.redirect_stdout(sys.stderr):
        if not terminal.is_terminal(sys.stderr):
            return run_options(options)
        from .live import LiveChecks

        with LiveChecks() as live:
            return run_options(options, live.progress, live.add_result)


def deliver(report: CheckReport, settings: Mapping[str, Any], stream: TextIO | None) -> None:
    """Print or write the report. With --output, the chosen format goes to the file and people still get the text."""
    chosen, output = settings.get("format", "text"), settings.get("output")
    asked_for = [*settings.get("only", ()), *(check for option, check in _ASKS_FOR.items() if settings.get(option))]
    text = partial(check_text.render, report, verbose=settings.get("verbose", False), asked_for=asked_for)
    if chosen == "text" or output:
        terminal.show(text(terminal.wants_colour(stream), terminal.width(stream)), stream)
    if chosen != "text" or output:
        whole = text(verbose=True) if chosen == "text" else _module_of(chosen).render(report)
        if output:
            write_report(output, whole + "\n")
        else:
            terminal.show(whole, stream)


def _module_of(form: str) -> ModuleType:
    return import_module(f"..report.check_{form}", __package__)

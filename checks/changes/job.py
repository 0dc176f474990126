"""How the job itself and its machine differ from the baseline's."""

import re
from collections.abc import Mapping
from dataclasses import asdict

from rldoctor.plugin import Context, Finding, Level
from rldoctor.plugin.machine import Snapshot
from rldoctor.plugin.rules import process_rows

from .baseline import Baseline
from .differences import Difference, differences, told

# Settings that name a run or say where it writes, and so differ every time.
_INCIDENTAL = re.compile(r"(run|experiment|project)_name|output_dir|local_dir|logging_dir|save_path|wandb")
# A report at `static` leaves these out.
_OF_THE_SHELL = re.compile(r"(?i).*_(proxy|visible_devices)")


def job_changes(baseline: Baseline, now: Snapshot, level: Level) -> list[Finding]:
    then = baseline.snapshot
    names = [name for name in now["processes"] if name in then["processes"]]
    same_view = (baseline.level == Level.STATIC) == (level is Level.STATIC)
    findings = told("Processes", [one.name + (" is gone" if one.then else " is new") for one in _processes(then, now)])
    for name in names:
        whose = f" of the {name}" if len(names) > 1 else ""
        findings += _of_process(then["processes"][name], now["processes"][name], whose, same_view)
    if "machine" in then and "machine" in now:
        findings += told("Machine", differences(then["machine"], now["machine"]))
    return findings


def _processes(then: Snapshot, now: Snapshot) -> list[Difference]:
    return differences(*(dict.fromkeys(snapshot["processes"], "runs") for snapshot in (then, now)))


def _of_process(then: Snapshot, now: Snapshot, whose: str, same_view: bool) -> list[Finding]:
    before, after = ({**one["defaults"], **one["settings"]} for one in (then, now))
    settings = differences(before, after, {**now["settings"], **then["settings"]})
    settings.sort(key=lambda one: bool(_INCIDENTAL.search(one.name)))
    values = {(one.then, one.now) for one in settings}
    launch = [one for one in differences(then["launch"], now["launch"]) if (one.then, one.now) not in values]
    files = [one.name for one in _in_both(then["files"], now["files"])]
    variables = differences(then["variables"], now["variables"])
    return [
        *told(f"Settings{whose}", [*launch, *settings]),
        *told(f"Files{whose} that differ", files),
        *told(f"Defaults{whose}", _in_both(then["defaults"], now["defaults"])),
        *told(f"Variables{whose}", [one for one in variables if same_view or not _OF_THE_SHELL.fullmatch(one.name)]),
    ]


def _in_both(then: Mapping[str, str], now: Mapping[str, str]) -> list[Difference]:
    return differences(then, now, [name for name in now if name in then])


def row_changes(baseline: Baseline, context: Context) -> list[Finding]:
    """Compare each process's GPUs and layout, which is all that a report without a snapshot says of the job."""
    has_job = context.options.script or context.options.command
    now = {row.process: asdict(row) for row in process_rows(context.job)} if has_job else {}
    changed = [
        f"the {name}'s {one}"
        for row in baseline.rows
        if (name := row.get("process")) in now
        for one in differences(row, now[name], ("gpus", "layout"))
    ]
    return told("The job", changed)

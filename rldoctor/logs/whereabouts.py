"""Say which process an event befell, on which host, and in which phase."""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from ..causes import Phase, Role
from .events import Event, Grade
from .lines import Line, Writer
from .logfile import LogFile
from .phases import phase_of

_REMOTE_CALL = re.compile(r"ray::(?P<name>\w+)[\w.]*\(\) \(pid=(?P<pid>\d+), ip=(?P<host>[\w.:]+)")
# How launchers, Ray and the kernel name the process that died.
_VICTIMS = (
    r"Killed process (?P<pid>\d+) \((?P<name>[^)]{1,40})\)",
    r"task=(?P<name>[^,]{1,40}),pid=(?P<pid>\d+)",
    r"\(IP: (?P<host>[\w.:]+),.{0,600}?pid=(?P<pid>\d+)",
    r"(?:Worker IP address: (?P<host>[\w.:]+) .{0,60})?Worker PID: (?P<pid>\d+)",
    r"(?:host +: (?P<host>\S+)\n)?rank +: (?P<rank>\d+) .*\nexitcode +: (?!-15)",
    r"local_rank: (?P<rank>\d+) \(pid: \d+\)",
    r"class_name: (?:\S*\.)?(?P<name>\w+)\n(?:.*\n){0,3}?pid: (?P<pid>\d+)(?:\n(?:.*\n){0,3}?ip: (?P<host>\S+))?",
    r"srun: error: (?P<host>[\w.-]+): tasks? (?P<task>\d+)",
    r"\*\*\* (?:JOB|STEP) \S+ ON (?P<host>\S+)",
    r"line \d+: +(?P<pid>\d+) (?:Killed|Segmentation|Aborted|Bus error)",
    r"[Ww]orker (?:proc )?(?P<name>[\w-]+) (?:pid (?P<pid>\d+) )?died",
)
_LAUNCHERS_PID = re.compile(r"\(pid: (\d+)\)|received by PID (\d+)")
_LONGEST_TABLE = 400
_SRUN_TASK = re.compile(r"srun: error: ([\w.-]+): task (\d+):")
_RANK_IN_TEXT = re.compile(r"\bRank (\d+)\]")
_FILE_NAMES = re.compile(
    r"attempt_\d+/(?P<rank>\d+)/[^/]+$|rank[_-]?(?P<rank_too>\d+)\D*$|worker-\w+-\w+-(?P<pid>\d+)\.(?:err|out)"
)
_HOST_OF_RANK = re.compile(r"comm \w+ rank (\d+) n[rR]anks")


class Place(NamedTuple):
    process: str | None = None
    host: str | None = None
    phase: Phase | None = None


class Who(NamedTuple):
    """A process, as far as a line tells."""

    # How a report names it; None if the line doesn't say.
    name: str | None = None
    host: str | None = None
    # "rank 3", "task 3" or "pid 41": what other lines, which may give its host, call it.
    key: str = ""


class Whereabouts:
    def __init__(self, files: Sequence[LogFile]) -> None:
        self._files = files

    def place(self, event: Event) -> Place:
        who = identify(event)
        host = who.host or (self._hosts.get(who.key) if who.key else None)
        return Place(who.name, None if host in ("0.0.0.0", "127.0.0.1") else host, phase_of(event, who.name))

    @cached_property
    def _hosts(self) -> dict[str, str]:
        """The hosts by "rank N" and "pid N", from NCCL's lines, Ray's, and torchrun's table of failures."""
        hosts: dict[str, str] = {}
        for file in self._files:
            listed = ""
            for line in file.lines:
                if line.host:
                    hosts.setdefault(f"pid {line.pid}" if line.pid else line.label, line.host)
                    if rank := _HOST_OF_RANK.search(line.message):
                        hosts.setdefault(f"rank {rank[1]}", line.host)
                if "ray::" in line.message and (call := _REMOTE_CALL.search(line.message)):
                    hosts[f"pid {call['pid']}"] = call["host"]
                elif task := _SRUN_TASK.match(line.message):
                    hosts[f"task {task[2]}"] = task[1]
                elif line.message.startswith("host  "):
                    listed = line.message.rpartition(" ")[2]
                elif line.message.startswith("rank  ") and listed and (rank := re.search(r"\d+", line.message)):
                    hosts[f"rank {rank[0]}"] = listed
        return hosts


def identify(event: Event) -> Who:
    """Name the process that an event befell, which need not be the one that printed it."""
    line = event.line
    own = [each.message[:4000] for each in (event.traceback.lines if event.traceback else [line])]
    calls = [call for text in own if "ray::" in text for call in _REMOTE_CALL.finditer(text)]
    if victim := _reported_victim(event, own, is_remote=bool(calls)):
        return victim._replace(host=victim.host or line.host or None)
    if calls:
        return _who(calls[-1].groupdict())
    # SGLang names the process on a traceback's first line only.
    return _writer_of(line if line.label else event.first_line, event.file)


def _reported_victim(event: Event, own: list[str], is_remote: bool) -> Who | None:
    """Find the process whose death the event tells of, or that a launcher names just after it."""
    line, file = event.line, event.file
    is_report = line.writer in (Writer.LAUNCHER, Writer.KERNEL, Writer.RAY) or event.role is Role.KILL
    is_unnamed = not (line.label or is_remote or event.grade is Grade.SYMPTOM)
    if not (is_report or is_unnamed or "died" in line.message):
        return None
    # A name before a traceback is that of an earlier command's process.
    after = "\n".join(each.message[:4000] for each in file.lines[line.index : line.index + 13])
    around = file.context(line) if is_report else after if event.traceback else ""
    return next(filter(None, map(_victim, (_table_entry(event), "\n".join(own), around))), None)


def _writer_of(line: Line, file: LogFile) -> Who:
    host = line.host or None
    if line.label and line.rank is not None and line.writer is Writer.WORKER:
        return Who(f"rank {line.rank}, {line.label}", host, f"rank {line.rank}")
    if line.label:
        return Who(line.label, host, f"pid {line.pid}" if line.pid else line.label)
    if rank := _RANK_IN_TEXT.search(line.message, 0, 200):
        return _who({"rank": rank[1], "host": host})
    found = _FILE_NAMES.search(file.name)
    return _who({"rank": rank_by_file(file), "pid": found and found["pid"], "host": host})


def rank_by_file(file: LogFile) -> str | None:
    """Return the rank that the file's name gives."""
    found = _FILE_NAMES.search(file.name)
    return found and (found["rank"] or found["rank_too"])


def _table_entry(event: Event) -> str:
    """Find the process in torchrun's table of failures, which has its global rank and its host."""
    if found := _LAUNCHERS_PID.search(event.line.message, 0, 500):
        lines, ending = event.file.lines, f"(pid: {found[1] or found[2]})"
        for index in range(max(event.line.index - 3, 2), min(event.line.index + _LONGEST_TABLE, len(lines))):
            if lines[index].message.startswith("exitcode") and ending in lines[index].message:
                return "\n".join(line.message for line in lines[index - 2 : index + 1])
    return ""


def _victim(text: str) -> Who | None:
    found = next(filter(None, (re.search(pattern, text) for pattern in _VICTIMS)), None) if text else None
    return _who(found.groupdict()) if found else None


def _who(fields: Mapping[str, str | None]) -> Who:
    host, name, pid = fields.get("host"), fields.get("name"), fields.get("pid")
    for kind in ("rank", "task"):
        if number := fields.get(kind):
            return Who(f"{kind} {int(number[:9])}", host, f"{kind} {int(number[:9])}")
    key = f"pid {pid}" if pid else ""
    return Who(f"{name} ({key})" if name and key else name or key or None, host, key)

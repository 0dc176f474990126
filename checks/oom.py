"""Has this job, or this machine, run out of memory lately?"""

import math
import re
from collections.abc import Iterator, Sequence

from rldoctor.plugin import Check, Context, Evidence, Finding, Outcome, Severity, count, duration, listing
from rldoctor.plugin.machine import read_cgroup, recent_kernel_lines

_CAUSES = ("gpu-oom", "host-oom")
_RECENT_S = 6 * 3600
_KILL = re.compile(r"(?P<group>Memory cgroup )?[Oo]ut of memory.*?: Killed process \d+ \((?P<name>.*?)\)")
_FIX = """\
See what holds the memory now, and give the job more RAM or have it keep less there (CPU offload, data-loader workers):
  ps -eo pid,user,rss,cmd --sort=-rss | head"""


def run(context: Context) -> Outcome:
    findings, read, empty = _read_logs(context.options.logs, context.options.cause_folders)
    kernel_lines = recent_kernel_lines(_RECENT_S)
    group_kills = read_cgroup().oom_kills
    findings += _kills_here(kernel_lines or [], group_kills or 0)
    looked = [
        *([count(read, "log")] if read else []),
        *([f"the last {duration(_RECENT_S)} of the kernel log"] if kernel_lines is not None else []),
        *(["this cgroup's counters"] if group_kills is not None else []),
    ]
    if warnings := [finding for finding in findings if finding.severity is Severity.WARN]:
        kinds = {"gpu-oom": "GPU memory", "host-oom": "RAM"}
        return Outcome(f"{listing(dict.fromkeys(kinds[each.cause] for each in warnings))} ran out before", findings)
    if empty and not read:
        return Outcome.skip(f"nothing to read in {listing(empty)}: it is empty", findings)
    if not looked:
        return Outcome.skip("the kernel log and cgroup can't be read here; name an earlier run's log with --log")
    return Outcome(f"no {'fatal or recent ' if findings else ''}out-of-memory error in {listing(looked)}", findings)


def _read_logs(paths: Sequence[str], cause_folders: Sequence[str]) -> tuple[list[Finding], int, list[str]]:
    """The findings, how many logs were read, and which were empty. Each log may be another run's."""
    if not paths:
        return [], 0, []
    from rldoctor.plugin.causes import EmptyLogError, explain_paths

    findings: dict[tuple[str, str], Finding] = {}
    empty = []
    for path in paths:
        try:
            explanation = explain_paths([path], cause_folders=cause_folders)
        except EmptyLogError:
            empty.append(path)
            continue
        # After any failure a launcher kills what is left, which looks like a kill for memory.
        symptoms = [each for each in explanation.symptoms if each.cause != "host-oom"]
        for each in (explanation.root_cause, *explanation.other, *symptoms):
            if each and each.cause in _CAUSES:
                severity = Severity.WARN if each.is_failure else Severity.INFO
                outlook = " With the same settings it is likely to happen again." if each.is_failure else ""
                message = f"In an earlier run: {each.message}{outlook}"
                findings.setdefault((path, each.cause), Finding(each.cause, severity, message, each.evidence, each.fix))
    return list(findings.values()), len(paths) - len(empty), empty


def _kills_here(kernel_lines: list[str], group_kills: int) -> Iterator[Finding]:
    """A kill at another cgroup's limit says nothing of the memory that this job will have."""
    kills = [kill for line in reversed(kernel_lines) if (kill := _KILL.search(line))]
    kills = [kill for kill in kills if group_kills or not kill["group"]]
    counter = [Evidence(f"this cgroup's oom_kill counter is {group_kills}")] if group_kills else []
    if kills:
        where = "at a cgroup's memory limit" if kills[0]["group"] else "because this machine ran out of RAM"
        message = (
            f"In the last {duration(_RECENT_S)} the kernel killed {count(len(kills), 'process', 'processes')}, "
            f"most recently {kills[0]['name']}, {where}. If it kills a rank, the others see only a closed connection."
        )
        evidence = [Evidence(f"kernel log: {kill.string}") for kill in kills[:3]]
        yield Finding("host-oom", Severity.WARN, message, evidence + counter, _FIX)
    elif group_kills:
        # The counter has no dates, but the kernel log may show that the kills are old.
        is_old = any(map(_KILL.search, recent_kernel_lines(math.inf) or []))
        message = f"The kernel has killed {count(group_kills, 'process', 'processes')} of this cgroup for memory" + (
            f", none in the last {duration(_RECENT_S)}." if is_old else ". The job will run under the same limit."
        )
        yield Finding("host-oom", Severity.INFO if is_old else Severity.WARN, message, counter, _FIX)


check = Check("oom", "Out-of-memory errors in earlier runs and on this machine", run)

"""Where each process of a stuck job is, grouped so that the odd one shows."""

import contextlib
import json
import os
import shutil
import sys
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import psutil

from ..children.workspace import Workspace
from ..core.deadline import Deadline
from ..core.text import count, one_line

_FRAMES = 6
_MOST_NAMED = 8


@dataclass(frozen=True)
class _Sighting:
    name: str
    program: str
    state: str
    stack: tuple[str, ...]
    sockets: str
    waits_for_children: bool


def describe_stuck(processes: Sequence[psutil.Process], workspace: Workspace) -> str:
    spy = shutil.which("py-spy") or shutil.which("py-spy", path=os.path.dirname(sys.executable))
    with ThreadPoolExecutor(8) as pool:
        seen = pool.map(lambda process: _look_at(process, spy, workspace), processes)
    groups: dict[tuple[bool, str, str, tuple[str, ...]], list[_Sighting]] = {}
    for one in filter(None, seen):
        groups.setdefault((one.waits_for_children, one.program, one.state, one.stack), []).append(one)
    lines = []
    for _, members in sorted(groups.items(), key=lambda group: (group[0][0], len(group[1]), "stop" not in group[0][2])):
        first = members[0]
        names = ", ".join(one.name for one in members[:_MOST_NAMED]) + (", ..." if members[_MOST_NAMED:] else "")
        lines.append(f"  {count(len(members), 'process', 'processes')} {first.state}: {names}")
        lines += [f"      {one_line(text, 160)}" for text in (first.program, *first.stack, first.sockets) if text]
    if not any(stack for *_, stack in groups):
        lines.append(f"  For Python stacks, {'allow py-spy to attach (SYS_PTRACE)' if spy else 'pip install py-spy'}.")
    return "\n".join(lines)


def _look_at(process: psutil.Process, spy: str | None, workspace: Workspace) -> _Sighting | None:
    try:
        facts = process.as_dict(["cmdline", "name", "status", "environ"])
        children = process.children()
    except psutil.Error:
        return None
    rank = (facts["environ"] or {}).get("RANK")
    is_rank = rank is not None and rank.isdecimal()
    program, *arguments = facts["cmdline"] or [facts["name"] or "?"]
    stack = _python_stack(spy, process.pid, workspace) if spy else ()
    return _Sighting(
        f"rank {rank} (pid {process.pid})" if is_rank else f"pid {process.pid}",
        " ".join([os.path.basename(program), *arguments[:2]]),
        _state(process.pid, facts["status"] or "running", has_stack=bool(stack)),
        stack,
        _sockets(process),
        bool(children) and not is_rank,
    )


def _state(pid: int, status: str, has_stack: bool) -> str:
    if status in (psutil.STATUS_SLEEPING, psutil.STATUS_DISK_SLEEP) and not has_stack:
        with contextlib.suppress(OSError):
            if (waiting_in := Path(f"/proc/{pid}/wchan").read_text()) not in ("", "0"):
                return f"{status} in {waiting_in}"
    return status


def _python_stack(spy: str, pid: int, workspace: Workspace) -> tuple[str, ...]:
    """The main thread's innermost frames. py-spy only reads, and does not pause the process."""
    try:
        child = workspace.spawn([spy, "dump", "--json", "--nonblocking", "--pid", str(pid)], os.environ)
        child.wait(Deadline.after(10))
        child.stop()
        threads = json.loads(child.output())
        main = next((one for one in threads if one.get("thread_name") == "MainThread"), threads[-1])
        frames = main["frames"][:_FRAMES]
        return tuple(f"in {frame['name']} ({frame['short_filename']}:{frame['line']})" for frame in frames)
    except (OSError, ValueError, LookupError, TypeError):
        return ()


def _sockets(process: psutil.Process) -> str:
    try:
        connections = process.net_connections("tcp")
    except (psutil.Error, OSError):
        return ""
    words = {
        psutil.CONN_LISTEN: "listening on",
        psutil.CONN_SYN_SENT: "connecting to",
        psutil.CONN_CLOSE_WAIT: "left by",
    }
    ends = Counter(
        f"{words.get(one.status, 'connected to')} {':'.join(map(str, one.raddr or one.laddr))}" for one in connections
    )
    listed = sorted(ends, key=lambda text: text.startswith("connected"))
    return "; ".join(listed[:4]) + (f"; and {len(listed) - 4} more" if listed[4:] else "")

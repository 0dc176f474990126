"""Who a process is. Whatever is hidden from this user is left out."""

import contextlib
import os
import pwd
import time
from collections.abc import Iterable
from dataclasses import dataclass, field

from ..core.text import duration, one_line

_FIRST_PID_NAMESPACE = "pid:[4026531836]"


@dataclass(frozen=True)
class ProcessInfo:
    pid: int | None
    user: str | None = None
    command: str = ""
    age_s: float | None = None
    environ: dict[str, str] = field(default_factory=dict, repr=False, compare=False)

    def describe(self) -> str:
        if self.pid is None:
            ours = self.user in (None, user_name(os.getuid()))
            return "a process that cannot be seen from here" if ours else f"a process of another user ({self.user})"
        age = None if self.age_s is None else f"started {duration(max(1, self.age_s))} ago"
        facts = filter(None, [self.user and f"user {self.user}", age, one_line(self.command, 120)])
        return f"pid {self.pid} ({', '.join(facts)})"


def user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return f"uid {uid}"


def process_info(pid: int) -> ProcessInfo | None:
    import psutil

    try:
        facts = psutil.Process(pid).as_dict(["username", "name", "cmdline", "create_time", "environ"])
    except (psutil.Error, OSError, ValueError):
        return None
    program, *arguments = facts["cmdline"] or [facts["name"] or ""]
    command = " ".join([os.path.basename(program), *arguments]).strip()
    age = time.time() - facts["create_time"] if facts["create_time"] else None
    return ProcessInfo(pid, facts["username"], command, age, facts["environ"] or {})


def with_descendants(pids: Iterable[int]) -> set[int]:
    import psutil

    family = set(pids)
    for pid in list(family):
        with contextlib.suppress(psutil.Error, OSError):
            family.update(child.pid for child in psutil.Process(pid).children(recursive=True))
    return family


def shares_the_hosts_pids() -> bool:
    """Whether we see the host's pids, so that one from the GPU driver means the same process here."""
    try:
        return os.readlink("/proc/self/ns/pid") == _FIRST_PID_NAMESPACE
    except OSError:
        return False

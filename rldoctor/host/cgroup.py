"""The limits of this process's control group, in version 1 or 2. A parent's limit binds too, so the tightest counts."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

# Version 1 writes "no limit" as a number near 2**63.
_UNLIMITED = 1 << 60


@dataclass(frozen=True)
class Cgroup:
    """Our cgroup's limits, and the use of the group that sets each. None: there is none, or it can't be read."""

    memory_limit: int | None = None
    memory_used: int | None = None  # without the page cache, which the kernel gives back
    cpus: float | None = None  # the quota; a cpuset shows in the scheduler affinity
    pids_limit: int | None = None
    pids_used: int | None = None
    oom_kills: int | None = None


def read_cgroup(root: Path = Path("/")) -> Cgroup:
    """Read our cgroup's limits. `root` is where to look for /proc and /sys."""
    memory = _folders(root, "memory")
    memory_limit, memory_group = _tightest(memory, "memory.max", "memory.limit_in_bytes")
    pids_limit, pids_group = _tightest(_folders(root, "pids"), "pids.max")
    kills = (_counters(folder, "memory.events", "memory.oom_control").get("oom_kill") for folder in memory)
    return Cgroup(
        memory_limit=memory_limit,
        memory_used=_memory_used(memory_group) if memory_group else None,
        cpus=min(filter(None, map(_cpu_quota, _folders(root, "cpu"))), default=None),
        pids_limit=pids_limit,
        pids_used=_number(pids_group, "pids.current") if pids_group else None,
        oom_kills=next((number for number in kills if number is not None), None),
    )


def _folders(root: Path, controller: str) -> list[Path]:
    """Our group's folder, then its parents', as far as they are mounted."""
    rows = [line.split(":", 2) for line in _read(root, "proc/self/cgroup").splitlines()]
    groups = {name: row[2] for row in rows if len(row) == 3 for name in row[1].split(",")}
    in_version_1 = controller in groups
    group = PurePosixPath(groups.get(controller if in_version_1 else "", "/"))
    for kind, options, shown, mount_point in _mounts(root):
        if (kind == "cgroup" and controller in options) if in_version_1 else kind == "cgroup2":
            # A container often has its own group mounted as the top, while /proc still gives the host's path.
            inside = group.relative_to(shown) if group.is_relative_to(shown) else PurePosixPath()
            folders = (root / mount_point.lstrip("/") / path for path in (inside, *inside.parents))
            return [folder for folder in folders if ".." not in folder.parts and os.path.isdir(folder)]
    return []


def _mounts(root: Path) -> Iterator[tuple[str, list[str], str, str]]:
    """List the cgroup mounts, latest first, since a later mount hides an earlier one."""
    for line in reversed(_read(root, "proc/self/mountinfo").splitlines()):
        if match := re.fullmatch(r"\S+ \S+ \S+ (\S+) (\S+) .* - (cgroup2?) \S* (\S+)", line):
            yield match[3], match[4].split(","), match[1], match[2]


def _tightest(folders: list[Path], *names: str) -> tuple[int | None, Path | None]:
    """The lowest limit and the group that sets it; with no limit, our own group."""
    limits = [(limit, folder) for folder in folders if (limit := _number(folder, *names)) is not None]
    return min(limits) if limits else (None, next(iter(folders), None))


def _memory_used(folder: Path) -> int | None:
    used = _number(folder, "memory.current", "memory.usage_in_bytes")
    stat = _counters(folder, "memory.stat")
    cache = sum(stat.get(f"total_{name}", stat.get(name, 0)) for name in ("inactive_file", "active_file"))
    return None if used is None else max(0, used - cache)


def _cpu_quota(folder: Path) -> float | None:
    words = _read(folder, "cpu.max").split() or [_read(folder, "cpu.cfs_quota_us"), _read(folder, "cpu.cfs_period_us")]
    if len(words) == 2 and all(word.isdecimal() for word in words) and int(words[1]):
        return int(words[0]) / int(words[1])
    return None


def _number(folder: Path, *names: str) -> int | None:
    text = _read(folder, *names)
    return int(text) if text.isdecimal() and int(text) < _UNLIMITED else None


def _counters(folder: Path, *names: str) -> dict[str, int]:
    return {name: int(number) for name, number in re.findall(r"(?m)^(\w+) (\d+)$", _read(folder, *names))}


def _read(folder: Path, *names: str) -> str:
    """The first of these files that can be read."""
    for name in names:
        try:
            return os.fsdecode((folder / name).read_bytes()).strip()
        except OSError:
            continue
    return ""

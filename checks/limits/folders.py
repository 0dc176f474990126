"""Room and write access where the job writes: shared memory, checkpoints, caches and temporary files."""

import errno
import os
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from rldoctor.plugin import (
    Context,
    Deadline,
    Evidence,
    Finding,
    Origin,
    PathUse,
    Process,
    Role,
    Severity,
    Value,
    Word,
    call_within,
    known,
    known_variables,
    listing,
    size,
)
from rldoctor.plugin.machine import FULL, Disk, inspect_disk, place_of
from rldoctor.plugin.readers import assignment

from .demand import Demand

CAUSE = "disk-full"
SHM = "/dev/shm"
_MIB, _GIB = 1 << 20, 1 << 30
_DOCKER_SHM = 64 * _MIB
# Ray puts `/ray/session_<date>_<pid>/sockets/plasma_store` under its folder, and a socket's path holds 107 bytes.
_LONGEST_RAY_FOLDER = 107 - 68
_RAY_FULLEST = 0.95
# The variables that move each cache, the first set one winning, and its place under the home folder.
_CACHES = {
    "the Hugging Face cache": (("HF_HOME",), ".cache/huggingface"),
    "vLLM's cache": (("VLLM_CACHE_ROOT",), ".cache/vllm"),
    "Triton's cache": (("TRITON_CACHE_DIR", "TRITON_HOME"), ".triton"),
}


class Use(Word):
    SHARED_MEMORY = "shared memory"
    CHECKPOINT = "checkpoints"
    CACHE = "caches"
    TEMPORARY = "temporary files"
    RAY = "Ray's temporary files"


@dataclass(frozen=True)
class Place:
    use: Use
    what: str
    path: str
    origin: Origin  # the setting that moves it
    wanted: int = _GIB
    vital: bool = False  # the job dies if it can't write here


Inspected = list[tuple[Place, Disk | None]]  # None: the file system does not answer


def places(context: Context) -> list[Place]:
    processes = sorted(context.job.local_processes, key=lambda process: process.role is not Role.TRAINER)
    found = [Place(Use.SHARED_MEMORY, Use.SHARED_MEMORY, SHM, Origin(SHM))] if os.path.isdir(SHM) else []
    for process in processes:
        found += _checkpoints(context, process)
    for process in [process for process in processes if process.role is not Role.OTHER] or processes[:1]:
        found += _caches(process)
        found += _place(process, Use.TEMPORARY, Use.TEMPORARY, ("TMPDIR",), "/tmp")
        if process.needs_ray or context.options.cluster == "ray":
            found += _place(process, Use.RAY, Use.RAY, ("RAY_TMPDIR", "TMPDIR"), "/tmp")
    return list({(place.what, place.path): place for place in found}.values())


def _checkpoints(context: Context, process: Process) -> Iterator[Place]:
    first_node = not place_of(context.host.environ).rank  # the others may write nothing
    for entry in process.paths:
        path = known(entry.path)
        if entry.use is PathUse.OUTPUT and path and "://" not in path and (process.cwd or os.path.isabs(path)):
            path = os.path.join(process.cwd or "", os.path.expanduser(path))
            wanted = _checkpoint_size(process, context.deadline)
            vital = first_node and not (process.conditional or entry.path.origin.default)
            yield Place(Use.CHECKPOINT, Use.CHECKPOINT, path, entry.path.origin, wanted, vital)


def _checkpoint_size(process: Process, deadline: Deadline) -> int:
    """The least that a checkpoint takes: the weights in 16 bits, unless only an adapter is trained."""
    from rldoctor.plugin.rules import model_on_disk

    def parameters() -> int:
        model = model_on_disk(process)
        return (model and model.parameters) or 0

    if not process.training or known(process.training.lora_rank) != 0:
        return _GIB
    try:
        return 2 * call_within(deadline.within(3, share=0.2), parameters) or _GIB
    except TimeoutError:
        return _GIB


def _caches(process: Process) -> Iterator[Place]:
    env = known_variables(process.env)
    home = env.get("HOME") or os.path.expanduser("~")
    for what, (variables, under_home) in _CACHES.items():
        default = os.path.join(home, under_home)
        if env.get("XDG_CACHE_HOME") and under_home.startswith(".cache/"):
            default = os.path.join(env["XDG_CACHE_HOME"], under_home.removeprefix(".cache/"))
        yield from _place(process, Use.CACHE, what, variables, default)


def _place(process: Process, use: Use, what: str, variables: Sequence[str], default: str) -> Iterator[Place]:
    given = (process.env[name] for name in variables if name in process.env and process.env[name].value != "")
    path = next(given, Value(default, Origin(""))).value
    if path:
        yield Place(use, what, os.path.join(process.cwd or "", os.path.expanduser(path)), Origin(variables[0]))


def inspect(wanted: Sequence[Place], deadline: Deadline) -> Inspected:
    disks: dict[str, Disk | None] = {}
    for path in dict.fromkeys(place.path for place in wanted):
        try:
            disks[path] = call_within(deadline.within(5, share=0.15), partial(inspect_disk, path))
        except OSError:
            disks[path] = None
    return [(place, disks[place.path]) for place in wanted]


def describe(inspected: Inspected) -> list[str]:
    least: dict[bool, int] = {}
    for place, disk in inspected:
        if disk and disk.free is not None:
            is_shm = place.use is Use.SHARED_MEMORY
            least[is_shm] = min(disk.free, least.get(is_shm, disk.free))
    return [f"{size(free)} free {'in /dev/shm' if is_shm else 'on disk'}" for is_shm, free in least.items()]


def judge(inspected: Inspected, demand: Demand) -> Iterator[Finding]:
    troubles: dict[tuple[str, int | None], Inspected] = {}
    for place, disk in inspected:
        if place.use is Use.SHARED_MEMORY:
            yield from _shared_memory(disk, demand)
        elif trouble := _trouble(place, disk):
            troubles.setdefault((trouble, disk.device if disk else None), []).append((place, disk))
        if place.use is Use.RAY and len(os.fsencode(place.path)) > _LONGEST_RAY_FOLDER:
            yield _long_ray_folder(place)
    for (trouble, _), group in troubles.items():
        yield _unfit(trouble, group, inspected, demand)


def _trouble(place: Place, disk: Disk | None) -> str | None:
    if disk is None:
        return "does not answer, like a dead network mount"
    if disk.out_of_inodes:
        return "has no inodes left"
    if error := disk.write_error:
        full = "is over its quota" if error.errno == errno.EDQUOT else "is full"
        return full if error.errno in FULL else f"cannot be written to ({error.strerror})"
    if disk.free is None or not disk.total:
        return None
    if disk.free < place.wanted:
        return f"has only {size(disk.free)} free"
    if place.use is Use.RAY and 1 - disk.free / disk.total > _RAY_FULLEST:
        return "is over 95% full, at which Ray stops spilling objects"
    return None


def _unfit(trouble: str, group: Inspected, inspected: Inspected, demand: Demand) -> Finding:
    doomed = not demand.elsewhere and any(
        place.vital and disk and (disk.write_error or disk.out_of_inodes) for place, disk in group
    )
    first, disk = group[0]
    evidence = [
        Evidence(
            f"{place.what}: {place.path}"
            + (f", one of which takes about {size(place.wanted)}" if place.wanted != _GIB else ""),
            place.origin.file,
            place.origin.line,
        )
        for place, _ in group
    ]
    moves = dict.fromkeys(f"  {_move(place.origin, _elsewhere(inspected, place))}" for place, _ in group)
    return Finding(
        CAUSE,
        Severity.FAIL if doomed else Severity.WARN,
        f"{disk.folder if disk else first.path} {trouble}, so the job {'will' if doomed else 'may'} fail to write"
        f" {listing(dict.fromkeys(place.what for place, _ in group))}.",
        evidence,
        "\n".join(["Mend that, or write elsewhere:", *moves]),
    )


def _elsewhere(inspected: Inspected, place: Place) -> str:
    """Suggest another path for this place, under the roomiest folder that is known to be sound."""
    sound = [
        (disk.free or 0, disk.folder)
        for other, disk in inspected
        if disk and other.use is not Use.SHARED_MEMORY and not _trouble(place, disk) and not _trouble(other, disk)
    ]
    name = os.path.basename(place.path.rstrip("/")).lstrip(".")
    folder = max(sound)[1] if sound else "/var/tmp"
    return folder if place.use in (Use.TEMPORARY, Use.RAY) else os.path.join(folder, name)


def _move(origin: Origin, path: str) -> str:
    return f"export {origin.setting}={shlex.quote(path)}" if origin.setting.isupper() else assignment(origin, path)


def _long_ray_folder(place: Place) -> Finding:
    return Finding(
        "ray-cluster",
        Severity.WARN,
        f"Ray's sockets would go under {place.path}, which makes their paths too long, so Ray may refuse to start.",
        [Evidence(f"the folder's path has {len(os.fsencode(place.path))} bytes; {_LONGEST_RAY_FOLDER} are safe")],
        "Use a shorter one:\n  export RAY_TMPDIR=/tmp",
    )


def _shared_memory(disk: Disk | None, demand: Demand) -> Iterator[Finding]:
    if disk is None or disk.free is None or disk.total is None or (disk.free >= 0.9 * _GIB and not disk.write_error):
        return
    fix = (
        "Give a container more (on Kubernetes, mount an emptyDir with `medium: Memory` there):\n  --shm-size 16g\n"
        "On a machine:\n  sudo mount -o remount,rw,size=16G /dev/shm"
    )
    if disk.total >= _GIB:
        fix = "See whose files fill it, and remove those of jobs that have ended:\n  ls -lShu /dev/shm"
    if disk.write_error:
        severity, state = demand.certain, f"cannot be written to ({disk.write_error.strerror})"
    else:
        # Any container or small machine starts like this, and with no job and no GPU nothing says that it needs more.
        idle_default = disk.total >= _DOCKER_SHM and disk.free > disk.total / 2 and not demand.stated
        severity = Severity.INFO if idle_default and not demand.has_gpus() else Severity.WARN
        state = f"has only {size(disk.free)} free"
    yield Finding(
        "shm-exhausted",
        severity,
        f"{SHM} {state}. NCCL, vLLM and data loaders share memory through it, and die of a bus error when it runs out.",
        [Evidence(f"{SHM}: {size(disk.total - disk.free)} of {size(disk.total)} in use")],
        fix,
    )

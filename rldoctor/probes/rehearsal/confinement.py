"""Keep native code and child programs, which the overlay cannot see, from changing anything outside scratch."""

from __future__ import annotations

import contextlib
import ctypes
import os
import re
import signal
import struct
import sys
from typing import Any

from rldoctor.probes import supervisor

from . import events
from .frames import is_users
from .plan import Plan

# From Linux's include/uapi/linux/landlock.h. The calls have these numbers on every architecture.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = _PATH_BENEATH = 1
# The rights to write, make and remove; then to move between folders, and to truncate, by the version that has each.
_RIGHTS = {1: 0b1111111110010, 2: 1 << 13, 3: 1 << 14}
_SCOPE_SIGNALS, _SCOPES_SINCE = 2, 6
_SET_NO_NEW_PRIVS = 38

_STARTS_A_JOB = re.compile(
    r"(?:^|[\s/;&|])(?:torchrun|torch\.distributed\.(?:run|launch)|accelerate(?:\.commands\.| )launch|deepspeed|sbatch"
    r"|srun|scancel|qsub|mpirun|ray (?:start|stop|job)|vllm[ -]serve|vllm\.entrypoints\S*|sglang\.launch_server"
    r"|pkill|killall)(?:\s|$)"
)
_UPLOADS = re.compile(r"(?:^|[\s/;&|])(?:git push|(?:hf|huggingface-cli) upload|aws s3|gsutil|rclone|scp|wandb sync)\s")
# Once the rewards are called, it is more likely to be a completion that is run as code.
_RUNS_PYTHON = r"python[\d.]* (?:-\w )*(?:-m |\S+\.py\b)"
_ONLY_READS = re.compile(r"(?:\S*/)?(?:nvidia-smi|hostname|uname|git (?:rev-parse|log|describe))\b[^>;&|]*$")
_PASS_IT_ON = ("subprocess", "os", "asyncio", "rldoctor")


def confine(plan: Plan) -> None:
    is_confined = _landlock(plan.scratch)
    programs = "|".join([_RUNS_PYTHON, *(rf"{re.escape(program)} \w" for program in plan.trainer_commands)])
    runs_python = re.compile(rf"(?:^|[\s/;&|])(?:{programs})")

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event not in ("subprocess.Popen", "os.system", "os.exec") or not _user_starts_it():
            return
        if event == "os.exec":
            events.stop("the program replaces itself with another")
        words = arguments[event == "subprocess.Popen"]
        command = " ".join(map(os.fsdecode, words if isinstance(words, (list, tuple)) else [words]))
        if found := _STARTS_A_JOB.search(command) or _UPLOADS.search(command):
            events.stop(f"the program runs {found[0].strip(' /;&|')}, which a rehearsal must not")
        if runs_python.search(command) and not {"step", "rewards"} & set(events.stages):
            events.stop("the program starts another Python program, which would have no stand-ins")
        if not is_confined and not _ONLY_READS.match(command):
            events.stop("the program runs another, which this kernel cannot keep from writing (it has no Landlock)")

    sys.addaudithook(audit)
    _remove_shared_memory_at_exit()


def _remove_shared_memory_at_exit() -> None:
    """Our children are killed, and so leave their semaphores behind."""
    older, unlink = set(supervisor.shared_files()), os.unlink

    def remove() -> None:
        ours = supervisor.mapped_by(os.getpid()) - older
        for inode, path in supervisor.shared_files().items():
            if inode in ours:
                with contextlib.suppress(OSError):
                    unlink(path)

    def terminate(*_: object) -> None:
        remove()
        os._exit(1)

    events.before_exit.append(remove)
    signal.signal(signal.SIGTERM, terminate)


def _user_starts_it() -> bool:
    frame = sys._getframe(2)
    while frame.f_back and (frame.f_globals.get("__name__") or "").split(".")[0] in _PASS_IT_ON:
        frame = frame.f_back
    return is_users(frame.f_code.co_filename)


def _landlock(scratch: str) -> bool:
    """False where the kernel lacks it (before Linux 5.13), or a container forbids it."""
    if sys.platform != "linux":
        return False
    libc = ctypes.CDLL(None)
    version = libc.syscall(_CREATE_RULESET, None, ctypes.c_size_t(0), _ASK_VERSION)
    if version < 1:
        return False
    rights = sum(right for since, right in _RIGHTS.items() if version >= since)
    handled = struct.pack("QQQ", rights, 0, _SCOPE_SIGNALS if version >= _SCOPES_SINCE else 0)
    ruleset = libc.syscall(_CREATE_RULESET, handled, ctypes.c_size_t(len(handled)), 0)
    for folder in (scratch, "/dev", "/proc"):
        descriptor = os.open(folder, os.O_PATH)
        libc.syscall(_ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", rights, descriptor), 0)
        os.close(descriptor)
    libc.prctl(_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    return bool(libc.syscall(_RESTRICT_SELF, ruleset, 0) == 0)

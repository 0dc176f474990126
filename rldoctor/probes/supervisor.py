"""Runs a server, and when told to stop, kills it and removes the shared memory that it had no chance to."""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
import threading
import time
from typing import Any

from . import channel

SHARED_MEMORY = "/dev/shm"
PR_SET_CHILD_SUBREAPER = 36


def shared_files() -> dict[int, str]:
    """List the files of shared memory by inode, because a semaphore is mapped under a name that it has since lost."""
    try:
        return {entry.inode(): entry.path for entry in os.scandir(SHARED_MEMORY)}
    except OSError:
        return {}


def members_of(session: int) -> list[int]:
    """List the processes of a session. Ray's leave the server's process group, but stay in its session."""
    members = []
    for name in os.listdir("/proc") if os.path.isdir("/proc") else ():
        with contextlib.suppress(OSError):
            if name.isdigit() and os.getsid(int(name)) == session:
                members.append(int(name))
    return members


def mapped_by(session: int) -> set[int]:
    inodes: set[int] = set()
    for pid in members_of(session):
        with contextlib.suppress(OSError), open(f"/proc/{pid}/maps", errors="replace") as maps:
            inodes.update(int(line.split()[4]) for line in maps if f" {SHARED_MEMORY}/" in line)
    return inodes


def end(server: subprocess.Popen[bytes], known: set[int], older: set[int]) -> None:
    """Kill the server's processes and remove their shared memory. Return once their ports and GPUs are free."""
    with contextlib.suppress(OSError):
        os.killpg(server.pid, signal.SIGSTOP)
        known |= mapped_by(server.pid)
        os.killpg(server.pid, signal.SIGKILL)
    for inode, path in shared_files().items():
        if inode in known - older:
            with contextlib.suppress(OSError):
                os.unlink(path)
    server.wait()
    while members := members_of(server.pid):
        for pid in members:
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, os.WNOHANG)
        time.sleep(0.01)


def main(arguments: dict[str, Any]) -> None:
    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    if sys.platform == "linux":  # orphaned workers become our children, so that we can reap them
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    older, known = set(shared_files()), set()
    server = subprocess.Popen(
        arguments["command"],
        cwd=arguments["cwd"],
        stdin=subprocess.DEVNULL,
        start_new_session=True,
    )
    seen = older
    while not stop.wait(0.2) and server.poll() is None:
        # Noted as they appear, since a worker that crashes takes its map with it.
        if (present := set(shared_files())) - seen:
            known |= mapped_by(server.pid)
        seen = present
    channel.emit("exited", status=server.poll())
    end(server, known, older)

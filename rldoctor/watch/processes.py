"""The job's processes: find them, and end them."""

import contextlib
import signal
import time
from collections import defaultdict
from collections.abc import Iterable

import psutil

# In the job's environment, so that its daemons, which leave their parents, can still be told from others' processes.
MARKER = "RLDOCTOR_JOB"
_GRACE_S = 10


def job_processes(root: int, token: str) -> list[psutil.Process]:
    """The command's process, those that carry the job's token, and the descendants of all of them."""
    children = defaultdict(list)
    found = []
    for process in psutil.process_iter(["ppid", "environ"]):
        children[process.info["ppid"]].append(process)
        if process.pid == root or (process.info["environ"] or {}).get(MARKER) == token:
            found.append(process)
    for process in found:  # which grows meanwhile
        found += children.pop(process.pid, ())
    return list(dict.fromkeys(found))


def end_job(root: int, token: str) -> None:
    """Send SIGTERM, so that the job can save and tidy up, and SIGKILL to whatever is left a little later."""
    processes = job_processes(root, token)
    _send(processes, signal.SIGTERM)
    _send(processes, signal.SIGCONT)
    give_up = time.monotonic() + _GRACE_S
    while time.monotonic() < give_up and any(map(_is_alive, processes)):
        time.sleep(0.05)
    _send([*processes, *job_processes(-1, token)], signal.SIGKILL)


def _send(processes: Iterable[psutil.Process], number: int) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):  # psutil notices if the pid has gone to another process
            process.send_signal(number)


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False

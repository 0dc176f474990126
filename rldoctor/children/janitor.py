"""Outlives the doctor by a moment and removes what it left, however it ended. Run as a script; standard library only.

It reads orders, one a line, until the doctor's end of the pipe closes, which even SIGKILL brings about.
"""

import os
import signal
import sys
import time


def signal_group(group: int, number: int) -> bool:
    try:
        os.killpg(group, number)
    except OSError:
        return False
    return True


def is_running(pid: int) -> bool:
    try:
        with open(f"/proc/{pid}/stat", "rb") as stat:
            return stat.read().rpartition(b")")[2].split()[0] != b"Z"
    except (OSError, IndexError):
        return not os.path.isdir("/proc/self") and signal_group(pid, 0)


def end_groups(groups: dict[int, float]) -> None:
    """A group with a grace period has something to put right first, and must not lose its peers before then."""
    patient = [group for group, grace in groups.items() if grace and signal_group(group, signal.SIGTERM)]
    give_up = time.monotonic() + max(groups.values(), default=0)
    while time.monotonic() < give_up and any(is_running(group) for group in patient):
        time.sleep(0.02)
    for group in groups:
        signal_group(group, signal.SIGKILL)


def end_marked(marker: bytes) -> list[int]:
    """Kill the processes that carry the marker, and return their pids.

    Descendants that left their process group still carry this run's random marker in their environment.
    """
    ended = []
    for name in os.listdir("/proc") if os.path.isdir("/proc") else ():
        try:
            if name.isdigit() and os.stat(f"/proc/{name}").st_uid == os.getuid():
                with open(f"/proc/{name}/environ", "rb") as environ:
                    if marker in environ.read().split(b"\0"):
                        os.kill(int(name), signal.SIGKILL)
                        ended.append(int(name))
        except OSError:
            continue
    return ended


def main(marker: str) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    groups: dict[int, float] = {}
    folders = []
    for line in sys.stdin.buffer:
        order, *words = line.split()
        if order == b"watch":
            groups[int(words[0])] = float(words[1])
        elif order == b"forget":
            groups.pop(int(words[0]), None)
        elif order == b"folder":
            folders.append(bytes.fromhex(words[0].decode()))
    end_groups(groups)
    dying = [*groups, *end_marked(marker.encode())]
    give_up = time.monotonic() + 2
    while time.monotonic() < give_up and any(map(is_running, dying)):
        time.sleep(0.01)
        dying += end_marked(marker.encode())
    for folder in folders:
        import shutil

        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main(sys.argv[1])

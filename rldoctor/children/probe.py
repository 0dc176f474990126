"""Run a probe in the job's Python, and listen to it. A probe is a module of `rldoctor.probes`, or a plug-in's file."""

import contextlib
import json
import os
import queue
import signal
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..core.deadline import Deadline
from ..core.text import one_line
from .workspace import Workspace

LAUNCHER = Path(__file__).resolve().parent.parent / "probes" / "_launch.py"
Event = dict[str, Any]


@dataclass(frozen=True)
class ProbeResult:
    events: list[Event]
    exit_status: int | None  # None: it ran out of time
    output: str

    def last(self, kind: str) -> Event | None:
        return next((event for event in reversed(self.events) if event["event"] == kind), None)

    @property
    def stage(self) -> str:
        return str((self.last("stage") or {}).get("name", "start"))

    @property
    def problem(self) -> str | None:
        """Why it did not finish, in one line; None if it did."""
        if error := self.last("error"):
            return one_line(error["message"])
        if self.exit_status is None:
            return "no answer in time"
        if self.exit_status < 0:
            return f"killed by {signal_name(-self.exit_status)}"
        if self.last("done"):
            return None
        last_words = self.output.strip().rpartition("\n")[2]
        return one_line(f"exit status {self.exit_status}" + (f": {last_words}" if last_words else ""))


def signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"


class Probe:
    """A script that runs in the job's Python, and reports events.

    Events come over a pipe of their own, so whatever an import prints cannot garble them. Raises OSError.
    """

    def __init__(
        self,
        workspace: Workspace,
        python: str,
        name: str | Path,
        arguments: Mapping[str, Any],
        env: Mapping[str, str],
        *,
        grace_s: float = 0,
    ) -> None:
        self.events: list[Event] = []
        self._incoming: queue.SimpleQueue[Event | None] = queue.SimpleQueue()
        self.ended = False
        reading, writing = os.pipe()
        try:
            command = [python, str(LAUNCHER), str(name), str(writing)]
            self.child = workspace.spawn(command, env, pass_fds=[writing], grace_s=grace_s)
        except OSError:
            os.close(reading)
            raise
        finally:
            os.close(writing)
        threading.Thread(target=self._listen, args=[reading], daemon=True).start()
        self.send(arguments)

    def _listen(self, descriptor: int) -> None:
        with open(descriptor, "rb") as pipe:
            for line in pipe:
                with contextlib.suppress(ValueError):
                    self._incoming.put(json.loads(line))
        self._incoming.put(None)

    def send(self, message: Mapping[str, Any]) -> None:
        """The probe gets it from `channel.receive`. A probe that is gone shows in its events, not here."""
        assert self.child.process.stdin
        with contextlib.suppress(OSError, ValueError):
            self.child.process.stdin.write(json.dumps(message).encode() + b"\n")

    def next_event(self, deadline: Deadline) -> Event | None:
        """Wait for the next event; None once the probe has ended or the time is up."""
        while not self.ended:
            gone = self.child.process.poll() is not None  # its own children may keep the pipe open
            try:
                event = self._incoming.get(timeout=min(0.2, deadline.remaining))
            except queue.Empty:
                self.ended = gone
                if deadline.expired:
                    break
                continue
            self.ended = event is None or event["event"] in ("done", "error")
            if event:
                self.events.append(event)
            return event
        return None

    def result(self, deadline: Deadline) -> ProbeResult:
        """Wait for its end."""
        while self.next_event(deadline):
            pass
        last = self.events[-1]["event"] if self.events else None
        status = self.child.wait(deadline.within(1) if last in ("done", "error") else deadline)
        return ProbeResult(self.events, {"done": 0, "error": 1}.get(last or "", status), self.child.output())

    def finish(self, deadline: Deadline) -> ProbeResult:
        """Wait for its end, then stop whatever is left of it."""
        try:
            return self.result(deadline)
        finally:
            self.child.stop()


def run_probe(
    workspace: Workspace,
    python: str,
    name: str | Path,
    arguments: Mapping[str, Any],
    env: Mapping[str, str],
    deadline: Deadline,
) -> ProbeResult:
    try:
        return Probe(workspace, python, name, arguments, env).finish(deadline)
    except OSError as error:
        return ProbeResult([{"event": "error", "message": f"could not start {python}: {error}"}], 127, "")

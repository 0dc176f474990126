"""What a rehearsal tells the doctor, and how it ends."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from rldoctor.probes import channel

from .frames import place_of

# Those begun so far, in order.
stages: list[str] = []
before_exit: list[Callable[[], None]] = []


def stage(name: str, cause: str | None = None) -> None:
    """Say what is done from now on. `cause` is for a failure in it that `explain` does not know."""
    stages.append(name)
    channel.stage(name, cause=cause)


def show(label: str, value: Any) -> None:
    """Give the report one fact. A later one of the same label replaces it."""
    channel.emit("fact", label=label, value=value)


def stand_in(what: str) -> None:
    """Tell the user of something that was replaced for the rehearsal."""
    channel.emit("stand-in", what=what)


def left_out(what: str) -> None:
    """Name a part of the job that the rehearsal goes on without, with the reason."""
    channel.emit("left-out", what=what)


def finding(
    cause: str, severity: str, message: str, fix: str = "", evidence: Sequence[str] = (), at: Any = None
) -> None:
    """Report a fault and go on. `at` is the function that it lies in, or a `file` and a `line`."""
    fields = {"cause": cause, "severity": severity, "message": message, "fix": fix, "evidence": list(evidence)}
    channel.emit("finding", **fields, at=at if isinstance(at, dict) else place_of(at))


def finish(proven: str) -> NoReturn:
    """End the rehearsal, which got as far as it was meant to."""
    end("finished", proven=proven)


def stop(why: str) -> NoReturn:
    """End the rehearsal early, for a reason that is no fault of the job."""
    end("stopped", why=why)


def end(how: str, **fields: Any) -> NoReturn:
    """Exit at once, so that no `finally` or exit handler of the job saves or uploads anything."""
    channel.emit("ended", how=how, **fields)
    for tidy in before_exit:
        tidy()
    channel.emit("done")
    os._exit(0)

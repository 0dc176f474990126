"""Time limits, for code that may hang."""

import queue
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Deadline:
    at: float

    @classmethod
    def after(cls, seconds: float) -> "Deadline":
        return cls(time.monotonic() + seconds)

    @property
    def remaining(self) -> float:
        return max(0.0, self.at - time.monotonic())

    @property
    def expired(self) -> bool:
        return self.remaining == 0

    def within(self, seconds: float, share: float = 1.0) -> "Deadline":
        """A nearer deadline: at most `seconds` from now, and at most `share` of the time that is left."""
        return Deadline.after(min(seconds, self.remaining * share))


def call_within(deadline: Deadline, function: Callable[[], T]) -> T:
    """Call a function in a thread, and raise TimeoutError at the deadline.

    The thread is then abandoned, so this suits only calls that hold nothing, like a name lookup.
    """
    results: queue.SimpleQueue[tuple[T] | Exception] = queue.SimpleQueue()

    def work() -> None:
        try:
            results.put((function(),))
        except Exception as error:
            results.put(error)

    threading.Thread(target=work, daemon=True).start()
    try:
        result = results.get(timeout=deadline.remaining)
    except queue.Empty:
        raise TimeoutError("no answer in time") from None
    if isinstance(result, Exception):
        raise result
    return result[0]

"""Read the running job's output for signs of life, and for the failures that never crash."""

import re
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Sequence

from ..logs import Diagnosis, Monitor

# Time in which we did not look, being stopped by Ctrl-Z or held up by a slow reader, is not the job's.
_LONGEST_STEP_S = 1.0
# Reading must not slow the job down, so it gets this share of the time, after a first allowance. Meanwhile output
# waits, and of a flood only the end is kept.
_SHARE_OF_TIME = 0.05
_ALLOWANCE_S = 1.0
_MOST_WAITING = 2 << 20
_BAR = re.compile(rb"\| *([\d.]{1,12}[kMG]?/[\d.]{1,12}[kMG]?) \[\d")


class Lookout:
    """Watches a job's output for trouble and for signs of life.

    Until the job has shown progress, any output is a sign of life. From then on only progress or a moving bar is.
    """

    def __init__(self, cause_folders: Sequence[str], on_trouble: Callable[[Diagnosis], None]) -> None:
        self.has_progressed = False
        self._told: set[str] = set()
        self._monitors: dict[int | str, Monitor] = defaultdict(lambda: Monitor(cause_folders=cause_folders))
        self._waiting: dict[int | str, bytearray] = defaultdict(bytearray)
        self._bar_positions: deque[bytes] = deque(maxlen=16)
        self._lock = threading.Lock()
        self._on_trouble = on_trouble
        self._idle_s = self._unjudged_s = 0.0
        self._spare_s = _ALLOWANCE_S
        self._last_look = time.monotonic()

    def take(self, stream: int | str, block: bytes) -> None:
        """Take the next block of a stream or a file."""
        with self._lock:
            if block:
                self._waiting[stream] += block
                del self._waiting[stream][:-_MOST_WAITING]

    def _catch_up(self) -> None:
        while self._waiting:
            started, stream = time.thread_time(), next(iter(self._waiting))
            block = bytes(self._waiting.pop(stream))
            news = self._monitors[stream].feed(block)
            self.has_progressed |= news.progressed
            if news.progressed or self._a_bar_moved(block) or not self.has_progressed:
                self._idle_s = 0.0
            for trouble in news.troubles:
                self.tell(trouble)
            self._spare_s -= time.thread_time() - started

    def _a_bar_moved(self, block: bytes) -> bool:
        """Whether a progress bar has moved, and is not only drawn again. Validation and saving show no steps."""
        new = [position for position in set(_BAR.findall(block[-4096:])) if position not in self._bar_positions]
        self._bar_positions += new
        return bool(new)

    def tell(self, trouble: Diagnosis) -> None:
        """Pass it on, unless its cause has been told already."""
        if trouble.cause not in self._told:
            self._told.add(trouble.cause)
            self._on_trouble(trouble)

    def look(self) -> float:
        """Read what has come, and return the seconds since the last sign of life. Call it several times a second."""
        with self._lock:
            now = time.monotonic()
            passed, self._last_look = now - self._last_look, now
            self._spare_s = min(_ALLOWANCE_S, self._spare_s + passed * _SHARE_OF_TIME)
            self._unjudged_s += min(passed, _LONGEST_STEP_S)
            if self._spare_s > 0:  # otherwise a sign of life may be waiting
                self._idle_s, self._unjudged_s = self._idle_s + self._unjudged_s, 0.0
                self._catch_up()
            return self._idle_s

"""Start the job and stay beside it until it exits."""

import os
import select
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from ..children.probe import signal_name
from .relay import Relay, needs_relay, path_of
from .signals import SignalForwarder
from .starting import start

_TICK_S = 0.05
# After the command's exit: how long to wait for last words, and how much to take from a daemon that never stops.
_LAST_WORDS_S = 0.3
_LAST_WORDS_BYTES = 4 << 20


@dataclass(frozen=True)
class Exit:
    """How the job's command ended."""

    status: int  # negative for a signal
    signals_received: Sequence[int]
    # Something that it started still holds its output open.
    left_running: bool = False

    @property
    def exit_code(self) -> int:
        return self.status if self.status >= 0 else 128 - self.status

    @property
    def signal(self) -> int | None:
        """A shell that ran the program which a signal killed exits with 128 more than its number."""
        return self.exit_code - 128 if 128 < self.exit_code < 160 else None

    def describe(self) -> str:
        if self.status < 0:
            return f"was killed by {signal_name(-self.status)}"
        return f"exited with status {self.status}" + (f" ({signal_name(self.signal)})" if self.signal else "")


class Supervisor:
    """Runs the job, and relays its output and signals.

    `on_output` gets a stream's number and each block that is relayed. `on_tick` gets the job's pid, often.
    """

    def __init__(
        self, on_output: Callable[[int, bytes], None], on_tick: Callable[[int], None], say: Callable[[str], None]
    ) -> None:
        self._on_output, self._on_tick, self._say = on_output, on_tick, say
        # Streams that lead to the same place are one, which keeps their order.
        self._streams = (1,) if os.path.sameopenfile(1, 2) else (1, 2)
        self._relays = [Relay(stream, say) for stream in self._streams if needs_relay(stream)]
        self._ends = {relay.target: relay.job_end for relay in self._relays}

    @property
    def files(self) -> dict[int, str]:
        """The streams that the job writes without us, each with a path to read it back by."""
        return {stream: path_of(stream) for stream in self._streams if stream not in self._ends}

    def run(self, command: Sequence[str], env: Mapping[str, str], on_start: Callable[[int], None]) -> Exit:
        """Run the command to its end. Raises OSError if it cannot be started."""
        signals = SignalForwarder(self._resize)
        try:
            job = start(command, env, self._ends.get(1, 1), self._ends.get(self._streams[-1], 2))
            signals.start(job)
            for relay in self._relays:
                os.close(relay.job_end)
            try:
                on_start(job.pid)
                self._follow(job)
            except Exception as error:
                self._hand_over()
                self._say(f"rldoctor: stopped watching, and the job goes on: {error!r}")
            return Exit(job.wait(), signals.received, any(relay.open for relay in self._relays))
        finally:
            signals.stop()
            self._hand_over()

    def _hand_over(self) -> None:
        for relay in self._relays:
            relay.hand_over()

    def _resize(self) -> None:
        for relay in self._relays:
            relay.copy_size()

    def _follow(self, job: "subprocess.Popen[bytes]") -> None:
        while job.poll() is None:
            self._pass_on(self._ready(_TICK_S))
            self._on_tick(job.pid)
        patience, room = _LAST_WORDS_S, _LAST_WORDS_BYTES
        while patience > 0 and room > 0 and any(relay.open for relay in self._relays):
            asked = time.monotonic()
            ready = self._ready(patience)
            patience -= time.monotonic() - asked  # a slow reader of ours must not use it up
            room -= self._pass_on(ready)

    def _ready(self, seconds: float) -> list[Relay]:
        return select.select([relay for relay in self._relays if relay.open], [], [], seconds)[0]

    def _pass_on(self, relays: Sequence[Relay]) -> int:
        passed = 0
        for relay in relays:
            block = relay.pass_on()
            self._on_output(relay.target, block)
            passed += len(block)
        return passed

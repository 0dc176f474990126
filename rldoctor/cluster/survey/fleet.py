"""The coordinator's line to the nodes. It runs over the cluster's own engine, apart from the network under test."""

import queue
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from ...core.deadline import Deadline
from ...core.text import duration, one_line
from ..link.wire import decode, encode
from ..node.orders import LONGEST_REPLY, Broke, Order
from ..results.merge import Exclusion

R = TypeVar("R")

# A node is taken for hung only after this long, and only if another answered in this share of the wait.
_SHORTEST_FAIR_S, _PROMPT_SHARE = 2, 0.75


@dataclass(frozen=True)
class Loss:
    """Why a node is out of the run. `what` follows its name: "did not answer"."""

    what: str
    detail: str = ""
    cause: str = "rendezvous-timeout"
    # Our own program broke there, which says nothing of the job.
    ours: bool = False


class Fleet(ABC):
    def __init__(self, names: Sequence[str], exclusion: Exclusion) -> None:
        self.names = list(names)  # by rank
        self.exclusion = exclusion
        self.lost: dict[str, Loss] = {}
        self._inbox: queue.SimpleQueue[tuple[str, str | bytes | Loss]] = queue.SimpleQueue()

    @property
    def live(self) -> list[str]:
        return [name for name in self.names if name not in self.lost]

    @abstractmethod
    def send(self, name: str, line: str) -> None:
        """Send a line to a node, without blocking."""

    def deliver(self, name: str, reply: str | bytes | Loss) -> None:
        """Hand in a node's reply, from a thread that listens."""
        self._inbox.put((name, reply))

    def readmit(self, names: Collection[str]) -> None:
        """Forget all that was heard of these nodes, before they are started anew."""
        self.lost = {name: loss for name, loss in self.lost.items() if name not in names}
        for _ in range(self._inbox.qsize()):
            if (entry := self._inbox.get())[0] not in names:
                self._inbox.put(entry)

    def ask(self, orders: Mapping[str, Order[R]], deadline: Deadline) -> dict[str, R]:
        """The replies, by rank. A node that gives none in time is lost, and is asked nothing more."""
        started, quickest = time.monotonic(), 0.0
        replies: dict[str, R] = {}
        waiting = {name for name in orders if name not in self.lost}
        for name in waiting:
            self.send(name, encode(orders[name]))
        while waiting:
            try:
                name, reply = self._inbox.get(timeout=deadline.remaining)
            except queue.Empty:
                break
            outcome = _read(reply, orders[name]) if name in waiting and not isinstance(reply, Loss) else reply
            if isinstance(outcome, Loss):
                self.lost.setdefault(name, outcome)
            elif not isinstance(outcome, str | bytes):
                replies[name], quickest = outcome, quickest or time.monotonic() - started
            waiting.discard(name)
        waited = time.monotonic() - started
        others_live = any(name not in waiting for name in self.live)
        for name in waiting:
            silence = f"it did not {orders[name].task} within {duration(waited)}"
            fair = others_live and waited >= _SHORTEST_FAIR_S and quickest < waited * _PROMPT_SHARE
            unfair = Loss(f"could not be checked: {silence}; raise --timeout", ours=True)
            self.lost[name] = Loss(f"is hung or late: {silence}") if fair else unfair
        return {name: replies[name] for name in self.names if name in replies}


def _read(line: str | bytes, order: Order[R]) -> R | Loss:
    try:
        reply = decode(line, order.reply, Broke) if len(line) < LONGEST_REPLY else Broke("its reply is too long")
    except ValueError as error:
        reply = Broke(str(error))
    if isinstance(reply, Broke):
        return Loss("could not be checked: rldoctor broke there", one_line(reply.why), ours=True)
    return reply


def distinct_names(hostnames: Sequence[str]) -> list[str]:
    """Name each node. Those that share a machine, and so its name, are told apart by their rank."""
    shared = {name for name, number in Counter(hostnames).items() if number > 1}
    return [f"{name}/{rank}" if name in shared else name for rank, name in enumerate(hostnames)]

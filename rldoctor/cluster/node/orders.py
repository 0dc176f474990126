"""What the coordinator may ask of a node, and the replies.

Under `--cluster env` either end may be a stranger. So no order names a program or a file, none makes a node send
text of another's choosing, and each is bounded. Making one that is out of bounds raises ValueError.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Generic, TypeVar

from ...core.results import CheckReport
from ...host.addresses import ip_literal
from ...probing.collective import Rank
from .facts import Facts
from .traffic import Answer, Call

R = TypeVar("R")

LONGEST_REPLY = 4 << 20
# The bytes that a test group broadcasts, by backend.
PAYLOAD = {"gloo": 4 << 20, "nccl": 64 << 20}
_MOST_CALLS = 512
_MOST_RANKS = 1 << 16
_LONGEST_CALL_S = 10
_LONGEST_RANK_S = 3600


class Order(Generic[R]):
    reply: type[R]
    # It follows "did not" where a node stays silent.
    task: ClassVar[str] = "answer"


def _require(*conditions: object) -> None:
    if not all(conditions):
        raise ValueError("an order is out of bounds")


def _is_token(text: str) -> bool:
    return re.fullmatch(r"[0-9a-f]{32}", text) is not None


@dataclass(frozen=True)
class Done:
    pass


@dataclass(frozen=True)
class Broke:
    """The reply to any order that our own program could not carry out."""

    why: str


@dataclass(frozen=True)
class Checked:
    report: CheckReport  # with secrets masked
    facts: Facts | None  # None: there was no time to read them


@dataclass(frozen=True)
class RunChecks(Order[Checked]):
    reply, task = Checked, "finish its checks"
    seconds: float


@dataclass(frozen=True)
class Listening:
    port: int
    on_master_port: bool
    clock: float

    def __post_init__(self) -> None:
        _require(0 < self.port < 65536)


@dataclass(frozen=True)
class Listen(Order[Listening]):
    """Listen on an ephemeral port, and on `master_port` if that is free. Callers that know `token` are told `name`."""

    reply, task = Listening, "open a port"
    name: str
    token: str
    master_port: int | None

    def __post_init__(self) -> None:
        _require(_is_token(self.token), re.fullmatch(r"\S{1,300}", self.name), 0 <= (self.master_port or 0) < 65536)


@dataclass(frozen=True)
class Called:
    answers: Sequence[Answer]


@dataclass(frozen=True)
class CallPeers(Order[Called]):
    reply, task = Called, "call its peers"
    token: str
    calls: Sequence[Call]
    seconds: float

    def __post_init__(self) -> None:
        _require(_is_token(self.token), len(self.calls) <= _MOST_CALLS, 0 <= self.seconds <= _LONGEST_CALL_S)


@dataclass(frozen=True)
class StopListening(Order[Done]):
    reply = Done


@dataclass(frozen=True)
class RankState:
    """How far a node's rank has got."""

    stage: str
    waiting: bool = False  # at the rendezvous
    port: int = 0  # the rendezvous', from the first rank
    broadcast_s: float | None = None  # set once the group is verified
    problem: str | None = None
    timed_out: bool = False

    def __post_init__(self) -> None:
        _require(0 <= self.port < 65536, self.broadcast_s is None or self.broadcast_s > 1e-9)


@dataclass(frozen=True)
class PrepareRank(Order[RankState]):
    """Get as far as the rendezvous, so that a slow import of torch is not taken for a slow network."""

    reply, task = RankState, "start a rank"
    rank: Rank
    seconds: float

    def __post_init__(self) -> None:
        rank = self.rank
        _require(
            rank.bytes == PAYLOAD.get(rank.backend),
            0 <= rank.rank < rank.world_size <= _MOST_RANKS,
            ip_literal(rank.address),
            rank.port == rank.device == 0,
            0 <= self.seconds <= rank.timeout_s <= _LONGEST_RANK_S,
        )


@dataclass(frozen=True)
class RunRank(Order[RankState]):
    reply, task = RankState, "finish a collective"
    port: int
    seconds: float

    def __post_init__(self) -> None:
        _require(0 <= self.seconds <= _LONGEST_RANK_S)


@dataclass(frozen=True)
class Verdict:
    """The merged report, for nodes that each print it."""

    report: CheckReport

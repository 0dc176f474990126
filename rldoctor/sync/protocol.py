"""The interface of a weight-sync protocol. A protocol only writes plans; probes/sync_sender.py carries them out."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..core.findings import Word
from .server import Server
from .web import Client

# Shorter than a block of the prefix cache, so that no answer comes from there.
PROMPT = (1, 5, 9, 13)
NEW_TOKENS = 4
# Kernels need not repeat themselves bit for bit.
_NOISE = 0.05


class Transport(Word):
    """How the members of a group are made: see probes/sync_groups.py."""

    VLLM = "vllm"
    GLOO = "gloo"
    TORCH_NCCL = "torch-nccl"
    TORCH_GLOO = "torch-gloo"

    @property
    def uses_nccl(self) -> bool:
        return self in (Transport.VLLM, Transport.TORCH_NCCL)


@dataclass(frozen=True)
class Call:
    """A POST request."""

    path: str
    body: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Tensor:
    """Read from a safetensors file, or without one, all zeros."""

    name: str
    shape: tuple[int, ...]
    dtype: str = "bfloat16"
    file: str | None = None


@dataclass(frozen=True)
class Step:
    """The request that announces these tensors, which are broadcast while it is under way."""

    call: Call
    tensors: Sequence[Tensor]


@dataclass(frozen=True)
class Update:
    """The calls that load new weights into a server.

    If anything fails after `begin`, each call of `recover` is made.
    """

    steps: Sequence[Step]
    begin: Sequence[Call] = ()
    finish: Sequence[Call] = ()
    recover: Sequence[Call] = ()


@dataclass(frozen=True)
class Group:
    """The server's workers and us. `host` and `port` are those of the rendezvous, and `rank` is ours."""

    host: str
    port: int
    size: int
    rank: int
    we_listen: bool
    name: str = ""


@dataclass(frozen=True)
class Sample:
    """A greedy completion. Early releases of TRL's server give no log-probabilities."""

    tokens: tuple[str, ...]
    logprobs: tuple[float, ...]

    @classmethod
    def of(cls, tokens: object, logprobs: object) -> "Sample | None":
        """Make a sample of a reply's fields; None unless they hold what they should."""
        if not (isinstance(tokens, list) and isinstance(logprobs, list) and (tokens or logprobs)):
            return None
        if not all(type(value) in (int, float) and abs(value) < 1e30 for value in logprobs):
            return None
        return cls(tuple(map(str, tokens)), tuple(map(float, logprobs)))

    def matches(self, other: "Sample") -> bool:
        if not (self.logprobs and other.logprobs):
            return self.tokens == other.tokens
        # Noise can tip a near tie, and what follows another token can't be compared.
        pairs = zip(self.tokens, other.tokens, strict=False)
        shared = next((index + 1 for index, (ours, theirs) in enumerate(pairs) if ours != theirs), None)
        figures = zip(self.logprobs[:shared], other.logprobs, strict=False)
        return all(math.isclose(ours, theirs, abs_tol=_NOISE) for ours, theirs in figures)

    @property
    def first(self) -> float | None:
        return self.logprobs[0] if self.logprobs else None


class Protocol(ABC):
    title: str

    def __init__(self, server: Server, transport: Transport) -> None:
        self.server = server
        self.transport = transport

    @property
    def server_leads(self) -> bool:
        """Whether the server hosts the rendezvous; then a barrier follows each tensor."""
        return self.server.kind.leads

    def group(self, host: str, port: int) -> Group:
        return Group(host, port, (self.server.world_size or 1) + 1, rank=0, we_listen=True)

    @abstractmethod
    def join(self, group: Group, gpu_uuid: str) -> Call: ...

    @abstractmethod
    def update(self, group: Group, tensors: Sequence[Tensor]) -> Update: ...

    @abstractmethod
    def release(self, group: Group) -> Call | None:
        """The call that has the server leave the group; None where this release has none."""

    @abstractmethod
    def completion(self) -> Call: ...

    @abstractmethod
    def sample(self, reply: Mapping[str, Any]) -> Sample | None: ...

    @property
    def needs_whole_checkpoint(self) -> bool:
        """An update that leaves weights out would fail, or harm the server."""
        return False

    def signs_of_use(self, client: Client) -> list[str]:
        """What GET requests show of a trainer, of earlier updates, or of requests under way."""
        return []


def metric(text: str, name: str, label: str = "") -> float:
    """The sum of a Prometheus metric, over the series that have this label."""
    total = 0.0
    for line in text.splitlines():
        series, _, value = line.rpartition(" ")
        if series.partition("{")[0] == name and label in series:
            try:
                total += float(value)
            except ValueError:
                continue
    return total

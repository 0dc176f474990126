"""How nodes that were started apart find one another, and prove that they belong to the same run."""

import hashlib
import hmac
import os
import re
import socket
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from .... import __version__
from ....core.deadline import Deadline
from ....host.peers import Place
from ...link.connection import Connection
from ...link.wire import decode, encode

T = TypeVar("T")

TOKEN_VARIABLE = "RLDOCTOR_TOKEN"
_RUN_VARIABLES = ("TORCHELASTIC_RUN_ID", "SLURM_JOB_ID", "SKYPILOT_TASK_ID")
_GREETING = b"rldoctor-meeting"
_HANDSHAKE_S = 10
_LONGEST_GREETING = 2048


class Stranger(OSError):
    """The other end is no node of this run."""


@dataclass
class Unmet(Exception):
    """The nodes did not meet, so no verdict will come. Without a `cause`, the fault is our own."""

    cause: str | None
    message: str
    evidence: Sequence[str] = ()
    fix: str = ""


@dataclass(frozen=True)
class Introduction:
    rank: int
    hostname: str
    version: str
    challenge: str

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[\w.-]{1,253}", self.hostname):  # it goes into commands for pasting
            raise ValueError("not a host name")


@dataclass(frozen=True)
class Welcome:
    seconds: float  # that the first node has left
    version: str
    refusal: str | None


@dataclass(frozen=True)
class Run:
    """What the nodes of one run know each other by.

    Without a token the key is no secret, and only keeps different jobs apart.
    """

    identity: bytes
    key: bytes

    @classmethod
    def of(cls, environ: Mapping[str, str], place: Place) -> "Run":
        parts = (place.master_port, place.count, *(environ.get(name) for name in _RUN_VARIABLES))
        identity = hashlib.sha256(ascii(parts).encode()).digest()
        return cls(identity, identity + os.fsencode(environ.get(TOKEN_VARIABLE, "")))

    @property
    def ports(self) -> list[int]:
        """The ports at which the nodes meet.

        They are ephemeral, as the job needs those open anyway; and odd, as Linux takes even ones to call from.
        """
        return [32769 + 2 * (int.from_bytes(self.identity[at : at + 4], "big") % 14000) for at in (0, 4, 8)]

    def hear(self, connection: Connection) -> Introduction:
        """The first node's half. Raises OSError or ValueError."""
        challenge = os.urandom(16).hex()
        connection.write(f"{_GREETING.decode()} {challenge}")
        try:
            return self._read_sealed(connection, b"caller" + challenge.encode(), Introduction)
        except Stranger:
            connection.write("no")  # so that it does not call again
            raise

    def answer(self, connection: Connection, caller: Introduction, welcome: Welcome) -> None:
        self._write_sealed(connection, b"first" + caller.challenge.encode(), welcome)

    def await_greeting(self, connection: Connection) -> bytes:
        """The first node speaks first, so that nothing is ever sent to another program's port. Raises OSError."""
        greeting, _, challenge = connection.read(Deadline.after(_HANDSHAKE_S), _LONGEST_GREETING).partition(b" ")
        if greeting != _GREETING:
            raise Stranger("another program listens there")
        return challenge

    def introduce(self, connection: Connection, challenge: bytes, rank: int) -> Welcome:
        """The caller's half. Raises OSError or ValueError."""
        own = os.urandom(16).hex()
        hostname = re.sub(r"[^\w.-]", "-", socket.gethostname()) or "unnamed"
        self._write_sealed(connection, b"caller" + challenge, Introduction(rank, hostname, __version__, own))
        return self._read_sealed(connection, b"first" + own.encode(), Welcome)

    def _seal(self, challenge: bytes, text: bytes) -> str:
        return hmac.new(self.key, challenge + b" " + text, "sha256").hexdigest()

    def _write_sealed(self, connection: Connection, challenge: bytes, message: object) -> None:
        text = encode(message)
        connection.write(f"{self._seal(challenge, text.encode())} {text}")

    def _read_sealed(self, connection: Connection, challenge: bytes, kind: type[T]) -> T:
        seal, _, text = connection.read(Deadline.after(_HANDSHAKE_S), _LONGEST_GREETING).partition(b" ")
        if not hmac.compare_digest(seal, self._seal(challenge, text).encode()):
            raise Stranger(f"it belongs to another run, or has another {TOKEN_VARIABLE}")
        return decode(text, kind)

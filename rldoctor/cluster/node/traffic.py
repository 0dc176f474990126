"""A node's side of the test traffic: it listens, and it calls its peers."""

import contextlib
import hmac
import socket
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from ...core.deadline import Deadline
from ...host.addresses import resolve
from ..link.connection import Connection, TcpServer

UNRESOLVED = "the name does not resolve"
_LONGEST_GREETING = 512
_GREETING_S = 10


@dataclass(frozen=True)
class Call:
    host: str
    port: int
    # The node that should answer. Each machine has its own 127.0.0.1 and docker0, so a connection alone proves little.
    # None: the port belongs to the job's launcher, and nothing is said to it.
    peer: str | None


@dataclass(frozen=True)
class Answer:
    ip: str
    problem: str | None


class Listener(TcpServer):
    """Tells this node's name to callers that know the run's token, and nothing to others. Raises OSError."""

    def __init__(self, port: int, token: str, name: str) -> None:
        def greet(connection: Connection) -> bool:
            deadline = Deadline.after(_GREETING_S)
            if hmac.compare_digest(connection.read(deadline, _LONGEST_GREETING), token.encode()):
                connection.write(name)
                # The caller closes first, so no TIME_WAIT stays on a port that the job wants.
                connection.read(deadline, 1)
            return False

        super().__init__(port, greet)


def call_all(calls: Sequence[Call], token: str, seconds: float) -> list[Answer]:
    with ThreadPoolExecutor(64) as pool:
        return list(pool.map(lambda call: _call(call, token, seconds), calls))


def _call(call: Call, token: str, seconds: float) -> Answer:
    try:
        ips = resolve(call.host, Deadline.after(seconds))[:4]
    except OSError:
        return Answer("", UNRESOLVED)
    with ThreadPoolExecutor(len(ips)) as pool:
        answers = list(pool.map(lambda ip: Answer(ip, _problem(ip, call, token, seconds)), ips))
    return next((answer for answer in answers if answer.problem is None), answers[0])


def _problem(ip: str, call: Call, token: str, seconds: float) -> str | None:
    try:
        with contextlib.closing(Connection(socket.create_connection((ip, call.port), seconds))) as connection:
            if call.peer is None:
                return None
            connection.write(token)
            answered = connection.read(Deadline.after(seconds), _LONGEST_GREETING)
    except TimeoutError:
        return "timed out"
    except OSError as error:
        return (error.strerror or str(error)).lower()
    return None if answered == call.peer.encode() else "another machine answered"

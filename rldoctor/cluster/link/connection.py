"""TCP connections that carry lines of text. Whoever calls, the memory, threads and time that they cost are bounded."""

import contextlib
import socket
import threading
import time
from collections.abc import Callable

from ...core.deadline import Deadline

_MOST_CALLERS = 256


class Connection:
    """Reads and writes whole lines. One thread may read while others write. The methods raise OSError."""

    def __init__(self, connection: socket.socket) -> None:
        self._socket = connection
        _keep_alive(connection)
        self._received = bytearray()
        self._writing = threading.Lock()

    def read(self, deadline: Deadline, limit: int) -> bytes:
        searched = 0
        while (end := self._received.find(b"\n", searched)) < 0:
            searched = len(self._received)
            if searched > limit:
                raise OSError(f"a message is longer than {limit} bytes")
            self._socket.settimeout(max(deadline.remaining, 0.01))
            if not (block := self._socket.recv(min(limit, 1 << 16))):
                raise ConnectionResetError("the connection was closed")
            self._received += block
            if deadline.expired and b"\n" not in block:
                raise TimeoutError("timed out")
        line = bytes(self._received[:end])
        del self._received[: end + 1]
        return line

    def write(self, line: str) -> None:
        with self._writing:
            self._socket.sendall(f"{line}\n".encode())

    def close(self) -> None:
        _hang_up(self._socket)


class TcpServer:
    """Listens on every interface, and hands each caller to `greet` in a thread. Raises OSError.

    The connection is closed afterwards, unless `greet` returns True.
    """

    def __init__(self, port: int, greet: Callable[[Connection], bool]) -> None:
        both = socket.has_dualstack_ipv6()
        family = socket.AF_INET6 if both else socket.AF_INET
        self._socket = socket.create_server(("", port), family=family, dualstack_ipv6=both, backlog=1024)
        self.port: int = self._socket.getsockname()[1]
        self._greet, self._room, self._closed = greet, threading.Semaphore(_MOST_CALLERS), False
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self) -> None:
        while self._room.acquire() and not self._closed:
            try:
                threading.Thread(target=self._serve, args=[Connection(self._socket.accept()[0])], daemon=True).start()
            except (OSError, RuntimeError):  # out of files or threads, for now
                self._room.release()
                time.sleep(0.05)

    def _serve(self, connection: Connection) -> None:
        kept = False
        with contextlib.suppress(OSError, ValueError):
            kept = self._greet(connection)
        if not kept:
            connection.close()
        self._room.release()

    def close(self) -> None:
        self._closed = True
        _hang_up(self._socket)


def _keep_alive(connection: socket.socket) -> None:
    """A peer that loses power or its link says nothing. This way a read fails within a minute, not at the deadline."""
    with contextlib.suppress(OSError, AttributeError):
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for option, value in ((socket.TCP_KEEPIDLE, 15), (socket.TCP_KEEPINTVL, 5), (socket.TCP_KEEPCNT, 8)):
            connection.setsockopt(socket.IPPROTO_TCP, option, value)


def _hang_up(connection: socket.socket) -> None:
    """Close a connection, and wake any thread that waits on it."""
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
    connection.close()

"""Whether a port can be bound. Tested by binding, and never by listening or connecting, which others would notice."""

import errno
import random
import socket
import time
from collections.abc import Collection
from dataclasses import dataclass

from ..core.findings import Word
from .processes import ProcessInfo, process_info, user_name
from .socket_table import BOUND, LISTEN, Socket, holders, sockets_on

# Above Ray's worker ports, and below both the frameworks' defaults and the range of outgoing connections.
_QUIET_PORTS = range(20000, 29000)


class Hold(Word):
    FREE = "free"
    LISTENING = "listening"
    BOUND = "bound but not listening"
    CONNECTED = "in use by a connection"
    TIME_WAIT = "in TIME_WAIT"
    FORBIDDEN = "not permitted"
    NO_SUCH_ADDRESS = "not an address of this machine"


@dataclass(frozen=True)
class PortState:
    hold: Hold
    owners: tuple[ProcessInfo, ...] = ()
    # The holder set SO_REUSEPORT, so another such server binds without an error and gets part of the requests.
    shareable: bool = False

    @property
    def taken(self) -> bool:
        return self.hold in (Hold.LISTENING, Hold.BOUND, Hold.CONNECTED)


def inspect_port(port: int, host: str = "0.0.0.0") -> PortState:
    """Find out whether a port can be bound, and who holds it. `host` is an address, not a name."""
    refusal = _bind(host, port)
    for _ in range(3):  # another doctor may hold it for an instant
        if refusal == errno.EADDRINUSE:
            time.sleep(random.uniform(0.002, 0.01))
            refusal = _bind(host, port)
    if refusal is None:
        return PortState(Hold.FREE)
    if refusal == errno.EADDRINUSE:
        return _why_busy(port, host)
    return PortState(Hold.FORBIDDEN if refusal in (errno.EACCES, errno.EPERM) else Hold.NO_SUCH_ADDRESS)


def _why_busy(port: int, host: str) -> PortState:
    everywhere = ("0.0.0.0", "::")
    rivals = [
        one for one in sockets_on(port) if host in everywhere or one.address in (*everywhere, host, f"::ffff:{host}")
    ]
    for state, hold in ((LISTEN, Hold.LISTENING), (BOUND, Hold.BOUND)):
        if held := [one for one in rivals if one.state == state]:
            return PortState(hold, _owners(held), _bind(host, port, socket.SO_REUSEPORT) is None)
    # Servers set SO_REUSEADDR, which gets past what their predecessor's connections left behind.
    reusable = _bind(host, port, socket.SO_REUSEADDR) is None
    if not rivals:
        if _lists_sockets():
            return PortState(Hold.BOUND, (ProcessInfo(None),), _bind(host, port, socket.SO_REUSEPORT) is None)
        return PortState(Hold.FREE) if reusable else PortState(Hold.LISTENING, (ProcessInfo(None),))
    if reusable:
        return PortState(Hold.FREE)
    alive = [one for one in rivals if one.inode]
    return PortState(Hold.CONNECTED, _owners(alive)) if alive else PortState(Hold.TIME_WAIT)


def _lists_sockets() -> bool:
    try:
        with open("/proc/net/tcp"):
            return True
    except OSError:
        return False


def _owners(sockets: list[Socket]) -> tuple[ProcessInfo, ...]:
    pids = holders({one.inode for one in sockets})
    infos = (
        (one.inode in pids and process_info(pids[one.inode])) or ProcessInfo(None, user_name(one.uid))
        for one in sockets
    )
    return tuple({(info.pid, info.user): info for info in infos}.values())


def _bind(host: str, port: int, option: int | None = None) -> int | None:
    """Try to bind, and give the errno, or None on success."""
    with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
        if option:
            probe.setsockopt(socket.SOL_SOCKET, option, 1)
        try:
            probe.bind((host, port))
        except OSError as error:
            return error.errno
    return None


def free_port(avoid: Collection[int] = ()) -> int:
    """Find a free port at random, so that jobs which ask at the same moment get different ones."""
    for port in random.sample(_QUIET_PORTS, 200):
        if port not in avoid and _bind("0.0.0.0", port) is None:
            return port
    raise OSError(f"no free port between {_QUIET_PORTS.start} and {_QUIET_PORTS.stop}")

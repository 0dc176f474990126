"""The kernel's list of TCP sockets, and the processes that hold them. Empty where the system doesn't tell."""

import contextlib
import os
import socket
import struct
from collections.abc import Collection, Iterator
from dataclasses import dataclass

LISTEN = 10
BOUND = 13  # bound, and neither listening nor connected

_NETLINK_SOCK_DIAG = 4
_SOCK_DIAG_BY_FAMILY = 20
_DUMP_REQUEST = 0x301


@dataclass(frozen=True)
class Socket:
    address: str
    state: int
    uid: int
    inode: int  # 0 once no process holds it, as in TIME_WAIT


def sockets_on(port: int) -> list[Socket]:
    found: list[Socket] = []
    for family, table in ((socket.AF_INET, "tcp"), (socket.AF_INET6, "tcp6")):
        for reader in (_listed(family, table, port), _bound_only(family, port)):
            with contextlib.suppress(OSError, AttributeError):  # no /proc, or no netlink
                found.extend(reader)
    return found


def _listed(family: int, table: str, port: int) -> Iterator[Socket]:
    with open(f"/proc/net/{table}") as lines:
        for fields in map(str.split, lines):
            address, _, number = fields[1].partition(":")
            if number == f"{port:04X}":
                words = (int(address[start : start + 8], 16) for start in range(0, len(address), 8))
                packed = b"".join(struct.pack("=I", word) for word in words)
                yield Socket(socket.inet_ntop(family, packed), int(fields[3], 16), int(fields[7]), int(fields[9]))


def _bound_only(family: int, port: int) -> Iterator[Socket]:
    """List the sockets that are only bound. /proc leaves them out; sock_diag has them on recent kernels."""
    request = struct.pack("=BBxxI48x", family, socket.IPPROTO_TCP, 1 << BOUND)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_SOCK_DIAG) as link:
        link.settimeout(1)
        link.send(struct.pack("=IHHII", 16 + len(request), _SOCK_DIAG_BY_FAMILY, _DUMP_REQUEST, 1, 0) + request)
        while data := link.recv(1 << 16):
            while data:
                length, kind = struct.unpack_from("=IH", data)
                if kind != _SOCK_DIAG_BY_FAMILY:
                    return
                if struct.unpack_from("!H", data, 20)[0] == port:
                    address = socket.inet_ntop(family, data[24 : 28 if family == socket.AF_INET else 40])
                    yield Socket(address, BOUND, *struct.unpack_from("=II", data, 80))
                data = data[(length + 3) & ~3 :]


def holders(inodes: Collection[int]) -> dict[int, int]:
    """Map each inode that a visible process holds to the first such pid."""
    wanted = {f"socket:[{inode}]": inode for inode in inodes}
    found: dict[int, int] = {}
    for pid in sorted(int(name) for name in _names("/proc") if name.isdigit()):
        if len(found) == len(wanted):
            break
        for descriptor in _names(f"/proc/{pid}/fd"):
            with contextlib.suppress(OSError, KeyError):
                found.setdefault(wanted[os.readlink(f"/proc/{pid}/fd/{descriptor}")], pid)
    return found


def _names(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []

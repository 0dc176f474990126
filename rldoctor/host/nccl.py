"""NCCL's settings, and the address that it takes by them (src/bootstrap.cc, src/misc/socket.cc, 2.30)."""

import contextlib
import ipaddress
import os
from collections.abc import Mapping, Sequence

from ..core.errors import InputError
from ..core.textfile import read_text_file
from .interfaces import Address

IFNAME, FAMILY, COMM_ID = "NCCL_SOCKET_IFNAME", "NCCL_SOCKET_FAMILY", "NCCL_COMM_ID"
# What it tries in turn when it is told nothing.
_DEFAULT_PATTERNS = ("ib", "^docker,lo,virbr", "docker", "lo", "virbr")


def nccl_settings(env: Mapping[str, str]) -> dict[str, str]:
    """Give the NCCL_* variables, with those that NCCL's own files add. The first to set a name wins."""
    settings = dict(env)
    for path in (env.get("NCCL_CONF_FILE") or os.path.join(env.get("HOME", "/"), ".nccl.conf"), "/etc/nccl.conf"):
        with contextlib.suppress(InputError):
            for line in read_text_file(path).text.splitlines():
                name, equals, value = line.partition("=")
                if equals:
                    settings.setdefault(name, value)
    return {name: value for name, value in settings.items() if name.startswith("NCCL_")}


def named_interfaces(settings: Mapping[str, str]) -> str | None:
    """Give NCCL_SOCKET_IFNAME where it counts: NCCL ignores a value of one character."""
    setting = settings.get(IFNAME, "")
    return setting if len(setting) > 1 else None


def socket_addresses(settings: Mapping[str, str], addresses: Sequence[Address]) -> list[Address]:
    """List the addresses that NCCL sends from, one for each interface that its name and family settings leave."""
    family = settings.get(FAMILY)
    usable = [
        address
        for address in addresses
        if address.running and address.ip != "::1" and family != ("AF_INET" if ":" in address.ip else "AF_INET6")
    ]
    named = named_interfaces(settings)
    return next(filter(None, (_matches(pattern, usable) for pattern in ([named] if named else _DEFAULT_PATTERNS))), [])


def _matches(pattern: str, addresses: Sequence[Address]) -> list[Address]:
    excludes, pattern = pattern.startswith("^"), pattern.removeprefix("^")
    exact, pattern = pattern.startswith("="), pattern.removeprefix("=")
    names = tuple(filter(None, (entry.partition(":")[0] for entry in pattern.split(","))))
    first_of_each: dict[str, Address] = {}
    for address in addresses:
        listed = address.interface in names if exact else address.interface.startswith(names)
        if (listed or not names) != excludes:
            first_of_each.setdefault(address.interface, address)
    return list(first_of_each.values())


def comm_id_host(comm_id: str) -> str:
    """Give the host in `HOST:PORT` or `[IPV6%INTERFACE]:PORT`."""
    if comm_id.startswith("["):
        return comm_id[1:].partition("]")[0].partition("%")[0]
    return comm_id.partition(":")[0]


def on_subnet_of(ip: str, addresses: Sequence[Address]) -> Address | None:
    """Find the first address whose subnet holds `ip`. NCCL takes it even where its link is down."""
    peer = ipaddress.ip_address(ip)
    return next((address for address in addresses if peer in address.subnet), None)

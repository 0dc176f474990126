"""Network interfaces and routes."""

import contextlib
import ipaddress
import socket
from collections.abc import Sequence
from dataclasses import dataclass

# Made by Docker, libvirt and Kubernetes' network plug-ins for their guests; other machines seldom have a route to them.
_GUEST_NETWORKS = ("docker", "br-", "virbr", "cni", "podman", "lxcbr", "lxdbr", "kube-", "nodelocaldns")
# Reserved for documentation, so only a default route covers them.
_BEYOND_THE_GATEWAY = ("198.51.100.1", "2001:db8::1")


@dataclass(frozen=True)
class Address:
    """One address of an interface."""

    interface: str
    ip: str
    running: bool = True
    uplink: bool = False  # the default route leaves by its interface
    prefix: int | None = None  # the length of its netmask

    @property
    def subnet(self) -> ipaddress.IPv4Network | ipaddress.IPv6Network:
        return ipaddress.ip_network(self.ip if self.prefix is None else f"{self.ip}/{self.prefix}", strict=False)

    @property
    def loopback(self) -> bool:
        return ipaddress.ip_address(self.ip).is_loopback

    @property
    def link_local(self) -> bool:
        return ":" in self.ip and ipaddress.ip_address(self.ip).is_link_local

    @property
    def for_guests(self) -> bool:
        """Whether it serves this machine's containers. OpenShift's `br-ex` and a router's `br-lan` only look so."""
        return not self.uplink and self.interface.startswith(_GUEST_NETWORKS)

    @property
    def outward(self) -> bool:
        """Whether other machines can be expected to reach it."""
        return self.running and not (self.loopback or self.link_local or self.for_guests)

    def __str__(self) -> str:
        return f"{self.interface} ({self.ip})" if self.interface else self.ip


def local_addresses() -> list[Address]:
    """List this machine's addresses in the kernel's order, which NCCL follows: IPv4 first, then by interface."""
    import psutil

    try:
        down = {name for name, state in psutil.net_if_stats().items() if not state.isup}
    except OSError:  # it needs /proc
        down = set()
    indices = {name: index for index, name in socket.if_nameindex()}
    interfaces = dict(sorted(psutil.net_if_addrs().items(), key=lambda item: indices.get(item[0].partition(":")[0], 0)))
    routed = source_address()
    uplinks = {name for name, entries in interfaces.items() if any(one.address == routed for one in entries)}
    return [
        Address(name, entry.address.partition("%")[0], name not in down, name in uplinks, _prefix(entry.netmask))
        for family in (socket.AF_INET, socket.AF_INET6)
        for name, entries in interfaces.items()
        for entry in entries
        if entry.family == family
    ]


def _prefix(netmask: str | None) -> int | None:
    return int(ipaddress.ip_address(netmask)).bit_count() if netmask else None


def owner(ip: str, addresses: Sequence[Address]) -> Address | None:
    """The entry for an address of this machine. All of 127.0.0.0/8 is its own, though only one address is listed."""
    listed = next((address for address in addresses if address.ip == ip), None)
    return listed or (Address("lo", ip) if ip.startswith("127.") else None)


def source_address(*destinations: str) -> str | None:
    """Our address on the first route that there is to these, by default to the outside. No packet is sent."""
    for ip in destinations or _BEYOND_THE_GATEWAY:
        family = socket.AF_INET6 if ":" in ip else socket.AF_INET
        with contextlib.suppress(OSError), socket.socket(family, socket.SOCK_DGRAM) as route:
            route.connect((ip, 9))
            return str(route.getsockname()[0]).partition("%")[0]
    return None

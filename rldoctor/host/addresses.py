"""Host names and addresses. Every lookup has a deadline, since a sick resolver never answers."""

import ipaddress
import socket
from dataclasses import dataclass

from ..core.deadline import Deadline, call_within


def ip_literal(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host.strip("[]"))
    except ValueError:
        return None


def means_this_machine(host: str) -> bool:
    """Whether a host is this machine by its spelling alone: `localhost`, a loopback address or `0.0.0.0`."""
    address = ip_literal(host)
    return address.is_loopback or address.is_unspecified if address else host.lower() in ("", "localhost")


def resolve(host: str, deadline: Deadline) -> list[str]:
    """List a host's addresses in the resolver's order. Raises TimeoutError, or another OSError if it has none."""
    if address := ip_literal(host):
        return [str(address)]
    try:
        found = call_within(deadline, lambda: socket.getaddrinfo(host, None, type=socket.SOCK_STREAM))
    except UnicodeError:
        raise socket.gaierror(socket.EAI_NONAME, "not a valid host name") from None
    return list(dict.fromkeys(str(entry[4][0]) for entry in found))


@dataclass(frozen=True)
class Lookup:
    name: str
    ips: tuple[str, ...] = ()
    error: str = ""
    # The resolver did not answer, which says nothing of the name.
    passing: bool = False

    @property
    def problem(self) -> str:
        return "gets no answer from the resolver" if self.passing else "does not resolve"

    def __str__(self) -> str:
        if not self.ips:
            return f"{self.name} {self.problem}"
        return self.name if self.ips == (self.name,) else f"{self.name} is {self.ips[0]}"


def look_up(name: str, deadline: Deadline) -> Lookup:
    try:
        return Lookup(name, tuple(ip.partition("%")[0] for ip in resolve(name, deadline.within(6, share=0.3))))
    except OSError as error:
        return Lookup(name, error=error.strerror or str(error), passing=isinstance(error, TimeoutError))


def is_local(host: str, deadline: Deadline) -> bool | None:
    """Whether it names this machine; None if it does not resolve in time."""
    if means_this_machine(host) or host == socket.gethostname():
        return True
    try:
        return any(_can_bind(address) for address in resolve(host, deadline))
    except OSError:
        return None


def _can_bind(address: str) -> bool:
    try:
        with socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET, socket.SOCK_DGRAM) as probe:
            probe.bind((address, 0))
    except OSError:
        return False
    return True

"""The address at which NCCL, gloo and vLLM will each tell their peers to call, by each library's own rules."""

import socket
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from . import nccl
from .addresses import Lookup, ip_literal
from .interfaces import Address, owner, source_address

NCCL, GLOO, VLLM = "NCCL", "gloo", "vLLM"
INTERFACE_VARIABLES = {NCCL: nccl.IFNAME, GLOO: "GLOO_SOCKET_IFNAME", VLLM: "VLLM_HOST_IP"}
_ALSO_STEER_NCCL = (nccl.FAMILY, nccl.COMM_ID)
Resolver = Callable[[str], Lookup]


@dataclass(frozen=True)
class Pick:
    library: str
    address: Address | None  # None: it finds none
    setting: str | None  # the value of `variable`; None where it chooses by itself
    # Further interfaces over which it spreads its traffic.
    others: tuple[Address, ...] = ()
    # Set where another variable than the library's usual one settles the choice.
    decided_by: str | None = None

    @property
    def variable(self) -> str:
        return self.decided_by or INTERFACE_VARIABLES[self.library]


def picks_for(env: Mapping[str, str | None], addresses: Sequence[Address], look_up: Resolver) -> list[Pick]:
    """Give each library's pick. One that hangs on a variable that is None, as not yet known, is left out."""
    known = {name: value for name, value in env.items() if value is not None}
    unknown = env.keys() - known.keys()
    picks = [
        *([nccl_pick(nccl.nccl_settings(known), addresses, look_up)] if unknown.isdisjoint(_ALSO_STEER_NCCL) else []),
        gloo_pick(known, addresses, look_up(socket.gethostname()).ips),
        vllm_pick(known, addresses),
    ]
    return [pick for pick in picks if INTERFACE_VARIABLES[pick.library] not in unknown]


def setting_for(pick: Pick, address: Address) -> tuple[str, str]:
    """Give the variable and value that move a library to this address."""
    if pick.variable == nccl.FAMILY:
        return nccl.FAMILY, "AF_INET6" if ":" in address.ip else "AF_INET"
    return INTERFACE_VARIABLES[pick.library], address.ip if pick.library == VLLM else address.interface


def nccl_pick(settings: Mapping[str, str], addresses: Sequence[Address], look_up: Resolver) -> Pick:
    """Give the address at which NCCL's ranks meet. It has none where NCCL would find none to meet or to send on."""
    sending, named = nccl.socket_addresses(settings, addresses), nccl.named_interfaces(settings)
    if nccl.COMM_ID in settings and (sending or not named):
        comm_id = settings[nccl.COMM_ID]
        host = look_up(nccl.comm_id_host(comm_id))
        address = nccl.on_subnet_of(host.ips[0], addresses) if host.ips else None
        return Pick(NCCL, address, None if host.passing else comm_id, decided_by=nccl.COMM_ID)
    if sending:
        return Pick(NCCL, sending[0], named, tuple(sending[1:]))
    if nccl.socket_addresses({**settings, nccl.FAMILY: ""}, addresses):
        return Pick(NCCL, None, settings[nccl.FAMILY], decided_by=nccl.FAMILY)
    return Pick(NCCL, None, named)


def gloo_pick(env: Mapping[str, str], addresses: Sequence[Address], hostname_ips: Sequence[str]) -> Pick:
    setting = env.get(INTERFACE_VARIABLES[GLOO], "")
    if len(setting) <= 1:  # torch ignores a value of one character too
        own = next(filter(None, (owner(ip, addresses) for ip in hostname_ips)), None)
        return Pick(GLOO, own or Address("lo", "127.0.0.1"), None)
    names = filter(None, setting.split(","))
    named = [next((address for address in addresses if address.interface == name), None) for name in names]
    found = [address for address in named if address]
    return Pick(GLOO, found[0] if found and all(named) else None, setting, tuple(found[1:]))


def vllm_pick(env: Mapping[str, str], addresses: Sequence[Address]) -> Pick:
    setting = env.get(INTERFACE_VARIABLES[VLLM]) or None
    ip = ip_literal(setting or source_address() or "0.0.0.0")
    if ip is None:  # a name, which this does not follow
        return Pick(VLLM, None, None)
    return Pick(VLLM, owner("127.0.0.1" if ip.is_unspecified else str(ip), addresses), setting)

"""The address at which NCCL, gloo and vLLM will each tell their peers to call, by each library's own rules."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ..core.errors import InputError
from ..core.textfile import read_text_file
from .addresses import Lookup, ip_literal
from .interfaces import Address, owner, source_address

NCCL, GLOO, VLLM = "NCCL", "gloo", "vLLM"
VARIABLES = {NCCL: "NCCL_SOCKET_IFNAME", GLOO: "GLOO_SOCKET_IFNAME", VLLM: "VLLM_HOST_IP"}
# What NCCL tries in turn when it is told nothing.
_NCCL_DEFAULTS = ("ib", "^docker,lo,virbr", "docker", "lo", "virbr")


@dataclass(frozen=True)
class Pick:
    library: str
    address: Address | None  # None: it finds none
    setting: str | None  # the value of its variable; None where it chooses by itself
    # Further interfaces over which it spreads its traffic.
    others: tuple[Address, ...] = ()

    @property
    def variable(self) -> str:
        return VARIABLES[self.library]


def picks_for(env: Mapping[str, str | None], addresses: Sequence[Address], hostname: Lookup) -> list[Pick]:
    """A library whose variable is None, as it is not known before the job runs, is left out."""
    known = {name: value for name, value in env.items() if value is not None}
    picks = (
        nccl_pick(nccl_settings(known), addresses),
        gloo_pick(known, addresses, hostname.ips),
        vllm_pick(known, addresses),
    )
    return [pick for pick in picks if pick.variable in known or pick.variable not in env]


def setting_for(library: str, address: Address) -> tuple[str, str]:
    """The variable and value that make a library use this address."""
    return VARIABLES[library], address.ip if library == VLLM else address.interface


def nccl_settings(env: Mapping[str, str]) -> dict[str, str]:
    """The NCCL_* variables, over those of NCCL's own files."""
    settings = {}
    for path in ("/etc/nccl.conf", env.get("NCCL_CONF_FILE") or os.path.join(env.get("HOME", "/"), ".nccl.conf")):
        with contextlib.suppress(InputError):
            for line in read_text_file(path).text.splitlines():
                name, _, value = line.partition("=")
                settings[name] = value
    return {name: value for name, value in {**settings, **env}.items() if name.startswith("NCCL_")}


def nccl_pick(settings: Mapping[str, str], addresses: Sequence[Address]) -> Pick:
    family = settings.get("NCCL_SOCKET_FAMILY")
    usable = [
        address
        for address in addresses
        if address.running and address.ip != "::1" and family != ("AF_INET" if ":" in address.ip else "AF_INET6")
    ]
    setting = settings.get(VARIABLES[NCCL], "")
    patterns = (setting,) if len(setting) > 1 else _NCCL_DEFAULTS  # NCCL ignores a value of one character
    matches = next(filter(None, (_nccl_matches(pattern, usable) for pattern in patterns)), [])
    return Pick(NCCL, next(iter(matches), None), setting if len(setting) > 1 else None, tuple(matches[1:]))


def _nccl_matches(pattern: str, addresses: Sequence[Address]) -> list[Address]:
    excludes, pattern = pattern.startswith("^"), pattern.removeprefix("^")
    exact, pattern = pattern.startswith("="), pattern.removeprefix("=")
    names = tuple(filter(None, (entry.partition(":")[0] for entry in pattern.split(","))))
    first_of_each: dict[str, Address] = {}
    for address in addresses:
        listed = address.interface in names if exact else address.interface.startswith(names)
        if (listed or not names) != excludes:
            first_of_each.setdefault(address.interface, address)
    return list(first_of_each.values())


def gloo_pick(env: Mapping[str, str], addresses: Sequence[Address], hostname_ips: Sequence[str]) -> Pick:
    setting = env.get(VARIABLES[GLOO], "")
    if len(setting) <= 1:  # torch ignores a value of one character too
        own = next(filter(None, (owner(ip, addresses) for ip in hostname_ips)), None)
        return Pick(GLOO, own or Address("lo", "127.0.0.1"), None)
    names = filter(None, setting.split(","))
    named = [next((address for address in addresses if address.interface == name), None) for name in names]
    found = [address for address in named if address]
    return Pick(GLOO, found[0] if found and all(named) else None, setting, tuple(found[1:]))


def vllm_pick(env: Mapping[str, str], addresses: Sequence[Address]) -> Pick:
    setting = env.get(VARIABLES[VLLM]) or None
    ip = ip_literal(setting or source_address() or "0.0.0.0")
    if ip is None:  # a name, which this does not follow
        return Pick(VLLM, None, None)
    return Pick(VLLM, owner("127.0.0.1" if ip.is_unspecified else str(ip), addresses), setting)

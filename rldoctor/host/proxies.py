"""Whether an HTTP client would send a request to a proxy, by that client's own rules."""

import ipaddress
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from urllib.parse import urlsplit

from .addresses import ip_literal

NO_PROXY = ("no_proxy", "NO_PROXY")


@dataclass(frozen=True)
class Proxy:
    url: str
    variable: str


def is_proxy_variable(name: str) -> bool:
    return name.lower() in ("http_proxy", "https_proxy", "all_proxy", "no_proxy")


def proxy_for(url: str, env: Mapping[str, str], client: str = "requests") -> Proxy | None:
    """Find the proxy that a client would use: "requests", "curl", or "aiohttp", which by default uses none."""
    parts = urlsplit(url)
    if client == "aiohttp" or not parts.hostname:
        return None
    proxy = _setting(f"{parts.scheme}_proxy", env, client) or _setting("all_proxy", env, client)
    exempt = _curl_exempts if client == "curl" else _requests_exempts
    listed = env.get("no_proxy") or env.get("NO_PROXY") or ""
    entries = [entry for entry in listed.replace(" ", "").split(",") if entry]
    # requests knows a lone star only through urllib, for which an empty no_proxy cancels NO_PROXY.
    if listed == "*" and (client == "curl" or env.get("no_proxy") != ""):
        return None
    by_urllib = client != "curl" and env.get("no_proxy") != "" and _within(parts.hostname, entries)
    return None if by_urllib or exempt(parts.hostname, parts.port, entries) else proxy


def _setting(name: str, env: Mapping[str, str], client: str) -> Proxy | None:
    if name not in env and (client, name) != ("curl", "http_proxy"):
        name = name.upper()
    return Proxy(env[name], name) if env.get(name) else None


def _within(host: str, entries: list[str]) -> bool:
    domains = (entry.lstrip(".").lower() for entry in entries)
    return any(host == domain or host.endswith(f".{domain}") for domain in domains)


def _in_network(host: str, entries: list[str]) -> bool:
    address = ip_literal(host)
    for entry in entries:
        try:
            network = ipaddress.ip_network(entry, strict=False)
        except ValueError:
            continue
        if address and address in network and network.prefixlen:
            return True
    return False


def _requests_exempts(host: str, port: int | None, entries: list[str]) -> bool:
    if isinstance(ip_literal(host), ipaddress.IPv4Address):
        return _in_network(host, entries)
    return _within(host, entries) or (port is not None and _within(f"{host}:{port}", entries))


def _curl_exempts(host: str, port: int | None, entries: list[str]) -> bool:
    return _in_network(host, entries) if ip_literal(host) else _within(host, entries)


def exemption(hosts: Iterable[str], env: Mapping[str, str]) -> dict[str, str]:
    """Extend both spellings of no_proxy by these hosts. Clients read only one, so an unset one takes the other's."""
    hosts = list(hosts)
    exports = {}
    for name, other in (NO_PROXY, NO_PROXY[::-1]):
        entries = [entry.strip() for entry in (env.get(name) or env.get(other) or "").split(",")]
        exports[name] = "*" if entries == ["*"] else ",".join(dict.fromkeys(filter(None, [*entries, *hosts])))
    return exports

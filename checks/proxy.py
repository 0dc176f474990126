"""Would the job's HTTP client send its calls to a proxy?"""

import shlex
from dataclasses import dataclass
from urllib.parse import urlsplit

from rldoctor.plugin import (
    Check,
    Context,
    Endpoint,
    Evidence,
    Finding,
    Level,
    Outcome,
    Process,
    Service,
    Severity,
    call_within,
    known_variables,
    listing,
)
from rldoctor.plugin.machine import (
    NO_PROXY,
    Proxy,
    exemption,
    ip_literal,
    is_proxy_variable,
    means_this_machine,
    proxy_for,
)

_SPELLINGS_OF_THIS_MACHINE = ("localhost", "127.0.0.1", "0.0.0.0")
_PRIVATE_DOMAINS = (".local", ".internal", ".svc", ".cluster", ".localdomain", ".lan")


@dataclass(frozen=True)
class _Call:
    process: Process
    endpoint: Endpoint
    url: str
    host: str


def run(context: Context) -> Outcome:
    calls, unknown = _calls(context)
    if not context.reaches(Level.QUICK):
        # Only the job's own variables count at this level.
        calls = [call for call in calls if any(map(is_proxy_variable, call.process.env))]
        if not calls:
            return Outcome.skip("; ".join(unknown) or "the job sets no proxy; this shell's is tested at --level quick")
    if not calls:
        return Outcome.skip("; ".join(unknown) or "the job calls no HTTP address; name one with --server")
    routes = [(call, _route(context, call)) for call in calls]
    # A reward service on the internet is what a proxy is for.
    diverted = [
        (call, proxy)
        for call, proxy in routes
        if proxy and (_is_private(call.host) or call.endpoint.service is not Service.REWARD)
    ]
    direct = list(dict.fromkeys(call.host for call, proxy in routes if not proxy))
    proxied = list(dict.fromkeys(call.host for call, proxy in routes if proxy))
    hosts = list(dict.fromkeys(call.host for call, _ in diverted))
    groups: dict[tuple[str, Severity, str], list[_Call]] = {}
    for call, proxy in diverted:
        groups.setdefault((call.process.name, _severity(context, call, proxy), proxy.variable), []).append(call)
    findings = [_finding(group, variable, severity, hosts) for (_, severity, variable), group in groups.items()]
    parts = [
        f"calls to {listing(names)} go {way}"
        for names, way in ((proxied, "through a proxy"), (direct, "direct"))
        if names
    ]
    return Outcome("; ".join([*parts, *unknown]), findings)


def _calls(context: Context) -> tuple[list[_Call], list[str]]:
    """The calls that can be judged, and why the others can't."""
    calls, unknown = [], []
    for process in context.job.processes:
        unclear = [name for name, entry in process.env.items() if is_proxy_variable(name) and entry.value is None]
        for endpoint in process.calls:
            host = _host(endpoint.url.value)
            if unclear or not host:
                unknown.append(f"{unclear[0] if unclear else endpoint.url.origin.setting} is not known yet")
            else:
                calls.append(_Call(process, endpoint, str(endpoint.url.value), host))
    return calls, list(dict.fromkeys(unknown))


def _host(url: str | None) -> str | None:
    try:
        parts = urlsplit(url or "")
        return parts.hostname if parts.port != 0 else None
    except ValueError:
        return None


def _is_private(host: str) -> bool:
    address = ip_literal(host)
    return not address.is_global if address else "." not in host or host.endswith(_PRIVATE_DOMAINS)


def _route(context: Context, call: _Call) -> Proxy | None:
    env = known_variables(call.process.env)
    proxy = proxy_for(call.url, env, call.endpoint.client)
    releases_differ = proxy and call.endpoint.client == "requests" and any(env.get(name) for name in NO_PROXY)
    if releases_differ and context.reaches(Level.QUICK) and not ip_literal(call.host):
        environment = context.probe_env(process=call.process)
        answer = context.probe("proxies", {"urls": [call.url]}, context.deadline.within(5), environment).last("proxies")
        if answer and not answer["by_url"][call.url]:
            return None
    return proxy


def _severity(context: Context, call: _Call, proxy: Proxy) -> Severity:
    if call.endpoint.guess or call.process.conditional or not _is_private(call.host):
        return Severity.WARN
    up_now = context.reaches(Level.QUICK) and not call.endpoint.started_by_job
    return Severity.WARN if up_now and _forwards(context, call, proxy) else Severity.FAIL


def _forwards(context: Context, call: _Call, proxy: Proxy) -> bool:
    """Whether the proxy reaches the server, in which case the job works."""
    import requests

    path = "/api/version" if call.endpoint.service is Service.RAY_DASHBOARD else "/health"

    def healthy_reply(proxies: dict[str, str]) -> bytes | None:
        def get() -> bytes | None:
            with requests.Session() as session:
                session.trust_env = False
                for url in (call.url + path, f"{call.url}{path}/"):
                    with session.get(url, proxies=proxies, timeout=3, stream=True, allow_redirects=False) as reply:
                        if reply.status_code == 200:
                            return next(reply.iter_content(1024), b"")
            return None

        try:
            return call_within(context.deadline.within(3, share=0.3), get)
        except (OSError, ValueError):
            return None

    through_proxy = healthy_reply({"all": proxy.url})
    if through_proxy is None:
        return False
    direct = healthy_reply({})
    if direct is None and not means_this_machine(call.host):
        return not through_proxy.lstrip().startswith(b"<")  # the proxy may be the only way there; or it sent a page
    return through_proxy == direct


def _finding(calls: list[_Call], variable: str, severity: Severity, hosts: list[str]) -> Finding:
    env = calls[0].process.env
    targets = listing(dict.fromkeys(f"{call.url} ({call.endpoint.service})" for call in calls))
    effect = (
        "A proxy cannot reach the job's own servers, so"
        if severity is Severity.FAIL
        else "Unless the proxy reaches it,"
    )
    message = (
        f"{variable} sends calls to {targets} through a proxy. "
        f"{effect} the job waits on 'Server is not up yet' or gets the proxy's error."
    )
    if all(call.endpoint.guess for call in calls):
        message = (
            f"{variable} would send calls to the frameworks' default addresses through a proxy: {targets}. "
            "A job that uses them waits for ever on 'Server is not up yet'."
        )
    lists = [env[name].evidence() for name in NO_PROXY if name in env] or [Evidence("no_proxy is not set")]
    evidence = [env[variable].evidence(), *lists, *(call.endpoint.url.evidence() for call in calls)]
    if any(map(means_this_machine, hosts)):
        hosts = [*hosts, *_SPELLINGS_OF_THIS_MACHINE]
    exports = exemption(hosts, known_variables(env))
    in_script = next((env[name].origin for name in NO_PROXY if name in env and env[name].origin.file), None)
    place = f", in {in_script.file} after line {in_script.line}" if in_script else ""
    note = " (localhost, 127.0.0.1 and 0.0.0.0 are three hosts to a client)" if "0.0.0.0" in hosts else ""
    lines = [f"  export {name}={shlex.quote(value)}" for name, value in exports.items()]
    fix = "\n".join([f"Exempt the job's own hosts{note}{place}:", *lines])
    return Finding("proxy-intercept", severity, message, evidence, fix, {} if in_script else exports)


check = Check("proxy", "No proxy variable diverts the job's calls to its own servers", run, Level.STATIC)

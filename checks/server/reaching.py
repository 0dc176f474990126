"""Reach a server by the trainer's route and directly, and judge what came back."""

import shlex
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from rldoctor.plugin import Evidence, Finding, Severity, duration, listing, to_paste
from rldoctor.plugin.machine import Proxy, exemption, proxy_for
from rldoctor.plugin.servers import (
    KEY_VARIABLE,
    PATIENCE_S,
    NoReply,
    Reply,
    Survey,
    Trouble,
    failed_forward_pass,
    server_kinds,
    survey,
)

from .commands import expected_command, serve_command
from .target import Target

_SLOW_S = 3.0
_GUESS_PATIENCE_S = 3.0
_WAITS = "The trainer will wait for it in vain."
_IF_LOADING = "If it is still loading, wait for it:\n  --wait 600"
_WHAT_HAPPENED = {
    Trouble.UNRESOLVED: "has a host name that does not resolve",
    Trouble.LOOKUP_HANGS: "has a host name that does not resolve: the lookup hangs",
    Trouble.REFUSED: "refused the connection: nothing listens there",
    Trouble.NO_ROUTE: "is on a host that this one has no route to",
    Trouble.TIMED_OUT: "timed out on connecting: a firewall drops the packets, or the host is down",
    Trouble.SILENT: "accepts connections but never answers, so the request timed out",
    Trouble.SLOW: "answers so slowly that its reply never ends",
    Trouble.CUT_OFF: "cut its reply off",
    Trouble.HUGE: "sends a huge reply, as no rollout server does",
    Trouble.NOT_HTTP: "does not speak HTTP",
    Trouble.TLS: "failed the TLS handshake",
}


@dataclass(frozen=True)
class Contact:
    direct: Survey
    proxy: Proxy | None = None
    proxied: Survey | None = None

    @property
    def best(self) -> Survey:
        return self.proxied if self.proxied and self.proxied.server and not self.direct.server else self.direct


def contact(target: Target) -> Contact:
    """Call the server. With --wait, try until it is up, and say meanwhile why it isn't."""
    context = target.context
    patience = PATIENCE_S if target.should_be_up else _GUESS_PATIENCE_S
    waiting = context.deadline.within(context.options.wait if target.should_be_up else 0, share=0.8)
    proxy = proxy_for(target.url, target.env, target.endpoint.client)
    while True:
        if proxy and target.should_be_up:
            with ThreadPoolExecutor(1) as pool:
                proxied = pool.submit(survey, target.client(proxy.url), patience)
                found = Contact(survey(target.client(), patience), proxy, proxied.result())
        else:
            found = Contact(survey(target.client(), patience))
        if found.best.is_up or waiting.expired:
            return found
        context.progress(f"waiting for {target.url}, which {state(found.best)}")
        time.sleep(min(0.5, waiting.remaining))


def state(found: Survey) -> str:
    """What follows the address in a sentence."""
    if found.failure:
        return _WHAT_HAPPENED[found.failure.trouble]
    if found.server:
        return f"is {found.server.describe()}"
    assert found.reply
    if found.reply.status in (200, 404):
        return f"is something else: none of {listing(map(str, server_kinds()))}"
    return "redirects elsewhere" if found.reply.redirect else f"answers {found.reply.status}"


def judge_contact(target: Target, found: Contact) -> list[Finding]:
    findings = []
    if found.proxy and found.proxied and not found.proxied.server and _intercepts(found.direct, found.proxied):
        findings.append(_intercepted(target, found.proxy, found.proxied, found.direct))
    best = found.best
    if best.failure:
        findings.append(_no_reply(target, best, best.failure))
    elif best.reply and not best.server:
        findings.append(_wrong_reply(target, best, best.reply))
    elif best is not found.direct:
        message = f"Only the proxy reaches {target.url}. Weights travel over a direct connection, which may fail too."
        fix = f"Call the server at an address that this node reaches itself. To test one:{_curl(target)}"
        findings.append(Finding("server-unreachable", Severity.WARN, message, [Evidence(str(found.direct))], fix))
    elif dead := _dead_engine(target, best):
        findings.append(dead)
    elif best.reply and best.reply.seconds > _SLOW_S:
        message = f"{target.url} is slow: it took {duration(best.reply.seconds)} to answer a health request."
        fix = f"See whether something else is using it, or its machine. To time it again:{_curl(target, 'time ')}"
        findings.append(Finding("server-unreachable", Severity.WARN, message, [Evidence(str(best.reply))], fix))
    return findings


def _dead_engine(target: Target, found: Survey) -> Finding | None:
    """Report an engine that can't run its model.

    A job under way is not asked, since its model is in pieces during each update.
    """
    server = None if target.context.options.mid_job else found.server
    if not (server and (failed := failed_forward_pass(found.client, server))):
        return None
    reply, certain = failed
    what = "is dead: it cannot run the model" if certain else "did not run the model in time: it is hung, or very busy"
    message = f"{target.url} answers /health, but its engine {what}."
    severity = Severity.FAIL if certain else Severity.WARN
    restart = serve_command(target, server.kind, server.model)
    fix = f"Let its log name the cause:\n  rldoctor explain server.log\nThen restart it:\n  {restart}"
    return Finding("server-unreachable", severity, message, [Evidence(str(reply))], fix)


def _intercepts(direct: Survey, proxied: Survey) -> bool:
    """A proxy that passes on the server's own error is not at fault."""
    if direct.server or direct.reply is None or proxied.reply is None:
        return True
    return direct.reply.status != proxied.reply.status


def _intercepted(target: Target, proxy: Proxy, proxied: Survey, direct: Survey) -> Finding:
    exports = exemption([target.host], target.env)
    outcome = "the proxy answers in its place" if proxied.reply else "the proxy gives no answer"
    message = f"{proxy.variable} sends the trainer's calls for {target.url} to a proxy, and {outcome}. {_WAITS}"
    evidence = [
        Evidence(f"through {proxy.url}: {proxied}"),
        Evidence(f"called directly, it {state(direct)}"),
        target.process.env[proxy.variable].evidence(),
    ]
    lines = (f"export {name}={shlex.quote(value)}" for name, value in exports.items())
    return Finding(
        "proxy-intercept", Severity.FAIL, message, evidence, f"Exempt the server:{to_paste(*lines)}", exports
    )


def _no_reply(target: Target, found: Survey, failure: NoReply) -> Finding:
    trouble, options = failure.trouble, target.context.options
    evidence = [Evidence(str(found)), *(Evidence(f"held by {one.describe()}") for one in target.listeners())]
    waited = f" That was still so after waiting {duration(options.wait)}." if options.wait else ""
    message = f"{target.url} {state(found)}.{waited} {_WAITS}"
    # TRL's server answers nothing while it generates, and a job under way may have stopped its own.
    severity = Severity.WARN if options.mid_job else Severity.FAIL
    cause, fix = "server-unreachable", _start_it(target, "If it is hung, restart it")
    if trouble is Trouble.REFUSED:
        fix = _start_it(target, "Start it")
    elif trouble in (Trouble.UNRESOLVED, Trouble.LOOKUP_HANGS):
        fix = f"Mend the name, or give the server's IP address. To test it:\n  getent hosts {shlex.quote(target.host)}"
    elif trouble in (Trouble.TIMED_OUT, Trouble.NO_ROUTE):
        fix = f"Have port {target.port} of {target.host} opened to this node. To test it:{_curl(target)}"
    elif trouble is Trouble.TLS:
        fix = "Use http:// if the server has no TLS; else name its authority:\n  export REQUESTS_CA_BUNDLE=ca.pem"
    elif trouble in (Trouble.HUGE, Trouble.NOT_HTTP):
        cause, fix = "server-api-mismatch", _correct_the_address(target)
        message = f"{target.url} {state(found)}. The trainer's calls will fail."
    return Finding(cause, severity, message, [*evidence, target.source], fix)


def _wrong_reply(target: Target, found: Survey, reply: Reply) -> Finding:
    evidence = [Evidence(str(found)), *(Evidence(f"held by {one.describe()}") for one in target.listeners())]
    cause, severity = "server-unreachable", Severity.FAIL
    if reply.status in (401, 403):
        key = "refuses the API key" if found.client.headers else "wants an API key, or forbids this client"
        message, fix = f"{target.url} answers {reply.status}: it {key}. ", key_fix()
        if reply.request.rstrip("/").endswith("/health"):
            message += _WAITS
        else:
            message, severity = f"{message}A trainer without the right one cannot use it.", _if_it_is_stated(target)
    elif reply.status == 407 or (reply.status in (502, 504) or (reply.status >= 400 and "via" in reply.headers)):
        message = f"A proxy or gateway answers {reply.status} in place of the server at {target.url}. {_WAITS}"
        fix = _start_it(target, "Call the server's own address, or start it")
    elif reply.status >= 400 and reply.status != 404:
        why = ": its engine is dead, or is still loading" if reply.status >= 500 else ""
        message = f"{target.url} answers {reply.status} to a health request{why}. {_WAITS}"
        fix = f"{_IF_LOADING}\nIf not, let its log name the cause, then restart it:\n  rldoctor explain server.log"
    elif reply.redirect:
        # requests follows it, but only after a 307 or 308 does a POST stay a POST.
        message = f"{target.url} answers {reply.status}, a redirect, which rldoctor did not follow to its end."
        severity = Severity.WARN if reply.status in (307, 308) and not _loops(target, reply) else Severity.FAIL
        message += " The trainer's requests will not survive it." if severity is Severity.FAIL else ""
        cause, fix = "server-api-mismatch", _correct_the_address(target)
    else:
        message = f"{target.url} {state(found)}. None of their routes answers with their JSON. "
        if reply.status == 200 and (reply.json or not reply.text.strip()):  # it may be the server of another framework
            severity = _if_it_is_stated(target)
        effect = "The trainer's calls will fail." if severity is Severity.FAIL else "Only its health was tested."
        message += effect if target.should_be_up else "A trainer would call it by default."
        cause, fix = "server-api-mismatch", _correct_the_address(target)
    return Finding(cause, severity, message, [*evidence, target.source], fix)


def _if_it_is_stated(target: Target) -> Severity:
    """A failure only for a trainer whose calls we know."""
    expected = target.expectation()
    return expected.severity if expected else Severity.WARN


def _loops(target: Target, reply: Reply) -> bool:
    """A redirect within the server is still there only if following it led nowhere."""
    return (reply.redirect or "").startswith(("/", f"{target.url}/"))


def key_fix() -> str:
    return f"Give the key that the server was started with:\n  export {KEY_VARIABLE}=..."


def _start_it(target: Target, opening: str) -> str:
    return f"{opening}:\n  {expected_command(target)}\n{_IF_LOADING}"


def _correct_the_address(target: Target) -> str:
    if target.url.endswith("/v1"):
        return f"Leave /v1 out of the address:\n  {target.url.removesuffix('/v1')}"
    setting = "the trainer's server address" if target.endpoint.guess else target.endpoint.url.origin.setting
    return f"Point {setting} at the rollout server itself. To see what answers there now:{_curl(target)}"


def _curl(target: Target, prefix: str = "") -> str:
    return to_paste(f"{prefix}curl -i --noproxy '*' -m 10 {shlex.quote(target.url + '/health')}")

"""The `server` check against servers that are down, sick or something else."""

import json
import socket
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rldoctor
from rldoctor.checking.runner import run_checks
from rldoctor.core.deadline import Deadline
from rldoctor.core.options import Options
from rldoctor.frameworks.trl import sync as trl
from rldoctor.host.sockets import free_port
from rldoctor.sync import sglang, vllm_native
from rldoctor.sync.protocol import Transport
from rldoctor.sync.server import Server
from rldoctor.sync.survey import survey
from rldoctor.sync.vllm_native import VLLM
from rldoctor.sync.web import Client
from tests.rigs import doctor
from tests.rigs.servers import sglang_routes, silence, stub, trl_routes, vllm_routes

pytestmark = pytest.mark.slow


@pytest.fixture
def look(python):
    return lambda url, **options: rldoctor.check(server=url, only="server", python=python(), **options)["server"]


@pytest.fixture
def impatient(monkeypatch):
    """Shortens the wait for a reply and not the run's deadline, which a loaded machine could miss."""
    monkeypatch.setattr("rldoctor_checks.server.reaching.PATIENCE_S", 2)


def only_finding(result, cause, severity="fail"):
    (finding,) = result.findings
    assert (finding.cause, finding.severity, result.status) == (cause, severity, severity)
    assert finding.evidence and "\n  " in finding.fix
    return finding


@pytest.mark.parametrize(
    ("routes", "kind", "name"),
    [
        (trl_routes(4), "trl", "TRL's server"),
        ({"/health/": {}, "/get_tensor_parallel_size/": {"tensor_parallel_size": 4}}, "trl", "TRL's server"),
        (vllm_routes(size=4), "vllm", "vLLM 0.32.0"),
        (sglang_routes(tp=4), "sglang", "SGLang 0.5.3"),
    ],
)
def test_names_the_server_and_its_world_size_with_get_alone(look, routes, kind, name):
    with stub(routes) as server:
        result = look(server.url)
    assert (result.status, result.summary) == ("pass", f"{server.url} is {name} with 4 workers")
    assert [(one["kind"], one["world_size"]) for one in result.data["servers"]] == [(kind, 4)]
    assert not server.posts


def test_refused(look):
    finding = only_finding(look(f"127.0.0.1:{free_port()}"), "server-unreachable")
    assert "refused" in finding.message and "vllm serve" in finding.fix


def test_unresolved(look, monkeypatch):
    def no_such_name(*arguments, **options):
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    monkeypatch.setattr(socket, "getaddrinfo", no_such_name)
    assert "does not resolve" in only_finding(look("rollout.invalid:8000"), "server-unreachable").message


def test_a_lookup_that_hangs(look, impatient, monkeypatch):
    over = threading.Event()
    monkeypatch.setattr(socket, "getaddrinfo", lambda *arguments, **options: over.wait())
    result = look("rollout.invalid:8000")
    over.set()
    assert "lookup hangs" in only_finding(result, "server-unreachable").message


def test_a_server_that_accepts_and_never_answers_is_a_verdict_in_time(look):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        result = look(f"127.0.0.1:{mute.getsockname()[1]}", timeout=15)
    assert "never answers" in only_finding(result, "server-unreachable").message


def test_a_connection_that_times_out(look, impatient):
    with socket.create_server(("127.0.0.1", 0), backlog=0) as full, socket.create_connection(full.getsockname()):
        result = look(f"127.0.0.1:{full.getsockname()[1]}")
    assert "timed out on connecting" in only_finding(result, "server-unreachable").message


def trickle(handler):
    handler.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 9999\r\n\r\n")
    while not handler.server.closing.wait(0.1):
        handler.wfile.write(b" ")


def endless(handler):
    handler.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
    while True:
        handler.wfile.write(b"x" * 65536)


def raw(data):
    def write(handler):
        handler.wfile.write(data)

    return write


def test_a_reply_that_trickles(look, impatient):
    with stub({"*": trickle}) as server:
        assert "slowly" in only_finding(look(server.url), "server-unreachable").message


def test_a_slow_but_sound_server_only_warns(look, monkeypatch):
    monkeypatch.setattr("rldoctor_checks.server.reaching._SLOW_S", 0.2)

    def at_leisure(handler):
        handler.server.closing.wait(0.3)
        return b""

    with stub({**vllm_routes(), "/health": at_leisure}) as server:
        assert "is slow" in only_finding(look(server.url), "server-unreachable", "warn").message


@pytest.mark.parametrize(
    ("answer", "cause", "words"),
    [
        (raw(b'HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n{"sta'), "server-unreachable", "cut its reply off"),
        (raw(b""), "server-unreachable", "cut its reply off"),
        (raw(b"SSH-2.0-OpenSSH_9.2\r\n"), "server-api-mismatch", "does not speak HTTP"),
        (endless, "server-api-mismatch", "huge"),
        (b"<html>It works</html>", "server-api-mismatch", "something else"),
        (b"[" * 100_000, "server-api-mismatch", "something else"),
        ((404, b"no"), "server-api-mismatch", "something else"),
        ((302, b"", {"Location": "/health"}), "server-api-mismatch", "redirect"),
        ((307, b"", {"Location": "/health"}), "server-api-mismatch", "redirect"),
        ((302, b"", {"Location": "http://["}), "server-api-mismatch", "redirect"),
        ((401, {"error": "Unauthorized"}), "server-unreachable", "wants an API key"),
        ((503, b""), "server-unreachable", "engine is dead"),
        ((502, b"Bad Gateway"), "server-unreachable", "proxy or gateway"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_odd_reply_has_its_own_finding(look, answer, cause, words):
    with stub({"*": answer}) as server:
        assert words in only_finding(look(server.url), cause).message


def test_a_healthy_server_of_an_unknown_kind_only_warns(look):
    with stub({"/health": {"status": "ok"}}) as server:
        assert "something else" in only_finding(look(server.url), "server-api-mismatch", "warn").message


@pytest.mark.parametrize(
    ("version", "reason", "mid_job", "status"),
    [
        ("0.35.0", "probe_failed", False, "fail"),
        ("0.35.0", "probe_timeout", False, "warn"),
        ("0.35.0", "sleeping", False, "pass"),
        ("0.35.0", "probe_failed", True, "pass"),
        ("0.34.0", "probe_failed", False, "pass"),
    ],
)
def test_a_dead_engine_behind_a_healthy_port(look, version, reason, mid_job, status):
    with stub({**vllm_routes(version), "/health_generate": (503, {"status": "not_ready", "reason": reason})}) as server:
        assert look(server.url, mid_job=mid_job).status == status


@pytest.mark.parametrize(("status", "severity"), [(302, "fail"), (307, "warn")])
def test_a_redirect_to_another_server_is_not_followed(look, status, severity):
    with stub(trl_routes()) as other, stub({"*": (status, b"", {"Location": f"{other.url}/health/"})}) as server:
        finding = only_finding(look(server.url), "server-api-mismatch", severity)
    assert other.url in finding.evidence[0].text and not other.requests


def test_https_to_a_plain_server(look):
    with stub(trl_routes()) as server:
        assert "TLS" in only_finding(look(server.url.replace("http", "https")), "server-unreachable").message


def guarded(routes, key, prefixes):
    def guard(answer):
        def respond(handler):
            shown = handler.headers.get("Authorization")
            return answer if shown == f"Bearer {key}" else (401, {"error": f"who is {(shown or '')[7:]}?"})

        return respond

    return {path: guard(answer) if path.startswith(prefixes) else answer for path, answer in routes.items()}


@pytest.mark.parametrize(("key", "status"), [("open-sesame", "pass"), ("open-barley", "warn")])
@pytest.mark.parametrize(("routes", "prefixes"), [(vllm_routes(), "/v1"), (sglang_routes(), ("/v1", "/get"))])
def test_the_api_key_is_used_and_never_shown(look, setenv, routes, prefixes, key, status):
    setenv(VLLM_API_KEY=key)
    with stub(guarded(routes, "open-sesame", prefixes)) as server:
        result = look(server.url)
    assert result.status == status and key not in repr(result)
    assert all("refuses" in finding.message for finding in result.findings)


def test_a_proxy_that_answers_in_the_servers_place_is_told_apart_and_mended(look, setenv):
    with stub(trl_routes()) as server, stub({"*": (503, b"squid: no route")}) as proxy:
        setenv(http_proxy=proxy.url)
        finding = only_finding(look(server.url), "proxy-intercept")
        assert "squid" in finding.evidence[0].text and "TRL's server" in finding.evidence[1].text
        setenv(finding.exports)
        assert look(server.url).status == "pass"


def test_a_proxy_and_no_server_are_two_findings(look, setenv):
    with stub({"*": b"<html>Sign in</html>"}) as proxy:
        setenv(http_proxy=proxy.url)
        result = look(f"127.0.0.1:{free_port()}")
    assert [finding.cause for finding in result.findings] == ["proxy-intercept", "server-unreachable"]


def test_a_proxy_that_forwards_is_harmless(look, setenv):
    with stub(trl_routes()) as server:
        with stub({server.url + path: answer for path, answer in trl_routes().items()}) as proxy:
            setenv(http_proxy=proxy.url)
            assert look(server.url).status == "pass"
        assert proxy.requests


def test_wait_says_why_it_waits_and_ends_when_the_server_is_up(python):
    said = []
    with stub({"*": (503, b"")}) as server:

        def hear(check, text):
            said.append(text)
            server.routes = trl_routes() if text else server.routes

        report = run_checks(Options(server=server.url, wait=300, only=("server",), python=python()), hear)
    assert report.status == "pass" and f"waiting for {server.url}, which answers 503" in said


def test_wait_gives_up(look):
    assert "after waiting" in only_finding(look(f"127.0.0.1:{free_port()}", wait=0.1), "server-unreachable").message


def test_a_busy_server_in_the_middle_of_a_job_only_warns(look, impatient):
    with stub({"*": silence}) as server:
        only_finding(look(server.url, mid_job=True), "server-unreachable", "warn")


def test_static_calls_nobody(python):
    with stub(trl_routes()) as server:
        assert rldoctor.check(server=server.url, only="server", level="static", python=python()).status == "skip"
    assert not server.requests


def test_terminal_escapes_in_a_reply_stay_text(python):
    with stub({"*": (503, b"\x1b[2J\x1b]0;owned\x07[bold]down")}) as server:
        run = doctor.rldoctor("check", "--only", "server", "--server", server.url, "--python", python())
    assert run.code == 1 and "\x1b" not in run.out and "[bold]down" in run.out


_KEYS = [
    *("version", "data", "id", "root", "owned_by", "world_size", "tensor_parallel_size", "components", "schemas"),
    *("vllm_config", "vllm_env", "model_config", "model", "dtype", "weight_transfer_config", "backend"),
    *("parallel_config", "model_path", "tp_size", "dp_size", "pp_size", "choices", "logprobs", "tokens"),
    *("token_logprobs", "completion_ids", "meta_info", "output_token_logprobs"),
]
_LEAVES = st.none() | st.integers() | st.floats() | st.text(max_size=5) | st.sampled_from(["vllm", "0.32.0", 10**400])
_JSON = st.recursive(
    _LEAVES, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(_KEYS), inner)
)
_OBJECTS = st.dictionaries(st.sampled_from(_KEYS), _JSON, max_size=8)


@settings(max_examples=120)
@given(st.sampled_from([trl_routes(), vllm_routes(), sglang_routes()]), st.data())
def test_fuzzed_replies_end_in_a_survey(routes, data):
    garbled = _OBJECTS | st.binary(max_size=40) | st.binary(max_size=40).map(raw)
    changes = data.draw(st.dictionaries(st.sampled_from([*routes, "*"]), garbled, min_size=1))
    with stub({**routes, **changes}) as server:
        found = survey(Client(server.url, {}, Deadline.after(120)))
    assert found.failure or found.reply
    assert not found.server or (found.server.describe() and (found.server.world_size or 1) >= 1)


@given(_OBJECTS)
def test_a_fuzzed_completion_is_a_sample_of_finite_figures_or_none(reply):
    for protocol in (trl.TrlServer, vllm_native.VllmNative, sglang.Sglang):
        if sample := protocol(Server(VLLM), Transport.GLOO).sample(reply):
            assert sample.matches(sample) and json.dumps(sample.logprobs, allow_nan=False)

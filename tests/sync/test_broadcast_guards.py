"""What --broadcast asks before it sends anything."""

import socket

import pytest

import rldoctor
from rldoctor.checking.context import open_context
from rldoctor.core.options import Options
from rldoctor.host.sockets import free_port
from rldoctor.sync.protocol import Transport
from rldoctor.sync.survey import survey
from rldoctor.sync.vllm_native import VllmNative
from rldoctor_checks.broadcast.safety import why_no_tensor
from rldoctor_checks.server.target import targets
from tests.rigs.servers import LOOPBACK_ONLY, sglang_routes, stub, trl_routes, vllm_routes

pytestmark = pytest.mark.slow

OLD, NEW = {"trl": "1.0.0"}, {"trl": "1.17.1"}
COUNT = "vllm:rl_weight_update_operation_duration_seconds_count"


@pytest.fixture
def broadcast(python, setenv):
    def run(routes, versions, port=None, **options):
        with stub(routes) as server:
            trainer = f"trl grpo --use_vllm --vllm_mode server --vllm_server_base_url {server.url}"
            trainer += f" --vllm_group_port {port or free_port()}"
            report = rldoctor.check(trainer, only="broadcast", broadcast=True, python=python(**versions), **options)
        assert not server.posts
        return report["broadcast"]

    setenv(LOOPBACK_ONLY)
    return run


@pytest.mark.parametrize(("routes", "versions"), [(trl_routes(), OLD), (vllm_routes(), NEW)])
def test_a_taken_group_port_fails_and_a_free_one_does_not(broadcast, routes, versions):
    with socket.create_server(("127.0.0.1", 0)) as holder:
        result = broadcast(routes, versions, holder.getsockname()[1])
    (finding,) = result.findings
    assert (result.status, finding.cause) == ("fail", "port-in-use")
    offered = finding.fix.partition("--vllm_group_port ")[2].split()[0]
    mended = broadcast(routes, versions, offered)
    assert mended.status == "skip" and "is free" in mended.summary


def test_the_wrong_kind_of_server_stops_at_the_first_stage(broadcast):
    result = broadcast(vllm_routes(), OLD)
    assert (result.status, result.data["failed_stage"]) == ("fail", "HTTP")


@pytest.mark.parametrize(
    "sign",
    [
        {"/metrics": f'{COUNT}{{operation="init"}} 1.0'.encode()},
        {"/metrics": f'{COUNT}{{operation="update"}} 7.0'.encode()},
        {"/metrics": b'vllm:rl_weight_update_operations_in_flight{operation="update"} 1.0'},
        {"/metrics": b'vllm:num_requests_running{model_name="a b"} 3.0'},
        {"/weight_info": {"weight_version": "12"}},
        {"/is_paused": {"is_paused": True}},
        {"/is_sleeping": {"is_sleeping": True}},
    ],
)
def test_a_server_in_use_is_refused(broadcast, sign):
    result = broadcast({**vllm_routes(), **sign}, NEW)
    assert (result.status, [one.cause for one in result.findings]) == ("warn", ["weight-sync-stale-group"])


def test_an_earlier_run_of_ours_is_no_sign_of_use(broadcast):
    metrics = "\n".join(f'{COUNT}{{operation="{name}"}} 2.0' for name in ("init", "update", "shutdown"))
    assert not broadcast({**vllm_routes(), "/metrics": metrics.encode()}, NEW).findings


def test_a_job_under_way_is_left_alone(broadcast):
    assert broadcast(trl_routes(), OLD, mid_job=True).status == "skip"


def test_an_address_that_is_not_ours_fails_before_the_server_is_told_of_it(broadcast, setenv):
    setenv(VLLM_HOST_IP="192.0.2.1")
    assert [finding.cause for finding in broadcast(vllm_routes(), NEW).findings] == ["network-interface"]


def test_sglang_with_replicas_is_not_asked(python):
    with stub(sglang_routes(dp=2)) as server:
        result = rldoctor.check(server=server.url, only="broadcast", broadcast=True, python=python())["broadcast"]
    assert result.status == "skip" and "one replica" in result.summary and not server.posts


@pytest.mark.parametrize(
    ("served", "config", "reason"),
    [
        ({}, {}, None),
        ({"version": "0.35.0", "VLLM_RELOAD_MODE": "layerwise"}, {}, None),
        ({"version": "0.35.0"}, {}, "whole checkpoint"),
        ({"version": "0.34.0", "VLLM_RELOAD_MODE": "direct"}, {}, "whole checkpoint"),
        ({"version": "0.1.dev7"}, {}, "whole checkpoint"),
        ({}, {"quantization_config": {"quant_method": "fp8"}}, "quantised"),
        ({}, {"architectures": ["NovelForCausalLM"]}, "NovelForCausalLM"),
        ({"model": "org/elsewhere"}, {}, "--model"),
    ],
)
def test_a_tensor_is_sent_only_where_it_is_known_to_be_harmless(python, model, served, config, reason):
    routes = vllm_routes(**{"model": model("served", **config), **served})
    with stub(routes) as server, open_context(Options(server=server.url, python=python())) as context:
        (target,), _ = targets(context)
        withheld = why_no_tensor(target, VllmNative(survey(target.client()).server, Transport.VLLM))
    assert reason in withheld if reason else withheld is None

"""`server` and `--broadcast` with ms-swift's rollout server."""

import pytest

import rldoctor
from rldoctor.host.sockets import free_port
from tests.rigs.doctor import check, job_python
from tests.rigs.servers import CPU_TRANSPORT, LOOPBACK_ONLY, real_server, stub, trl_routes, vllm_routes

pytestmark = pytest.mark.slow
SWIFT_ROUTES = {**trl_routes(), "/health": {}, "/openapi.json": {"paths": {"/infer/": {}}}}


def trainer(url, model="org/small"):
    server = f"--vllm_mode server --vllm_server_base_url {url} --vllm_server_group_port {free_port()}"
    return f"swift rlhf --rlhf_type grpo --model {model} --use_vllm true {server}"


@pytest.mark.parametrize(
    ("routes", "causes"),
    [(SWIFT_ROUTES, []), (trl_routes(), ["server-api-mismatch"]), (vllm_routes(), ["server-api-mismatch"])],
)
def test_only_its_own_server_suits_the_trainer(python, routes, causes):
    with stub(routes) as server:
        result = rldoctor.check(trainer(server.url), only="server", python=python(ms_swift="4.6.0"))["server"]
    assert [finding.cause for finding in result.findings] == causes
    assert all("swift rollout --model org/small" in finding.fix for finding in result.findings)
    assert not server.posts


def test_a_server_that_may_hold_random_weights_is_sent_none(python):
    with stub(SWIFT_ROUTES) as server:
        options = {"only": "broadcast", "broadcast": True, "python": python(ms_swift="4.0.0")}
        result = rldoctor.check(trainer(server.url), **options)["broadcast"]
    assert "random weights" in result.summary and not server.posts


@pytest.mark.live
def test_weights_reach_a_real_server(vllm_cache):
    python = job_python("swift")
    # ms-swift's plug-in for vLLM needs torchvision.
    with real_server(python, "swift", VLLM_PLUGINS="", **vllm_cache("swift")) as server:
        options = ["--only", "server,broadcast", "--broadcast", "--python", python]
        env = {**LOOPBACK_ONLY, "PYTHONPATH": CPU_TRANSPORT}
        run = check(*options, "--", *trainer(server.url, server.model).split(), env=env)
        assert [run.check(name)["status"] for name in ("server", "broadcast")] == ["pass", "pass"], run.out
        assert "POST /update_named_param/" in server.process.log()

"""Whether a server speaks the protocol of its trainer."""

from collections.abc import Iterator

from rldoctor.plugin import Evidence, Finding, Severity
from rldoctor.plugin.servers import KEY_VARIABLE, SGLANG, VLLM, Client, Server, vllm_native

from .commands import serve_command
from .reaching import key_fix
from .target import Expectation, Target


def judge_protocol(target: Target, server: Server, client: Client) -> list[Finding]:
    expected = target.expectation()
    if server.kind is SGLANG and expected and not expected.stated:
        return []  # whoever runs SGLang does not train with the framework that happens to be installed
    if expected and server.kind not in expected.kinds:
        routes = ", or ".join(kind.routes for kind in expected.kinds)
        message = f"{target.url} is {server.name}, but {expected.trainer} calls {routes}, and will get 404."
        return [_mismatch(target, server, expected, message, f"it has the routes of {server.kind}")]
    if server.kind is VLLM:
        return [*_vllm_settings(target, server, expected), *_api_key(target, server, client, expected)]
    if expected and expected.version and (clash := server.kind.clash(server, expected.version)):
        status, evidence = clash
        message = f"{target.url} runs another release of {expected.framework} than {expected.trainer}"
        return [_mismatch(target, server, expected, f"{message}, which will get {status}.", evidence)]
    return []


def _mismatch(target: Target, server: Server, expected: Expectation, message: str, evidence: str) -> Finding:
    command = serve_command(target, expected.kinds[0], server.model)
    fix = f"Start the server like this, from an environment with the trainer's versions:\n  {command}"
    return Finding("server-api-mismatch", expected.severity, message, [Evidence(evidence), target.source], fix)


def _vllm_settings(target: Target, server: Server, expected: Expectation | None) -> Iterator[Finding]:
    lack = _what_vllm_lacks(server)
    if lack and expected:
        message = f"{target.url} {lack[0]}, so {expected.trainer} cannot send it weights."
        yield _mismatch(target, server, expected, message, lack[1])
    elif lack:  # it may be there only to generate, or take weights in a way of its own
        severity = Severity.WARN if vllm_native.DEV_MODE in server.features and server.backend == "" else Severity.INFO
        command = serve_command(target, VLLM, server.model)
        fix = f"If your trainer sends them that way, start vLLM {vllm_native.FIRST_RELEASE} or later so:\n  {command}"
        message = f"{target.url} {lack[0]}, so it takes no weights through vLLM's routes."
        yield Finding("server-api-mismatch", severity, message, [Evidence(lack[1])], fix)
    elif expected and server.backend not in (None, "nccl"):
        message = f"{target.url} takes weights over {server.backend}, but {expected.trainer} sends them over NCCL."
        yield _mismatch(target, server, expected, message, f"weight_transfer_config.backend is {server.backend}")
    elif expected and (clash := _vllm_clash(server, expected)):
        message = f"{target.url} runs {server.name}, which cannot talk to {expected.trainer} with vLLM {expected.vllm}."
        yield _mismatch(target, server, expected, message, clash)
    if server.backend == "nccl" and server.settings.get("VLLM_DISABLE_PYNCCL") is True:
        message = f"{target.url} has its NCCL communicator disabled, so it would load garbage in place of weights."
        evidence = [Evidence("/server_info shows VLLM_DISABLE_PYNCCL")]
        fix = "Restart the server after:\n  unset VLLM_DISABLE_PYNCCL"
        yield Finding("nccl-transport", Severity.FAIL, message, evidence, fix)


def _what_vllm_lacks(server: Server) -> tuple[str, str] | None:
    """What it is, and the evidence."""
    if server.before(vllm_native.FIRST_RELEASE):
        return f"runs {server.name}", f"vLLM has weight-transfer routes from {vllm_native.FIRST_RELEASE}"
    if vllm_native.NO_DEV_MODE in server.features:
        return "was started without VLLM_SERVER_DEV_MODE=1", "GET /get_world_size and /server_info answered 404"
    if server.backend == "":
        return "was started without --weight-transfer-config", "/server_info shows no weight_transfer_config"
    return None


def _vllm_clash(server: Server, expected: Expectation) -> str | None:
    """A trainer writes its requests for the vLLM beside it, not for the server's."""
    if server.version is None or expected.vllm is None:
        return None
    changes = {
        vllm_native.START_AND_FINISH: "an update needs /start_weight_update, which earlier releases lack",
        vllm_native.PACKED_AT_INIT: "`packed` belongs in init_info, and before that in update_info",
    }
    trainer = Server(VLLM, expected.vllm)
    clashes = (f"from vLLM {at}, {what}" for at, what in changes.items() if server.before(at) != trainer.before(at))
    return next(clashes, None)


def _api_key(target: Target, server: Server, client: Client, expected: Expectation | None) -> Iterator[Finding]:
    if vllm_native.LOCKED in server.features:
        problem = f"refuses the key in {KEY_VARIABLE}" if client.headers else "wants an API key"
        message = f"{target.url} {problem}. A trainer without the right one cannot generate."
        evidence = [Evidence(str(client.ask("/v1/models")))]
        yield Finding(
            "server-unreachable", expected.severity if expected else Severity.WARN, message, evidence, key_fix()
        )
    elif client.headers and expected and expected.stated:
        message = f"{target.url} wants an API key, and the trainer's client sends none unless your code adds it."
        evidence = [Evidence("GET /v1/models is answered only with the key")]
        fix = f"Start the server without --api-key, and after:\n  unset {KEY_VARIABLE}"
        yield Finding("server-unreachable", Severity.WARN, message, evidence, fix)

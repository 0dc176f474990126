"""TRL's own server, `trl vllm-serve` of TRL 0.16 to 1.10."""

from collections.abc import Mapping
from typing import Any

from packaging.version import Version

from rldoctor.plugin.servers import (
    NEW_TOKENS,
    VLLM,
    Call,
    Client,
    Kind,
    NamedParams,
    Protocol,
    Sample,
    Server,
    Transport,
    address_flags,
    section_of,
    size_of,
)

_HAS_A_SERVER, _GIVES_LOGPROBS, _USES_VLLMS_ROUTES = Version("0.16"), Version("0.23"), Version("1.11.dev0")
WORLD_SIZE, TENSOR_PARALLEL_SIZE = "/get_world_size/", "/get_tensor_parallel_size/"
DEVICE_UUID = "client_device_uuid"


class TrlServer(NamedParams):
    title = "TRL's own routes"

    def about_the_sender(self, gpu_uuid: str) -> dict[str, str]:
        return {DEVICE_UUID: gpu_uuid.removeprefix("GPU-")}

    def completion(self) -> Call:
        return Call("/generate/", {"prompts": ["One, two, three,"], "max_tokens": NEW_TOKENS, "temperature": 0.0})

    def sample(self, reply: Mapping[str, Any]) -> Sample | None:
        logprobs = _first(reply.get("logprobs")) or []
        if isinstance(logprobs, list):  # later releases give a list of candidates for each token
            logprobs = [_first(entry) if isinstance(entry, list) else entry for entry in logprobs]
        return Sample.of(_first(reply.get("completion_ids")), logprobs)


def _first(value: object) -> object:
    return value[0] if isinstance(value, list) and value else None


class _Kind(Kind):
    def recognise(self, client: Client) -> Server | None:
        """Recognise TRL's server by its routes. It tells neither its version nor its model."""
        for route, key in ((WORLD_SIZE, "world_size"), (TENSOR_PARALLEL_SIZE, "tensor_parallel_size")):
            if size := size_of(client.get(route).json.get(key)):
                schema = client.ask("/openapi.json").json
                fields = section_of(schema, "components", "schemas", "InitCommunicatorRequest", "properties")
                return Server(self, world_size=size, features=frozenset({route, *fields.keys() & {DEVICE_UUID}}))
        return None

    def command(self, model: str, host: str | None, port: int) -> str:
        return f"trl vllm-serve --model {model} {address_flags(host, port)}"

    def speak(self, server: Server, *, has_gpu: bool, is_local: bool) -> Protocol:
        return TrlServer(server, Transport.VLLM)

    def clash(self, server: Server, trainer: Version) -> tuple[int, str] | None:
        route = TENSOR_PARALLEL_SIZE if trainer < Version("0.17.dev0") else WORLD_SIZE
        if route not in server.features:
            return 404, f"it has no route {route}"
        if DEVICE_UUID in server.features and trainer < Version("0.20.dev0"):
            return 422, f"its /init_communicator/ requires {DEVICE_UUID}, which TRL sends from 0.20"
        return None

    def throwaway_arguments(self, version: Version | None, tp: int, share: str, context: int) -> list[str] | None:
        if not (version and _GIVES_LOGPROBS <= version < _USES_VLLMS_ROUTES):
            return None
        return [
            *("-m", "trl.scripts.vllm_serve", "--tensor_parallel_size", str(tp), "--gpu_memory_utilization", share),
            *("--max_model_len", str(context), "--enforce_eager", "true"),
        ]


SERVER = _Kind("TRL's server", "trl", "trl", "the routes of TRL's own server, such as /init_communicator/", leads=True)


def servers_called(version: Version | None) -> tuple[Kind, ...]:
    """List the kinds of server that a trainer of this release may call."""
    if version is None:
        return SERVER, VLLM
    return () if version < _HAS_A_SERVER else (SERVER if version < _USES_VLLMS_ROUTES else VLLM,)

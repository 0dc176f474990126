"""ms-swift's rollout server, `swift rollout`: `pipelines/infer/rollout.py` in 4.6."""

from collections.abc import Mapping, Sequence
from typing import Any

from packaging.version import Version

from rldoctor.plugin.servers import (
    NEW_TOKENS,
    Call,
    Client,
    Group,
    Kind,
    NamedParams,
    Protocol,
    Sample,
    Server,
    Tensor,
    Transport,
    Update,
    address_flags,
    section_of,
    size_of,
)

from . import framework

INFER, WORLD_SIZE, AFTER_LOADING = "/infer/", "/get_world_size/", "/process_weights_after_loading/"
_SINCE_4_2 = "/get_model_state_keys/"
_HAS_A_SERVER = Version("3.4.dev0")


class RolloutServer(NamedParams):
    title = "ms-swift's own routes"

    def update(self, group: Group, tensors: Sequence[Tensor]) -> Update:
        finish = [Call(AFTER_LOADING)] if AFTER_LOADING in self.server.features else []
        return Update(super().update(group, tensors).steps, finish=finish)

    def completion(self) -> Call:
        prompt = {"messages": [{"role": "user", "content": "One, two, three,"}]}
        sampling = {"max_tokens": NEW_TOKENS, "temperature": 0.0, "logprobs": True}
        return Call(INFER, {"infer_requests": [prompt], "request_config": sampling})

    def sample(self, reply: Mapping[str, Any]) -> Sample | None:
        # From 3.8 each answer is wrapped, with what a multi-turn rollout adds to it.
        answer = section_of(reply, "items", 0, "response") or section_of(reply, "items", 0)
        places = section_of(answer, "choices", 0, "logprobs").get("content")
        if not isinstance(places, list):
            return None
        tokens, logprobs = ([section_of(place).get(key) for place in places] for key in ("token", "logprob"))
        return Sample.of(tokens, logprobs)


class _Kind(Kind):
    def recognise(self, client: Client) -> Server | None:
        """It tells neither its version nor its model. TRL's server has the same route for its size, but no /infer/."""
        size = size_of(client.get(WORLD_SIZE).json.get("world_size"))
        routes = section_of(client.ask("/openapi.json").json, "paths") if size else {}
        return Server(self, world_size=size, features=frozenset(routes)) if INFER in routes else None

    def command(self, model: str, host: str | None, port: int) -> str:
        return f"swift rollout --model {model} {address_flags(host, port)}"

    def speak(self, server: Server, *, has_gpu: bool, is_local: bool) -> Protocol | str:
        if _SINCE_4_2 not in server.features:
            return "is older than ms-swift 4.2, and those may start with random weights, which an update would replace"
        return RolloutServer(server, Transport.VLLM)


SERVER = _Kind(
    "ms-swift's rollout server",
    framework.id,
    framework.distribution,
    "the routes of ms-swift's own server, such as /infer/",
    leads=True,
)


def servers_called(version: Version | None) -> tuple[Kind, ...]:
    """List the kinds of server that a trainer of this release may call."""
    return (SERVER,) if version is None or version >= _HAS_A_SERVER else ()

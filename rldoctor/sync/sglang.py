"""SGLang's weight-update group, under a name of our own."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from .protocol import NEW_TOKENS, PROMPT, Call, Group, Protocol, Sample, Step, Tensor, Transport, Update, metric
from .server import Kind, Server, address_flags, section_of, size_of, text_of, version_of
from .web import Client

NAMED_GROUPS = "0.4.9"
_DESTROY = "0.5.3"
SESSIONS, REPLICAS = "/begin_weight_update", "replicas or pipeline stages"


def has_sessions(client: Client) -> bool:
    """Whether it takes weights only between a begin and an end, as later releases do.

    405 says that the route is there, and wants POST.
    """
    return client.ask(SESSIONS).status == 405


class Sglang(Protocol):
    title = "SGLang's weight-update group"

    def group(self, host: str, port: int) -> Group:
        # torch refuses a name twice, and some releases can never give one up.
        return replace(super().group(host, port), name=f"rldoctor_{os.urandom(4).hex()}")

    def join(self, group: Group, gpu_uuid: str) -> Call:
        body = {"master_address": group.host, "master_port": group.port, "rank_offset": 1, "world_size": group.size}
        backend = "nccl" if self.transport is Transport.TORCH_NCCL else "gloo"
        return Call("/init_weights_update_group", {**body, "group_name": group.name, "backend": backend})

    def update(self, group: Group, tensors: Sequence[Tensor]) -> Update:
        def announce(one: Tensor) -> Call:
            body = {"names": [one.name], "dtypes": [one.dtype], "shapes": [one.shape], "group_name": group.name}
            single = {"name": one.name, "dtype": one.dtype, "shape": one.shape}
            return Call("/update_weights_from_distributed", single if self.server.before(NAMED_GROUPS) else body)

        steps = [Step(announce(one), [one]) for one in tensors]
        if SESSIONS not in self.server.features:
            return Update(steps)
        end = [Call("/end_weight_update")]
        return Update(steps, [Call(SESSIONS)], finish=end, recover=end)

    def release(self, group: Group) -> Call | None:
        if self.server.before(_DESTROY):
            return None
        return Call("/destroy_weights_update_group", {"group_name": group.name})

    def completion(self) -> Call:
        sampling = {"temperature": 0, "max_new_tokens": NEW_TOKENS, "ignore_eos": True}
        return Call("/generate", {"input_ids": PROMPT, "sampling_params": sampling, "return_logprob": True})

    def sample(self, reply: Mapping[str, Any]) -> Sample | None:
        entries = section_of(reply, "meta_info").get("output_token_logprobs")
        if not isinstance(entries, list) or not all(isinstance(entry, list) and len(entry) > 1 for entry in entries):
            return None
        return Sample.of([entry[1] for entry in entries], [entry[0] for entry in entries])

    def signs_of_use(self, client: Client) -> list[str]:
        metrics = client.ask("/metrics").text
        requests = metric(metrics, "sglang:num_running_reqs") + metric(metrics, "sglang:num_queue_reqs")
        weights = text_of(client.ask("/get_model_info").json.get("weight_version"))
        signs = {
            f"/metrics shows {requests:.0f} requests running or waiting": requests > 0,
            f"/get_model_info gives the weight version {weights}": weights not in (None, "default"),
        }
        return [sign for sign, seen in signs.items() if seen]


class _Sglang(Kind):
    def recognise(self, client: Client) -> Server | None:
        routes = ("/get_server_info", "/server_info", "/get_model_info", "/model_info")
        info = next((info for route in routes if {"model_path", "tp_size"} & set(info := client.get(route).json)), None)
        if info is None:
            return None
        tp, pp, dp = (size_of(info.get(f"{kind}_size")) for kind in ("tp", "pp", "dp"))
        features = {
            SESSIONS: has_sessions(client),
            REPLICAS: (pp or 1) * (dp or 1) > 1,
        }
        replicas = 1 if info.get("enable_dp_attention") else dp or 1
        dtype = text_of(info.get("dtype"))
        return Server(
            self,
            version_of(info.get("version")),
            tp and tp * (pp or 1) * replicas,
            model=text_of(info.get("model_path")),
            served_name=text_of(info.get("served_model_name")),
            dtype=None if dtype == "auto" else dtype,
            quantization=text_of(info.get("quantization")),
            features=frozenset(name for name, present in features.items() if present),
        )

    def command(self, model: str, host: str | None, port: int) -> str:
        return f"python -m sglang.launch_server --model-path {model} {address_flags(host, port)}"

    def speak(self, server: Server, *, has_gpu: bool, is_local: bool) -> Protocol | str:
        if REPLICAS in server.features or server.world_size is None:
            return "forms a weight-update group only with one replica and one pipeline stage"
        if not (has_gpu or is_local):
            # Between machines gloo fails for reasons of its own, and the server would wait for it for 30 minutes.
            return "is on another machine, so the group needs a free GPU"
        return Sglang(server, Transport.TORCH_NCCL if has_gpu else Transport.TORCH_GLOO)


SGLANG = _Sglang("SGLang", "sglang", "sglang", "SGLang's routes, such as /init_weights_update_group")

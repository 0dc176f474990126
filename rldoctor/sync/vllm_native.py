"""vLLM's own weight-transfer routes: vLLM 0.16 and later."""

from collections.abc import Mapping, Sequence
from typing import Any

from .protocol import NEW_TOKENS, PROMPT, Call, Group, Protocol, Sample, Step, Tensor, Transport, Update, metric
from .server import Kind, Server, address_flags, section_of, size_of, text_of, version_of
from .web import KEY_VARIABLE, Client, Reply

FIRST_RELEASE = "0.16"
START_AND_FINISH = "0.21"
PACKED_AT_INIT = "0.28"
_SHUTDOWN = "0.32"
_DIRECT_RELOAD = _HEALTH_GENERATE = "0.35"
DEV_MODE, NO_DEV_MODE, LORA, LOCKED = "dev mode", "no dev mode", "LoRA", "locked"
TRANSFER_FLAG = """--weight-transfer-config '{"backend": "nccl"}'"""
_OPERATIONS = "vllm:rl_weight_update_operation"


def failed_forward_pass(client: Client, server: Server) -> tuple[Reply, bool] | None:
    """The reply in which the server says that its model does not run, and whether that is certain.

    An idle engine runs a dummy batch for this, and survives its failure.
    """
    if server.kind is not VLLM or server.before(_HEALTH_GENERATE):
        return None
    reply = client.ask("/health_generate?timeout_s=10")
    if reply.status != 503 or "sleeping" in reply.text:
        return None
    return reply, "probe_timeout" not in reply.text


class VllmServer(Protocol):
    """What holds for any `vllm serve`."""

    def completion(self) -> Call:
        body = {"prompt": PROMPT, "max_tokens": NEW_TOKENS, "temperature": 0, "logprobs": 1, "ignore_eos": True}
        return Call("/v1/completions", {**body, "model": self.server.served_name, "return_tokens_as_token_ids": True})

    def sample(self, reply: Mapping[str, Any]) -> Sample | None:
        logprobs = section_of(reply, "choices", 0, "logprobs")
        return Sample.of(logprobs.get("tokens") or [], logprobs.get("token_logprobs"))


class VllmNative(VllmServer):
    """The protocol of vLLM's own weight-transfer routes.

    `packed` and `is_checkpoint_format` have moved between bodies; we leave both at their defaults.
    """

    title = "vLLM's weight-transfer routes"

    def join(self, group: Group, gpu_uuid: str) -> Call:
        info = {"master_address": group.host, "master_port": group.port, "rank_offset": 1, "world_size": group.size}
        return Call("/init_weight_transfer_engine", {"init_info": info})

    def update(self, group: Group, tensors: Sequence[Tensor]) -> Update:
        def announce(tensors: Sequence[Tensor]) -> Call:
            names, dtypes = [one.name for one in tensors], [one.dtype for one in tensors]
            info = {"names": names, "dtype_names": dtypes, "shapes": [one.shape for one in tensors]}
            return Call("/update_weights", {"update_info": info})

        # A failed update leaves the model taken apart, and an empty one puts it together again.
        steps = [Step(announce(tensors), tensors)]
        if self.server.before(START_AND_FINISH):
            return Update(steps, recover=[announce([])])
        start, finish = Call("/start_weight_update"), Call("/finish_weight_update")
        return Update(steps, [start], [finish], recover=[start, finish])

    def release(self, group: Group) -> Call | None:
        return None if self.server.before(_SHUTDOWN) else Call("/shutdown_weight_transfer_engine")

    @property
    def needs_whole_checkpoint(self) -> bool:
        mode = self.server.settings.get("VLLM_RELOAD_MODE")
        return mode == "direct" or (mode != "layerwise" and not self.server.before(_DIRECT_RELOAD))

    def signs_of_use(self, client: Client) -> list[str]:
        metrics = client.ask("/metrics").text
        joins, updates, releases = (
            metric(metrics, f"{_OPERATIONS}_duration_seconds_count", f'"{operation}"')
            for operation in ("init", "update", "shutdown")
        )
        requests = metric(metrics, "vllm:num_requests_running") + metric(metrics, "vllm:num_requests_waiting")
        weights = text_of(client.ask("/weight_info").json.get("weight_version"))
        signs = {
            "/metrics shows a weight update under way": metric(metrics, f"{_OPERATIONS}s_in_flight") > 0,
            f"/metrics counts {joins:.0f} groups formed and {releases:.0f} released": joins > releases,
            # An earlier run of ours made one update and released its group. A trainer makes many.
            f"/metrics counts {updates:.0f} earlier weight updates": updates > releases,
            f"/metrics shows {requests:.0f} requests running or waiting": requests > 0,
            f"/weight_info gives the weight version {weights}": weights not in (None, "default"),
            "/is_paused says that it is paused": client.ask("/is_paused").json.get("is_paused") is True,
            "/is_sleeping says that it sleeps": client.ask("/is_sleeping").json.get("is_sleeping") is True,
        }
        return [sign for sign, seen in signs.items() if seen]


class _Vllm(Kind):
    def recognise(self, client: Client) -> Server | None:
        models, version = client.get("/v1/models"), text_of(client.get("/version").json.get("version"))
        card = section_of(models.json, "data", 0)
        if card.get("owned_by") == "sglang" or not (version or card):
            return None
        # The first call makes vLLM survey its machine, which takes seconds.
        info = client.ask("/server_info?config_format=json", patience=40)
        size = client.get("/get_world_size")
        is_vllm = card.get("owned_by") == "vllm" or "vllm_config" in info.json
        if not is_vllm and not (version and (card or size.json or models.status in (401, 403))):
            return None
        config = section_of(info.json, "vllm_config")
        model = section_of(config, "model_config")
        features = {
            DEV_MODE: 200 in (info.status, size.status),
            NO_DEV_MODE: info.status == size.status == 404,
            LOCKED: models.status in (401, 403),
            LORA: bool(config.get("lora_config")),
        }
        transfer = config.get("weight_transfer_config", "unknown")
        return Server(
            self,
            version_of(version),
            size_of(size.json.get("world_size")) or size_of(section_of(config, "parallel_config").get("world_size")),
            model=text_of(model.get("model")) or text_of(card.get("root")) or text_of(card.get("id")),
            served_name=text_of(card.get("id")),
            dtype=(text_of(model.get("dtype")) or "").removeprefix("torch.") or None,
            quantization=text_of(model.get("quantization")),
            context=size_of(card.get("max_model_len"), most=1 << 32),
            backend="" if transfer is None else text_of(section_of(transfer).get("backend")),
            features=frozenset(name for name, present in features.items() if present),
            settings=section_of(info.json, "vllm_env"),
        )

    def command(self, model: str, host: str | None, port: int) -> str:
        return f"VLLM_SERVER_DEV_MODE=1 vllm serve {model} {address_flags(host, port)} {TRANSFER_FLAG}"

    def speak(self, server: Server, *, has_gpu: bool, is_local: bool) -> Protocol | str:
        if LOCKED in server.features:
            return f"cannot be asked to generate without its key in {KEY_VARIABLE}"
        if server.before(FIRST_RELEASE) or server.world_size is None or server.backend == "":
            return "has no weight-transfer routes switched on; the server check says how"
        if server.backend not in (None, "nccl", "gloo"):
            return f"takes weights over {server.backend}, which rldoctor does not speak"
        return VllmNative(server, Transport.GLOO if server.backend == "gloo" else Transport.VLLM)


VLLM = _Vllm("vLLM", "vllm-native", "vllm", "vLLM's weight-transfer routes, such as /init_weight_transfer_engine")

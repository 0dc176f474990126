"""`swift rollout` as a Process, and the vLLM engine that it shares with a colocated trainer."""

from dataclasses import replace

from rldoctor.plugin import Engine, NoPipeline, PathUse, Port, PortUse, Process, Role, SyncProtocol, WeightSync, known
from rldoctor.plugin.readers import Launch, Settings, implied, launched, local_paths, product

from . import framework
from .parser import each, name_here

HTTP_PORT, GROUP_PORT = 8000, 51216
GROUP_PORT_KEY = "vllm_server_group_port"
_EDITABLE = {
    "tp": "vllm_tensor_parallel_size",
    "memory_utilization": "vllm_gpu_memory_utilization",
    "max_model_len": "vllm_max_model_len",
}
_UNMODELLED = ("vllm_engine_kwargs", "vllm_speculative_config", "vllm_enable_expert_parallel", "rope_scaling")


def engine_of(settings: Settings) -> Engine:
    return Engine(
        tp=settings.integer(name_here(settings, _EDITABLE["tp"])),
        memory_utilization=settings.number(name_here(settings, _EDITABLE["memory_utilization"])),
        max_model_len=settings.integer(name_here(settings, _EDITABLE["max_model_len"])),
        dtype=settings.text("torch_dtype"),
        unmodelled=tuple(settings.origin(key) for key in _UNMODELLED if key in settings.given),
        has_own_length_rules="vllm_engine_kwargs" in settings.given,  # they may override the model's config
    )


def engine_keys(settings: Settings) -> dict[str, str]:
    return {field: settings.spell(name_here(settings, key)) for field, key in _EDITABLE.items()}


def weight_sync(launch: Launch, group_port: Port | None) -> WeightSync:
    return WeightSync(SyncProtocol(framework.id), group_port, implied(launch, "the backend", "nccl"), vllm_group=True)


def read_server(launch: Launch, settings: Settings) -> Process:
    engine = replace(
        engine_of(settings),
        pp=settings.integer(name_here(settings, "vllm_pipeline_parallel_size")),
        dp=settings.integer(name_here(settings, "vllm_data_parallel_size")),
        quantization=settings.text("vllm_quantization"),
    )
    process, model = launched(launch, "ms-swift rollout server", Role.SERVER), settings.text("model")
    number = settings.integer("port") or implied(launch, "--port", HTTP_PORT)
    # It takes the next port if this one is busy, but its trainer goes on calling this one.
    http = Port(number, PortUse.HTTP, "--port {port}", host=known(settings.text("host")) or "0.0.0.0")
    # Its trainer picks the group's port, by the server's place in its list. Only the first server's can be guessed.
    move = f"--{GROUP_PORT_KEY} {{port}}" if settings.release.since("3.11") else ""
    group = Port(implied(launch, "ms-swift's group port", GROUP_PORT), PortUse.WEIGHT_GROUP, move, guess=True)
    no_pipeline = NoPipeline("`swift rollout` refuses PP {pp}.", settings.release.since("3.7"), is_a_setting=True)
    return replace(
        process,
        gpus=product("TP x DP", engine.tp, engine.dp),
        model=model,
        may_be_started_apart=True,
        engine=engine,
        engine_keys=engine_keys(settings),
        no_pipeline=no_pipeline,
        ports=(*process.ports, http),
        paths=(
            *process.paths,
            *local_paths(launch, PathUse.MODEL, [model]),
            *local_paths(launch, PathUse.SCRIPT, each(settings, "external_plugins")),
        ),
        sync=replace(weight_sync(launch, group if number.value == HTTP_PORT else None), server_binds=True),
    )

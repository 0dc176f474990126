"""SGLang's server."""

from dataclasses import replace

from rldoctor.plugin import (
    Engine,
    Environment,
    PathUse,
    Port,
    PortUse,
    Process,
    Role,
    SyncProtocol,
    Value,
    WeightSync,
    known,
)
from rldoctor.plugin.machine import VISIBLE_DEVICES
from rldoctor.plugin.readers import Flags, Installed, Launch, derived, launched, local_paths, product, runs, subcommand

_MOST_GPUS = 64
_UNMODELLED = ("json-model-override-args", "cpu-offload-gb", "max-total-tokens", "enable-dp-attention", "ep-size", "ep")


def _own_devices(flags: Flags, env: Environment, workers: int | None) -> Environment:
    """Narrow the visible GPUs to those that `--base-gpu-id` and `--gpu-id-step` pick, for other checks to see."""
    flag = flags.last("base-gpu-id", "gpu-id-step")
    if flag is None:
        return {}
    first, step = known(flags.integer("base-gpu-id", default=0)), known(flags.integer("gpu-id-step", default=1))
    visible = known(env[VISIBLE_DEVICES]) if VISIBLE_DEVICES in env else ",".join(map(str, range(_MOST_GPUS)))
    if first is None or not (step and workers and visible):
        return {VISIBLE_DEVICES: Value(None, flag.origin, "it picks GPUs by numbers that are not known")}
    return {VISIBLE_DEVICES: Value(",".join(visible.split(",")[first::step][:workers]), flag.origin)}


def read(launch: Launch, installed: Installed) -> Process | None:
    command = subcommand(launch, "sglang")
    if not runs(launch, "sglang.launch_server") and not (command and command[0] == "serve"):
        return None
    flags = Flags(command[1] if command else launch.arguments, at=launch.target)

    def number(*names: str, default: int) -> Value[int] | None:
        config = flags.last("config")
        if config and not flags.has(*names):
            return Value(None, replace(config.origin, setting=f"--{names[0]}"), "the config file may set it")
        return flags.integer(*names, default=default)

    engine = Engine(
        "sglang",
        tp=number("tp-size", "tp", "tensor-parallel-size", default=1),
        pp=number("pp-size", "pp", "pipeline-parallel-size", default=1),
        # With DP attention, the data-parallel groups divide the tensor-parallel GPUs among them.
        dp=None if flags.has("enable-dp-attention") else number("dp-size", "dp", "data-parallel-size", default=1),
        memory_utilization=flags.number("mem-fraction-static"),
        max_model_len=flags.integer("context-length"),
        dtype=flags.text("dtype"),
        quantization=flags.text("quantization"),
        kv_cache_dtype=flags.text("kv-cache-dtype"),
        sleep_mode=flags.boolean("enable-memory-saver"),
        unmodelled=tuple(flag.origin for flag in flags.all(*_UNMODELLED)),
    )
    nodes, model = number("nnodes", default=1), flags.text("model-path", "model")
    workers, count = product("TP x PP x DP", engine.tp, engine.pp, engine.dp), known(nodes)
    port = number("port", default=30000)
    host = known(flags.text("host")) or "127.0.0.1"
    process = launched(launch, "SGLang server", Role.SERVER)
    return replace(
        process,
        framework="sglang",
        engine_keys={"tp": "--tp-size", "pp": "--pp-size", "memory_utilization": "--mem-fraction-static"},
        env={**process.env, **_own_devices(flags, process.env, known(workers))},
        gpus=derived(workers, lambda gpus: -(-gpus // count)) if count else nodes,
        nodes=nodes,
        ports=(*process.ports, *([Port(port, PortUse.HTTP, "--port {port}", host=host)] if port else [])),
        paths=(*process.paths, *local_paths(launch, PathUse.MODEL, [model])),
        model=model,
        engine=engine,
        sync=WeightSync(SyncProtocol.SGLANG),
    )

"""slime's `train.py` and `train_async.py`, and the entry points of its forks. They are told by their flags."""

import re
from dataclasses import replace

from rldoctor.plugin import (
    Endpoint,
    Engine,
    PathUse,
    Port,
    PortUse,
    Process,
    Role,
    Service,
    SyncProtocol,
    Value,
    WeightSync,
    known,
)
from rldoctor.plugin.readers import (
    Installed,
    Launch,
    Settings,
    derived,
    implied,
    launched,
    local_paths,
    output_paths,
    text_of,
)

from .keys import MEGATRON, SGLANG, SLIME
from .layout import Layout, is_on, layout_of, uses_megatron
from .memory import describe
from .parsing import IMPORTS_PARSER, read_settings

_TELLING_FLAGS = {
    "--hf-checkpoint",
    "--ref-load",
    "--actor-num-nodes",
    "--actor-num-gpus-per-node",
    "--rollout-num-gpus",
    "--rollout-num-gpus-per-engine",
    "--num-rollout",
    "--prompt-data",
}
_UNMODELLED = ("json_model_override_args", "cpu_offload_gb", "max_total_tokens", "enable_dp_attention", "ep_size")
_MOST_BUNDLES = 1 << 16


def _settings(launch: Launch, installed: Installed) -> Settings | None:
    telling = _TELLING_FLAGS.intersection(word.text.partition("=")[0] for word in launch.arguments)
    if launch.kind == "program" or not (telling or launch.target.basename in ("train.py", "train_async.py")):
        return None
    entry = installed.entry_file(launch)
    imported = IMPORTS_PARSER.search(text_of(entry)) if entry else None
    package = imported[1] if imported else "slime"
    has_roles = any("actor" in flag or "rollout" in flag for flag in telling)
    if not ((len(telling) > 1 and has_roles) or (imported and package == "slime")):
        return None
    slime = installed.definitions(
        SLIME if package == "slime" else replace(SLIME, package=package, title=package), launch
    )
    own_code = installed.own_code(launch, slime.folder)
    settings = replace(read_settings(launch, slime, installed, own_code), own_code=own_code)
    if package != "slime":
        return replace(settings, own_rules=f"{package} is a fork of slime, which may have other rules")
    if not (imported or launch.target.basename in ("train.py", "train_async.py")):
        return replace(settings, own_rules=f"{launch.target.text} is not slime's entry point, and may have other rules")
    return settings


def sglang_size(settings: Settings, short: str, long: str) -> Value[int] | None:
    """Look up one of SGLang's parallel sizes, which has two names."""
    return settings.integer(f"sglang_{short}_size") or settings.integer(f"sglang_{long}_parallel_size")


def _engine(settings: Settings, layout: Layout) -> Engine | None:
    if layout.rollout is None or layout.rollout.value == 0:
        return None
    tp, pp = settings.integer("rollout_num_gpus_per_engine"), sglang_size(settings, "pp", "pipeline")
    if (stages := known(pp) or 1) > 1:
        tp = derived(tp, lambda gpus: gpus // stages or 1)
    if config := settings.given.get("sglang_config"):
        tp = Value(None, config.origin, "that file sizes the engines")
    sleep = settings.boolean("offload_rollout")
    if sleep is None:
        sleep = settings.boolean("offload" if is_on(settings, "offload") else "colocate")
    return Engine(
        "sglang",
        tp=tp,
        pp=pp,
        memory_utilization=settings.number("sglang_mem_fraction_static"),
        max_model_len=settings.integer("sglang_context_length"),
        dtype=settings.text("sglang_dtype"),
        quantization=settings.text("sglang_quantization"),
        kv_cache_dtype=settings.text("sglang_kv_cache_dtype"),
        sleep_mode=sleep,
        colocated=layout.colocated,
        unmodelled=tuple(value.origin for key in _UNMODELLED if (value := settings.given.get(f"sglang_{key}"))),
    )


def _sync(launch: Launch, settings: Settings, layout: Layout) -> WeightSync:
    """Colocated engines get CUDA IPC handles, and others join a group of torch's with the first trainer rank."""
    transport = settings.text("update_weight_transport") or implied(launch, "the transport", "nccl")
    by_ipc = layout.colocated and transport.value == "nccl"
    return WeightSync(SyncProtocol("slime"), None, transport, derived(layout.rollout, lambda gpus: gpus + 1), by_ipc)


def data_file(value: Value[str] | None) -> Value[str] | None:
    """Leave out the slice of rows in `file@[0:100]`."""
    return derived(value, lambda path: re.sub(r"@\[-?\d*:-?\d*\]$", "", path))


def evaluation_files(settings: Settings) -> list[Value[str]]:
    """`--eval-prompt-data` gives names and files in turn, or one file alone."""
    listed = settings.raw("eval_prompt_data")
    if listed is None or listed.value is None or settings.given.get("eval_config"):
        return []
    paths = listed.value[1::2] if isinstance(listed.value, list) else [str(listed.value)]
    return [file for path in paths if (file := data_file(Value(path, listed.origin)))]


def _ports(settings: Settings) -> tuple[Port, ...]:
    """All its other ports are free ones that it searches for. Given an address, the router is not its own."""
    port = settings.integer("sglang_router_port")
    if port is None or settings.raw("sglang_router_ip") or settings.release.before("0.2.0"):
        return ()
    return (Port(port, PortUse.OTHER, "--sglang-router-port {port}"),)


def read(launch: Launch, installed: Installed) -> Process | None:
    if (settings := _settings(launch, installed)) is None:
        return None
    layout, model = layout_of(settings), settings.text("hf_checkpoint")
    has_other_engine = any(word.text.startswith("--vllm-") for word in launch.arguments)
    engine = None if has_other_engine else _engine(settings, layout)
    has_reference = is_on(settings, "use_kl_loss") or (known(settings.number("kl_coef")) or 0) != 0
    paths = (
        *local_paths(launch, PathUse.MODEL, [model]),
        *local_paths(launch, PathUse.CHECKPOINT, [settings.text("ref_load") if has_reference else None]),
        *local_paths(launch, PathUse.DATA, [data_file(settings.text("prompt_data")), *evaluation_files(settings)]),
        *local_paths(
            launch, PathUse.SCRIPT, map(settings.text, ("custom_config_path", "eval_config", "sglang_config"))
        ),
        *output_paths(settings.text("save")),
    )
    reward_url = settings.text("rm_url") if known(settings.text("rm_type")) == "remote_rm" else None
    sizes = [share.value for share in layout.shares.values()]
    process = launched(launch, "slime trainer", Role.TRAINER)
    return replace(
        process,
        framework="slime",
        uses_ray=True,
        loads=("megatron-core",) if uses_megatron(settings) else (),
        gpus=settings.integer("actor_num_gpus_per_node") if layout.actor else None,
        nodes=settings.integer("actor_num_nodes"),
        ports=(*process.ports, *_ports(settings)),
        calls=(*process.calls, *([Endpoint(reward_url, Service.REWARD, "aiohttp")] if reward_url else [])),
        paths=(*process.paths, *paths),
        model=model,
        engine=engine,
        engine_keys={"memory_utilization": "--sglang-mem-fraction-static", "max_model_len": "--sglang-context-length"},
        training=describe(launch, settings, layout) if layout.actor else None,
        sync=_sync(launch, settings, layout) if engine and layout.actor else None,
        placement_groups=((1.0,) * max(1, min(sum(filter(None, sizes)), _MOST_BUNDLES)),),
        settings=settings,
    )


SOURCES = (SLIME, MEGATRON, SGLANG)

"""SkyRL: its entry points, and the programs that are built on its config."""

from dataclasses import replace

from rldoctor.plugin import (
    Engine,
    JobPath,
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
from rldoctor.plugin.readers import Installed, Launch, Settings, derived, implied, launched, local_paths, output_paths

from .entry import entry_of
from .keys import SKYRL, SKYRL_TRAIN
from .layout import gpus_of, is_on, pools, size_keys
from .memory import describe
from .names import COLOCATED, CRITIC_MODEL, ENGINE, ENGINE_SIZES, MODEL, POLICY, STRATEGY
from .settings import read_settings

_NAMES = {"train": "SkyRL trainer", "generate": "SkyRL evaluation", "serve": "SkyRL server"}
_ENGINE_OPTIONS, _SHARE = f"{ENGINE}.engine_init_kwargs", f"{ENGINE}.gpu_memory_utilization"
# `prepare_runtime_environment` hands these on to Ray's workers (0.4.0).
_FORWARDED = ("VLLM_DISABLE_COMPILE_CACHE", "VLLM_EXECUTE_MODEL_TIMEOUT_SECONDS", "NCCL_NET_PLUGIN", "NVTE_DEBUG")
_MOST_BUNDLES = 4096


def listed_texts(settings: Settings, key: str) -> list[Value[str]]:
    """Read a key that takes a text or a list of them."""
    value = settings.raw(key)
    items = [] if value is None else value.value if isinstance(value.value, list) else [value.value]
    return [Value(item if isinstance(item, str) else None, value.origin, value.why_unknown) for item in items if value]


def _engine(launch: Launch, settings: Settings) -> Engine | None:
    kind = known(settings.text(f"{ENGINE}.backend"))
    kinds = ("vllm", "sglang") if settings.release.name == SKYRL_TRAIN.title or settings.release.source else ("vllm",)
    if kind is None or kind not in kinds or not is_on(settings, f"{ENGINE}.run_engines_locally"):
        return None
    tp, pp, dp = map(settings.integer, ENGINE_SIZES)
    length = f"{_ENGINE_OPTIONS}.max_model_len"
    options = (one for key, one in settings.given.items() if key.startswith(_ENGINE_OPTIONS) and key != length)
    return Engine(
        kind,
        tp=tp,
        pp=pp,
        dp=dp,
        executor=settings.text(f"{ENGINE}.distributed_executor_backend") or implied(launch, "the executor", "ray"),
        memory_utilization=settings.number(_SHARE),
        max_model_len=settings.integer(length),
        dtype=settings.text(f"{ENGINE}.model_dtype"),
        sleep_mode=settings.boolean(COLOCATED),
        colocated=settings.program == "train" and is_on(settings, COLOCATED),
        unmodelled=tuple(one.origin for one in options if one),
    )


def _sync(settings: Settings) -> WeightSync:
    """Colocated engines take the weights by CUDA IPC, and LoRA adapters go through files (weight_sync/, 0.4.0)."""
    merges = known(settings.boolean(f"{POLICY}.megatron_config.lora_config.merge_lora")) is not False
    is_whole = known(settings.integer(f"{POLICY}.model.lora.rank")) == 0
    if not (is_whole or (merges and known(settings.text(STRATEGY)) == "megatron")):
        return WeightSync(SyncProtocol("skyrl"))
    backend = settings.text(f"{ENGINE}.weight_sync_backend")
    return WeightSync(
        SyncProtocol("skyrl"),
        backend=backend,
        group_size=derived(gpus_of(settings, "engines"), lambda gpus: gpus + 1),
        cuda_ipc=known(backend) == "nccl" and is_on(settings, COLOCATED),
        expandable_segments_off=settings.has("trainer.use_expandable_segments"),
    )


def _ports(settings: Settings) -> tuple[Port, ...]:
    """Only skyrl_train's HTTP endpoint insists on a port. The engines and their router search for free ones."""
    key = f"{ENGINE}.http_endpoint_port"
    is_served = settings.release.name == SKYRL_TRAIN.title and is_on(settings, f"{ENGINE}.enable_http_endpoint")
    if not (is_served and (number := settings.integer(key))):
        return ()
    host = known(settings.text(f"{ENGINE}.http_endpoint_host")) or "127.0.0.1"
    return (Port(number, PortUse.HTTP, f"{settings.spell(key)}={{port}}", host=host),)


def data_keys(settings: Settings) -> list[str]:
    """List the keys of the datasets that the program loads."""
    evaluates = (known(settings.integer("trainer.eval_interval")) or 0) > 0 and settings.program != "serve"
    return ["data.train_data"] * (settings.program == "train") + ["data.val_data"] * evaluates


def _paths(launch: Launch, settings: Settings) -> list[JobPath]:
    trains = settings.program == "train"
    files = (
        path for key in data_keys(settings) for path in listed_texts(settings, key) if "${" not in (path.value or "")
    )
    resumes = trains and known(settings.text("trainer.resume_mode")) == "from_path"
    return [
        *local_paths(launch, PathUse.MODEL, map(settings.text, (MODEL, CRITIC_MODEL))),
        # `name:split` is a dataset on the hub.
        *local_paths(launch, PathUse.DATA, (path for path in files if ":" not in (path.value or ""))),
        *local_paths(launch, PathUse.CHECKPOINT, [settings.text("trainer.resume_path")] if resumes else []),
        *output_paths(settings.text("trainer.ckpt_path") if trains else None),
    ]


def read(launch: Launch, installed: Installed) -> Process | None:
    entry = entry_of(launch, installed)
    if entry is None:
        return None
    settings = read_settings(launch, entry)
    trains = entry.program == "train"
    gpus, nodes = map(settings.integer, size_keys("policy")) if "policy" in pools(settings) else (None, None)
    sizes = (known(gpus_of(settings, role)) or 0 for role in pools(settings))
    process = launched(launch, _NAMES[entry.program], Role.SERVER if entry.program == "serve" else Role.TRAINER)
    engine_keys = zip(("tp", "pp", "memory_utilization"), (*ENGINE_SIZES[:2], _SHARE), strict=True)
    return replace(
        process,
        framework="skyrl",
        unread=settings.unread,
        uses_ray=True,
        loads=("flash-attn",),
        engine_keys={field: settings.spell(key) for field, key in engine_keys},
        gpus=gpus,
        nodes=nodes,
        ports=(*process.ports, *_ports(settings)),
        paths=(*process.paths, *_paths(launch, settings)),
        model=settings.text(MODEL),
        engine=_engine(launch, settings),
        training=describe(launch, settings) if trains else None,
        sync=_sync(settings) if trains else None,
        placement_groups=tuple((1.0,) * min(size, _MOST_BUNDLES) for size in sizes if size > 0),
        runtime_env={**{name: process.env[name] for name in _FORWARDED if name in process.env}, **process.runtime_env},
        settings=settings,
    )


SOURCES = (SKYRL, SKYRL_TRAIN)

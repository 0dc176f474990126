"""verl: `main_ppo`, and the entry points that are built on its config."""

from dataclasses import replace
from typing import Any

from rldoctor.plugin import Engine, JobPath, NoPipeline, PathUse, Process, Role, SyncProtocol, Value, WeightSync, known
from rldoctor.plugin.readers import (
    Definitions,
    Fit,
    Installed,
    Launch,
    Settings,
    derived,
    implied,
    launched,
    local_paths,
    output_paths,
    product,
    runs,
    total,
)

from .behaviours import USES_SLEEP_MODE
from .config_files import SEPARATE, STANDARD
from .keys import VERL
from .memory import describe, unmodelled
from .settings import SettingsReader

ACTOR, ROLLOUT, REF, MODEL = (f"actor_rollout_ref.{part}" for part in ("actor", "rollout", "ref", "model"))
_RUNTIME_ENV = "ray_kwargs.ray_init.runtime_env.env_vars."
_MEMORY_SAVER = f"{ROLLOUT}.engine_kwargs.sglang.enable_memory_saver"
_UNMODELLED = (f"{MODEL}.override_config", f"{ROLLOUT}.engine_kwargs", f"{ROLLOUT}.expert_parallel_size")
_ENGINE_KEYS = {
    "tp": f"{ROLLOUT}.tensor_model_parallel_size",
    "pp": f"{ROLLOUT}.pipeline_model_parallel_size",
    "memory_utilization": f"{ROLLOUT}.gpu_memory_utilization",
}
_MOST_NODES = 4096


def has_critic(settings: Settings) -> Value[bool] | None:
    estimator = settings.text("algorithm.adv_estimator")
    return settings.boolean("critic.enable") or derived(estimator, lambda name: name == "gae")


def _is_verl(launch: Launch) -> bool:
    if runs(launch, *STANDARD, *SEPARATE):
        return True
    keys = [word.text.lstrip("+") for word in launch.arguments]
    sections = {key.partition(".")[0] for key in keys}
    trains = any(key.startswith(f"{ACTOR}.") for key in keys) or {"actor_rollout_ref", "algorithm"} <= sections
    return launch.kind != "program" and trains


def _engine(launch: Launch, settings: Settings) -> Engine | None:
    kind = known(settings.text(f"{ROLLOUT}.name"))
    if kind not in ("vllm", "sglang"):
        return None
    lengths = (settings.integer(f"{ROLLOUT}.{part}_length") for part in ("prompt", "response"))
    sleep_mode = (settings.boolean(_MEMORY_SAVER) if kind == "sglang" else None) or _sleep_mode(launch, settings)
    frees_memory = settings.boolean(f"{ROLLOUT}.free_cache_engine") if settings.release.since("0.5") else None
    if kind == "vllm" and settings.release.before("0.5") and not USES_SLEEP_MODE.find(settings.release):
        sleep_mode, frees_memory = None, sleep_mode
    return Engine(
        kind,
        tp=settings.integer(f"{ROLLOUT}.tensor_model_parallel_size"),
        pp=settings.integer(f"{ROLLOUT}.pipeline_model_parallel_size"),
        dp=settings.integer(f"{ROLLOUT}.data_parallel_size"),
        memory_utilization=settings.number(f"{ROLLOUT}.gpu_memory_utilization"),
        max_model_len=settings.integer(f"{ROLLOUT}.max_model_len") or total(*lengths),
        dtype=settings.text(f"{ROLLOUT}.dtype"),
        quantization=settings.text(f"{ROLLOUT}.quantization"),
        sleep_mode=sleep_mode,
        colocated=settings.program == "ppo",
        unmodelled=unmodelled(settings, *_UNMODELLED),
        frees_memory=frees_memory,
        has_own_length_rules=True,
    )


def _no_pipeline(verl: Definitions) -> NoPipeline | None:
    """Find verl's refusal of a pipeline for rollouts, which 0.6 to 0.9.1 have and a patch may lift."""
    release = verl.release
    if release.installed and release.before("0.6"):
        message = f"{release} has no pipeline parallelism for rollouts, so PP {{pp}} can't take effect."
        return NoPipeline(message, ignored=True)
    lines = verl.lines_with("workers/config/rollout.py", "not implemented pipeline_model_parallel_size > 1")
    if lines == []:
        return None
    certain = bool(lines) or release.fit is not Fit.NEWER
    refuses = "refuses" if certain else "is newer than rldoctor knows; earlier releases refuse"
    message = f"{release} {refuses} rollout PP {{pp}} before the engine starts. No vLLM release changes that."
    return NoPipeline(message, certain, tuple(lines or ()), is_a_setting=True)


def _sleep_mode(launch: Launch, settings: Settings) -> Value[bool] | None:
    release, always = settings.release, implied(launch, "verl's sleep mode", True)
    if release.since("0.7"):
        return settings.boolean(f"{ROLLOUT}.enable_sleep_mode") or always
    if release.before("0.5") or (release.since("0.6") and known(settings.text(f"{ROLLOUT}.mode")) == "async"):
        return always
    return settings.boolean(f"{ROLLOUT}.free_cache_engine")


def _paths(launch: Launch, settings: Settings) -> list[JobPath]:
    def files(key: str) -> list[Value[Any]]:
        value = settings.raw(key)
        items = [] if value is None else value.value if isinstance(value.value, list) else [value.value]
        return [Value(item, value.origin) for item in items if value and isinstance(item, str) and "://" not in item]

    models = [f"{MODEL}.path", *(["critic.model.path"] if known(has_critic(settings)) else [])]
    saves = (known(settings.integer("trainer.save_freq")) or 0) > 0
    scripts = ("custom_reward_function.path", "reward.custom_reward_function.path")
    return [
        *local_paths(launch, PathUse.MODEL, map(settings.text, models)),
        *(JobPath(path, PathUse.DATA) for key in ("data.train_files", "data.val_files") for path in files(key)),
        *(JobPath(path, PathUse.SCRIPT) for key in scripts for path in files(key)),
        *local_paths(launch, PathUse.CHECKPOINT, [settings.text("trainer.resume_from_path")]),
        *output_paths(settings.text("trainer.default_local_dir") if saves else None),
    ]


def _placement_groups(settings: Settings) -> tuple[tuple[float, ...], ...]:
    """One for each node of each pool. Its GPUs must lie on one node, so they count as one bundle."""
    groups: list[tuple[float, ...]] = []
    for pool in ("trainer", "rollout") if settings.program == "separate" else ("trainer",):
        gpus, nodes = (known(settings.integer(f"{pool}.{key}")) for key in ("n_gpus_per_node", "nnodes"))
        if gpus and nodes:
            groups += [(float(min(gpus, _MOST_NODES)),)] * min(nodes, _MOST_NODES)
    return tuple(groups)


def read(launch: Launch, installed: Installed) -> Process | None:
    if not _is_verl(launch):
        return None
    verl = installed.definitions(VERL, launch)
    settings = SettingsReader(launch, installed).read()
    gpus, nodes = settings.integer("trainer.n_gpus_per_node"), settings.integer("trainer.nnodes")
    backend = settings.text(f"{ROLLOUT}.checkpoint_engine.backend")
    exported = {
        name: replace(value, origin=replace(value.origin, setting=name))
        for key in settings.given
        if (name := key.removeprefix(_RUNTIME_ENV)) != key and (value := settings.text(key))
    }
    process = launched(launch, "verl trainer", Role.TRAINER)
    return replace(
        process,
        framework="verl",
        unread=settings.unread,
        uses_ray=True,
        joins_ray="ray_kwargs.ray_init.address" in settings.given,
        loads=("flash-attn",),
        engine_keys=_ENGINE_KEYS,
        no_pipeline=_no_pipeline(verl),
        gpus=gpus,
        nodes=nodes,
        paths=(*process.paths, *_paths(launch, settings)),
        model=settings.text(f"{MODEL}.path"),
        engine=_engine(launch, settings),
        training=describe(launch, settings, product("GPUs x nodes", gpus, nodes), has_critic(settings)),
        sync=WeightSync(
            SyncProtocol("verl"),
            backend=backend,
            cuda_ipc=known(backend) == "naive",
            expandable_segments_off=settings.release.since("0.6"),  # workers/engine_workers.py, 0.9.1
        ),
        placement_groups=_placement_groups(settings),
        runtime_env={**process.runtime_env, **exported},
        settings=settings,
    )


SOURCES = (VERL,)

"""OpenRLHF's `train_ppo_ray`, with the flags of either generation. Keys go by the names that 0.10.2 gave them."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

from rldoctor.job.command import Launch
from rldoctor.job.flags import Flag, Flags, flag_name
from rldoctor.job.model import Endpoint, Engine, NoPipeline, PathUse, Process, Role, Service, SyncProtocol, WeightSync
from rldoctor.job.reading.base import (
    Installed,
    derived,
    implied,
    launched,
    local_paths,
    output_paths,
    product,
    runs,
    total,
)
from rldoctor.job.reading.definitions import Definitions, Group, Source
from rldoctor.job.reading.keys import KeyFinder, flag_values, is_abbreviation, stray_word, unseen_flags
from rldoctor.job.reading.pysource import options, read_python
from rldoctor.job.settings import Refusal, Settings, Spelling
from rldoctor.job.values import Value, known

from .memory import describe

ROLES = ("actor", "ref", "critic", "reward")
_LAST_WITH_OLD_FLAGS = "0.10.1"
_MOST_BUNDLES = 1 << 16
_RENAMED = {
    **{f"{role}_{size}": f"{role}.{size}" for role in ROLES for size in ("num_nodes", "num_gpus_per_node")},
    **{
        f"vllm_{key}": f"vllm.{key}"
        for key in ("num_engines", "tensor_parallel_size", "gpu_memory_utilization", "sync_backend", "sync_with_ray")
    },
    **{key: f"ds.{key}" for key in ("zero_stage", "ring_attn_size", "adam_offload", "packing_samples", "load_in_4bit")},
    "vllm_enable_sleep": "vllm.enable_sleep",
    "vllm_generate_batch_size": "rollout.vllm_generate_batch_size",
    "deepspeed_enable_sleep": "ds.enable_sleep",
    "ds_tensor_parallel_size": "ds.tensor_parallel_size",
    "lora_rank": "ds.lora.rank",
    "colocate_all_models": "train.colocate_all",
    "colocate_actor_ref": "train.colocate_actor_ref",
    "colocate_critic_reward": "train.colocate_critic_reward",
    "train_batch_size": "train.batch_size",
    "micro_train_batch_size": "train.micro_batch_size",
    "use_dynamic_batch": "train.dynamic_batch_enable",
    "train_max_tokens_per_gpu": "train.max_tokens_per_gpu",
    "rollout_max_tokens_per_gpu": "rollout.max_tokens_per_gpu",
    "async_train": "train.async_enable",
    "agent_func_path": "train.agent_func_path",
    "rollout_batch_size": "rollout.batch_size",
    "micro_rollout_batch_size": "rollout.micro_batch_size",
    "n_samples_per_prompt": "rollout.n_samples_per_prompt",
    "pretrain": "actor.model_name_or_path",
    "critic_pretrain": "critic.model_name_or_path",
    "reward_pretrain": "reward.model_name_or_path",
    "remote_rm_url": "reward.remote_url",
    "init_kl_coef": "algo.kl.init_coef",
    "advantage_estimator": "algo.advantage.estimator",
    "partial_rollout": "train.partial_rollout_enable",
    "dynamic_filtering": "algo.dynamic_filtering_enable",
    "prompt_data": "data.prompt_dataset",
    "eval_dataset": "eval.dataset",
    "max_len": "data.max_len",
    "ckpt_path": "ckpt.path",
    "save_path": "ckpt.output_dir",
    "actor_learning_rate": "actor.adam.lr",
    "critic_learning_rate": "critic.adam.lr",
    "gradient_checkpointing": "actor.gradient_checkpointing_enable",
    "normalize_reward": "reward.normalize_enable",
    "load_checkpoint": "ckpt.load_enable",
    **{f"wandb_{key}": f"logger.wandb.{key}" for key in ("org", "group", "project", "run_name")},
    **{f"lora_{key}": f"ds.lora.{key}" for key in ("alpha", "dropout")},
    **{f"kl_{key}": f"algo.kl.{key}" for key in ("target", "horizon", "estimator")},
    "use_kl_loss": "algo.kl.use_loss",
    "no_advantage_std_norm": "algo.advantage.no_std_norm",
    "enable_vllm_is_correction": "algo.advantage.is_correction_enable",
    "vllm_is_truncated_threshold": "algo.advantage.is_correction_threshold",
    "vllm_is_correction_type": "algo.advantage.is_correction_type",
    "dynamic_filtering_reward_range": "algo.dynamic_filtering_range",
    "temperature": "rollout.temperature",
    "entropy_loss_coef": "actor.entropy_coef",
    "adam_betas": "actor.adam.betas",
    "l2": "actor.adam.weight_decay",
    "gradient_checkpointing_use_reentrant": "actor.gradient_checkpointing_reentrant",
    "freezing_actor_steps": "critic.freezing_steps",
    "ref_reward_offload": "ref.offload",
    "ring_head_stride": "ds.ring_attn_head_stride",
    "full_determinism": "train.full_determinism_enable",
    "save_steps": "ckpt.save_steps",
    "use_wandb": "logger.wandb.key",
    "use_tensorboard": "logger.tensorboard_dir",
}
_OLD_NAMES = {new: old for old, new in _RENAMED.items()}


def _read_flags(folder: Path, group: str) -> Group | None:
    defined = [
        (flag_name(flag), option)
        for option in options(read_python(folder / "cli/train_ppo_ray.py"))
        for flag in option.flags
    ]
    if group == "choices":
        return {name: option.choices for name, option in defined if option.choices} or None
    if group == "values":
        return {name: option.takes for name, option in defined if option.takes != "one"} or None
    return {name: option.default for name, option in defined} or None


OPENRLHF = Source(
    "openrlhf",
    "OpenRLHF",
    Path(__file__).with_name("keys.json"),
    lambda folder: ("flags", "choices", "values"),
    _read_flags,
    "../version.txt",
)


@dataclass(frozen=True)
class Share:
    """GPUs that one or more roles hold between them."""

    roles: tuple[str, ...]
    gpus: Value[int]


def active_roles(settings: Settings) -> list[str] | Value[object]:
    """The models that get GPUs, or the unknown value that decides it."""
    keys = ("algo.kl.init_coef", "algo.advantage.estimator", "reward.remote_url", "train.agent_func_path")
    if unknown := next((value for key in keys[:2] if (value := settings.raw(key)) and value.value is None), None):
        return unknown
    has = {
        "actor": True,
        "ref": settings.release.before("0.6") or (known(settings.number(keys[0])) or 0) > 0,
        "critic": known(settings.text(keys[1])) in ("gae", None),
        "reward": not any(value and value.value != "" for value in map(settings.text, keys[2:])),
    }
    return [role for role in ROLES if has[role]]


def role_gpus(settings: Settings, role: str) -> Value[int] | None:
    sizes = (settings.integer(f"{role}.num_nodes"), settings.integer(f"{role}.num_gpus_per_node"))
    return product(f"the {role}'s nodes x GPUs", *sizes)


def shares(settings: Settings) -> list[Share]:
    """As its placement groups divide the cluster. Where that can't be known, one share of unknown size."""
    roles = active_roles(settings)
    keys = ("train.colocate_all", "train.colocate_actor_ref", "train.colocate_critic_reward", "train.async_enable")
    switches = [settings.boolean(key) for key in keys]
    if isinstance(roles, Value):
        return [Share(ROLES, Value(None, roles.origin, roles.why_unknown))]
    if unknown := next((switch for switch in switches if switch and switch.value is None), None):
        return [Share(ROLES, unknown)]
    everything, actor_ref, critic_reward, is_async = map(known, switches)
    home = {role: role for role in roles}
    if everything or actor_ref:
        home |= {role: "actor" for role in roles if everything or role == "ref"}
    if critic_reward and "critic" in roles:
        home |= {role: "critic" for role in roles if role in ("critic", "reward")}
    sizes = {role: role_gpus(settings, role) for role in roles}
    if engines := settings.integer("vllm.num_engines"):
        home["vLLM"] = "actor" if everything and not is_async else "vLLM"
        sizes["vLLM"] = product("engines x TP", engines, settings.integer("vllm.tensor_parallel_size"))
    return [
        Share(tuple(role for role in home if home[role] == owner), size)
        for owner in dict.fromkeys(home.values())
        if (size := sizes[owner]) and size.value != 0
    ]


def _settings(launch: Launch, openrlhf: Definitions) -> Settings:
    defaults, takes = openrlhf.group("flags") or {}, openrlhf.group("values") or {}
    flags = Flags(
        launch.arguments,
        at=launch.target,
        names=defaults,
        switches=[name for name in takes if takes[name] == "none"],
        lists=[name for name in takes if takes[name] == "many"],
    )
    given = flag_values(flags, defaults)
    finder = KeyFinder(defaults, [openrlhf.history(["flags"])], _RENAMED)
    refusals = [
        refusal
        for flag in flags
        if flag.name not in defaults and not is_abbreviation(flag, defaults)
        if (refusal := finder.refuse(flag.name, flag.origin, given, "--{}".format, openrlhf.key_doubt))
    ]
    if all(flag.name in defaults for flag in flags) and not flags.wildcard:
        refusals += [refusal for flag in flags if (refusal := _misused(flag, takes.get(flag.name), openrlhf))]
        refusals += [
            stray_word(word, "belongs to no flag", doubt=openrlhf.key_doubt)
            for word in flags.positionals
            if not word.why_unknown
        ]
    is_old = "pretrain" in defaults
    return Settings(
        openrlhf.release,
        "train_ppo_ray",
        launch.origin,
        {_RENAMED.get(key, key): value for key, value in given.items() if key in defaults},
        {_RENAMED.get(key, key): default for key, default in defaults.items()},
        Spelling(names=_OLD_NAMES if is_old else {}),
        tuple(refusals),
        unseen_flags(flags),
    )


def _misused(flag: Flag, takes: str | None, openrlhf: Definitions) -> Refusal | None:
    choices = (openrlhf.group("choices") or {}).get(flag.name)
    if "-" in flag.spelling[2:]:
        return Refusal(flag.origin, "is spelt with underscores", f"--{flag.name}", openrlhf.key_doubt)
    if takes == "none" and flag.values:
        return Refusal(flag.origin, "takes no value", flag.spelling, openrlhf.key_doubt)
    if choices and flag.values and not flag.values[0].why_unknown and flag.values[0].text not in map(str, choices):
        reason = f"can't be {flag.values[0].text!r}; {openrlhf.release} takes {', '.join(map(str, choices))}"
        instead = f"{flag.spelling} group_norm" if flag.values[0].text == "grpo" and "group_norm" in choices else ""
        return Refusal(flag.origin, reason, instead, openrlhf.key_doubt)
    return None


def _engine(settings: Settings, colocated: bool) -> Engine | None:
    if (engines := settings.integer("vllm.num_engines")) is None or engines.value == 0:
        return None
    length = settings.integer("data.max_len")
    sleep = settings.boolean("vllm.enable_sleep")
    return Engine(
        tp=settings.integer("vllm.tensor_parallel_size"),
        memory_utilization=settings.number("vllm.gpu_memory_utilization"),
        max_model_len=length or total(settings.integer("prompt_max_len"), settings.integer("generate_max_len")),
        sleep_mode=derived(sleep, lambda on: on and bool(known(settings.boolean("train.colocate_all")))),
        colocated=colocated,
    )


def _sync(launch: Launch, settings: Settings, engine: Engine) -> WeightSync:
    backend = settings.text("vllm.sync_backend")
    by_ipc = engine.colocated and known(backend) == "nccl"
    if settings.release.since("0.8.9") and not known(settings.boolean("vllm.sync_with_ray")):
        backend = implied(launch, "the backend", "nccl")
    workers = product("engines x TP", settings.integer("vllm.num_engines"), engine.tp)
    return WeightSync(
        SyncProtocol("openrlhf"),
        None,
        backend,
        derived(workers, lambda count: count + 1),
        by_ipc,
        vllm_group=settings.release.since("0.8.9"),
    )


def _listed(settings: Settings, *keys: str) -> list[Value[str]]:
    """The items of comma-separated lists, without the `@` that picks a dataset's folder."""
    values = [value for key in keys if (value := settings.text(key))]
    items = [(item.strip(), value) for value in values for item in (value.value or "").split(",") if item]
    return [replace(value, value=item if "://" in item else item.partition("@")[0]) for item, value in items]


def read(launch: Launch, installed: Installed) -> Process | None:
    if not runs(launch, "openrlhf.cli.train_ppo_ray"):
        return None
    is_old = not any(re.match(r"--\w+\.", word.text) for word in launch.arguments)
    settings = _settings(launch, installed.definitions(OPENRLHF, launch, _LAST_WITH_OLD_FLAGS if is_old else None))
    layout = shares(settings)
    with_actor = layout[0].roles if layout and layout[0].gpus.value else ()
    engine = _engine(settings, "vLLM" in with_actor)
    rewards = _listed(settings, "reward.remote_url")
    models = _listed(settings, *(f"{role}.model_name_or_path" for role in ROLES))
    saves = (known(settings.integer("ckpt.save_steps")) or 0) > 0
    paths = (
        *local_paths(launch, PathUse.MODEL, models),
        *local_paths(launch, PathUse.DATA, _listed(settings, "data.prompt_dataset", "eval.dataset")),
        *local_paths(launch, PathUse.SCRIPT, [*rewards, settings.text("train.agent_func_path")]),
        *output_paths(settings.text("ckpt.output_dir"), settings.text("ckpt.path") if saves else None),
    )
    urls = [url for url in rewards if "://" in (url.value or "")]
    process = launched(launch, "OpenRLHF trainer", Role.TRAINER)
    return replace(
        process,
        framework="openrlhf",
        uses_ray=True,
        loads=("flash-attn",),
        no_pipeline=NoPipeline.for_lack_of_an_option("OpenRLHF"),
        gpus=settings.integer("actor.num_gpus_per_node"),
        nodes=settings.integer("actor.num_nodes"),
        calls=(*process.calls, *(Endpoint(url, Service.REWARD) for url in urls)),
        paths=(*process.paths, *paths),
        model=settings.text("actor.model_name_or_path"),
        engine=engine,
        training=describe(launch, settings, role_gpus(settings, "actor"), with_actor),
        sync=_sync(launch, settings, engine) if engine else None,
        placement_groups=tuple((1.0,) * min(share.gpus.value, _MOST_BUNDLES) for share in layout if share.gpus.value),
        settings=settings,
    )


SOURCES = (OPENRLHF,)

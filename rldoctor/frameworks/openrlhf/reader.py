"""OpenRLHF's `train_ppo_ray`, and the entry points that forks have copied from it."""

import contextlib
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from rldoctor.plugin import (
    Endpoint,
    Engine,
    InputError,
    NoPipeline,
    PathUse,
    Process,
    Role,
    Service,
    SyncProtocol,
    Value,
    WeightSync,
    known,
)
from rldoctor.plugin.readers import (
    Definitions,
    Flag,
    Flags,
    Given,
    Group,
    Installed,
    KeyFinder,
    Launch,
    Refusal,
    Release,
    Settings,
    Spelling,
    derived,
    flag_values,
    implied,
    is_abbreviation,
    launched,
    local_paths,
    output_paths,
    product,
    runs,
    stray_word,
    text_of,
    total,
    unseen_flags,
)

from .keys import OLD_NAMES, OPENRLHF, RENAMED, ROLES, computes_flags, flags_in
from .memory import describe

_LAST_WITH_OLD_FLAGS = "0.10.1"
_TELLING_FLAGS = (
    {"--pretrain", "--actor_num_gpus_per_node"},
    {"--actor.model_name_or_path", "--actor.num_gpus_per_node"},
)
_MOST_BUNDLES = 1 << 16
# It ignores unknown flags, or other code adds to its parser.
_TAKES_MORE_FLAGS = re.compile(r"parse_known_args|\bparents=|[(,=]\s*parser\s*[,)]")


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
    # A fork that names no reward model has rewards of its own.
    is_rewarded = settings.release.source and not settings.text("reward.model_name_or_path")
    has = {
        "actor": True,
        "ref": settings.release.before("0.6") or (known(settings.number(keys[0])) or 0) > 0,
        "critic": known(settings.text(keys[1])) in ("gae", None),
        "reward": not (is_rewarded or any(value and value.value != "" for value in map(settings.text, keys[2:]))),
    }
    return [role for role in ROLES if has[role]]


def role_gpus(settings: Settings, role: str) -> Value[int] | None:
    sizes = (settings.integer(f"{role}.num_nodes"), settings.integer(f"{role}.num_gpus_per_node"))
    return product(f"the {role}'s nodes x GPUs", *sizes)


def shares(settings: Settings) -> list[Share]:
    """Divide the GPUs among the roles, as its placement groups do.

    Where that can't be known, there is one share of unknown size.
    """
    roles = active_roles(settings)
    keys = ("train.colocate_all", "train.colocate_actor_ref", "train.colocate_critic_reward", "train.async_enable")
    switches = [settings.boolean(key) for key in keys]
    if isinstance(roles, Value):
        return [Share(ROLES, Value(None, roles.origin, roles.why_unknown))]
    if unknown := next((switch for switch in switches if switch and switch.value is None), None):
        return [Share(ROLES, unknown)]
    everything, actor_ref, critic_reward, is_async = map(known, switches)
    home = _homes(roles, bool(everything), bool(actor_ref), bool(critic_reward))
    sizes = {role: role_gpus(settings, role) for role in roles}
    if engines := settings.integer("vllm.num_engines"):
        home["vLLM"] = "actor" if everything and not is_async else "vLLM"
        sizes["vLLM"] = product("engines x TP", engines, settings.integer("vllm.tensor_parallel_size"))
    return [
        Share(tuple(role for role in home if home[role] == owner), size)
        for owner in dict.fromkeys(home.values())
        if (size := sizes[owner]) and size.value != 0
    ]


def _homes(roles: list[str], everything: bool, actor_ref: bool, critic_reward: bool) -> dict[str, str]:
    """Map each role to the one whose GPUs it runs on, by the switches that colocate them."""
    home = {role: role for role in roles}
    if everything or actor_ref:
        home |= {role: "actor" for role in roles if everything or role == "ref"}
    if critic_reward and "critic" in roles:
        home |= {role: "critic" for role in roles if role in ("critic", "reward")}
    return home


@dataclass(frozen=True)
class _Parser:
    """The flags of the entry point that runs."""

    group: Callable[[str], Group | None]
    # Why it may take flags that we don't know; None where we know none of its own.
    doubt: Callable[[], str | None]


def _copied_parser(file: str | None, openrlhf: Definitions) -> _Parser:
    """Read a copy's own flags. Where they are out of sight, OpenRLHF's stand in, and none is refused."""
    text = text_of(file) if file else ""
    with contextlib.suppress(InputError):
        if file and re.search(r"--actor[._]num_gpus_per_node", text) and flags_in(Path(file), "flags"):
            lenient = _TAKES_MORE_FLAGS.search(text) or computes_flags(Path(file))
            return _Parser(cache(lambda group: flags_in(Path(file), group)), lambda: None if lenient else "")
    return _Parser(openrlhf.group, lambda: None)


def _settings(launch: Launch, openrlhf: Definitions, parser: _Parser) -> Settings:
    defaults, takes = parser.group("flags") or {}, parser.group("values") or {}
    flags = Flags(
        launch.arguments,
        at=launch.target,
        names=defaults,
        switches=[name for name in takes if takes[name] == "none"],
        lists=[name for name in takes if takes[name] == "many"],
    )
    given = flag_values(flags, defaults)
    refusals = _refusals(flags, given, openrlhf, parser)
    is_old = "pretrain" in defaults
    return Settings(
        openrlhf.release,
        "train_ppo_ray",
        launch.origin,
        {RENAMED.get(key, key): value for key, value in given.items() if key in defaults},
        {RENAMED.get(key, key): default for key, default in defaults.items()},
        Spelling(names=OLD_NAMES if is_old else {}),
        refusals,
        unseen_flags(flags),
    )


def _refusals(flags: Flags, given: Given, openrlhf: Definitions, parser: _Parser) -> tuple[Refusal, ...]:
    """List the words that the parser refuses. The value of a renamed flag is put in `given` under its right name."""
    if (doubt := parser.doubt()) is None:
        return ()
    defaults = parser.group("flags") or {}
    finder = KeyFinder(defaults, [openrlhf.history(["flags"])], RENAMED)
    unknown = [flag for flag in flags if flag.name not in defaults and not is_abbreviation(flag, defaults)]
    refusals = [finder.refuse(flag.name, flag.origin, given, "--{}".format, doubt) for flag in unknown]
    if all(flag.name in defaults for flag in flags) and not flags.wildcard:
        refusals += [_misused(flag, parser, openrlhf.release, doubt) for flag in flags]
        strays = (word for word in flags.positionals if not word.why_unknown)
        refusals += [stray_word(word, "belongs to no flag", doubt=doubt) for word in strays]
    return tuple(filter(None, refusals))


def _misused(flag: Flag, parser: _Parser, release: Release, doubt: str) -> Refusal | None:
    takes, choices = ((parser.group(name) or {}).get(flag.name) for name in ("values", "choices"))
    if "-" in flag.spelling[2:] and flag.name not in (parser.group("dashed") or {}):
        return Refusal(flag.origin, "is spelt with underscores", f"--{flag.name}", doubt)
    if takes == "none" and flag.values:
        return Refusal(flag.origin, "takes no value", flag.spelling, doubt)
    if choices and flag.values and not flag.values[0].why_unknown and flag.values[0].text not in map(str, choices):
        reason = f"can't be {flag.values[0].text!r}; {release} takes {', '.join(map(str, choices))}"
        instead = f"{flag.spelling} group_norm" if flag.values[0].text == "grpo" and "group_norm" in choices else ""
        return Refusal(flag.origin, reason, instead, doubt)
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


def _read_settings(launch: Launch, installed: Installed) -> Settings | None:
    spelt = {word.text.partition("=")[0] for word in launch.arguments}
    is_standard = runs(launch, "openrlhf.cli.train_ppo_ray")
    if not (is_standard or (launch.kind != "program" and any(flags <= spelt for flags in _TELLING_FLAGS))):
        return None
    is_old = not any(re.match(r"--\w+\.", flag) for flag in spelt)
    openrlhf = installed.definitions(OPENRLHF, launch, _LAST_WITH_OLD_FLAGS if is_old else None)
    if is_standard:
        return _settings(launch, openrlhf, _Parser(openrlhf.group, lambda: openrlhf.key_doubt))
    entry = installed.entry_file(launch)
    settings = _settings(launch, openrlhf, _copied_parser(entry, openrlhf))
    own_rules = f"{launch.target.text} is a copy of OpenRLHF's entry point, which may have other rules"
    unread = "" if entry else f"its entry point {launch.target.text} was not found"
    return replace(settings, own_rules=own_rules, unread=unread, own_code=(entry,) if entry else ())


def read(launch: Launch, installed: Installed) -> Process | None:
    if (settings := _read_settings(launch, installed)) is None:
        return None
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
        unread=settings.unread,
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

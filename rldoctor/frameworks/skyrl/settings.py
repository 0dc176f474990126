"""A SkyRL command's overrides, laid over the defaults of the release that will run."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cache

from packaging.version import Version

from rldoctor.plugin import InputError, Value
from rldoctor.plugin.readers import (
    Arguments,
    Composition,
    ConfigFile,
    Definitions,
    History,
    KeyCheck,
    KeyFinder,
    Launch,
    Override,
    Refusal,
    Settings,
    Spelling,
    assigned_in,
    group_choices,
    hydra_arguments,
    stray_word,
    table,
    unparsable,
)

from .choices import refused_choices
from .entry import HAND_OVER, Entry, added_keys
from .keys import CHOICES, KEYS, SECTIONS, SKYRL_TRAIN
from .names import ENGINE, FLAT_ENGINE_KEYS, MODEL, PLACEMENT, RENAMED, newest_name

_HYDRA_ROOT = "ppo_base_config"
_OVERRIDE = re.compile(r"(\+*)(\w[\w.-]*)(?:\[.*?\][\w.]*)?=(.*)", re.DOTALL)
# What `__post_init__` fills in where it is null.
_FOLLOWS = {"generator.max_input_length": "trainer.max_prompt_length", "trainer.ref.model.path": MODEL}
# With a flat key, 0.1 and 0.2 fall back on skyrl_train's config file, in which these have other defaults.
_OTHER_WHEN_FLAT = (
    *(f"{PLACEMENT}.{role}_num_gpus_per_node" for role in ("policy", "ref", "critic")),
    f"{ENGINE}.tensor_parallel_size",
)


def read_settings(launch: Launch, entry: Entry) -> Settings:
    skyrl, unread = entry.skyrl, ""
    arguments = hydra_arguments(launch) if entry.uses_hydra else _dotted_arguments(launch)
    refusals = [] if entry.own_parser else arguments.refusals
    if not entry.uses_hydra:
        config, history = _dataclass_config(launch, entry, arguments), skyrl.history([KEYS])
    else:
        history = History(skyrl.release, _hydra_releases_with)
        try:
            config = _hydra_config(entry, arguments)
        except InputError as error:
            config, unread = Composition(lambda _: None), str(error)
            refusals += unparsable(error)
    finder = KeyFinder(set(config.defaults), [history], RENAMED)
    check = KeyCheck(finder, entry.own_parser or skyrl.key_doubt, adds_keys=entry.uses_hydra)
    # A parser of the job's own may have any key, so only one that looks misspelt is worth a word.
    refusals += [
        one for one in arguments.apply(config, None if unread else check) if one.instead or not entry.own_parser
    ]
    config.given |= assigned_in(entry.own_code, config)
    _follow(config)
    config.resolve_links(launch.origin)
    # Where a release takes both names of a key, it is spelt as the job or else the newest release spells it.
    old = {new: key for key, new in RENAMED.items() if config.has(key) and not config.has(new)}
    settings = Settings(
        skyrl.release,
        entry.program,
        launch.origin,
        {newest_name(key): value for key, value in config.given.items()},
        {newest_name(key): value for key, value in config.defaults.items()},
        Spelling("", names=old),
        unseen=arguments.unseen or (unread and f"its config may set it ({unread})"),
        own_defaults=entry.own_parser,
        own_rules=entry.own_rules,
        unread=unread,
        own_code=entry.own_code,
    )
    if entry.program == "train" and not unread:
        refusals += refused_choices(settings, skyrl.group(CHOICES) or {}, skyrl.key_doubt)
    return replace(settings, refusals=tuple(refusals))


def _follow(config: Composition) -> None:
    for key, source in _FOLLOWS.items():
        if config.has(key) and config.given.get(key) is None and config.defaults.get(key) is None:
            config.given.pop(key, None)
            config.defaults[key] = f"${{{source}}}"


def _dotted_arguments(launch: Launch) -> Arguments:
    """Sort the words as `from_cli_overrides` does: OmegaConf's dotted list, with no `+` and no options."""
    found = Arguments()
    for word in launch.arguments:
        if match := _OVERRIDE.fullmatch(word.text):
            plus, key, text = match.groups()
            is_null = text in ("", "~") and not word.why_unknown
            found.overrides.append(override := Override(plus and "++", key, word, "null" if is_null else text))
            if plus:
                origin = replace(override.origin, setting=plus + key)
                found.refusals.append(Refusal(origin, "has Hydra's `+`, which SkyRL no longer takes", key))
        elif word.why_unknown:
            found.overrides += [] if word.unset and not word.may_split else [word]
        elif word.text.isspace():
            found.refusals.append(stray_word(word, ""))
            found.overrides.append(replace(word, why_unknown="the lines after the broken backslash were meant too"))
        elif re.fullmatch(r"(data|trainer|generator|environment)\.[\w.]+", word.text):
            found.overrides.append(Override("", word.text, word, "null"))
        else:
            instead = word.text.lstrip("-") if "=" in word.text else ""
            found.refusals.append(stray_word(word, "is not a `key=value` override, which is all SkyRL takes", instead))
    return found


def _dataclass_config(launch: Launch, entry: Entry, arguments: Arguments) -> Composition:
    skyrl = entry.skyrl
    config = Composition(lambda _: None, defaults={HAND_OVER: None, **(skyrl.group(KEYS) or {})})
    added = added_keys(entry.own_code, skyrl.group(SECTIONS) or {}) if entry.own_code else {}
    # A field that only names a subclass for one of SkyRL's sections must not open that section to any key.
    config.defaults |= {key: default for key, default in added.items() if not config.under(key)}
    flat = [one for one in arguments.known if ".".join(one.key.split(".")[:2]) in FLAT_ENGINE_KEYS]
    if flat and _takes_flat_keys(skyrl):
        config.defaults = dict.fromkeys((*FLAT_ENGINE_KEYS, "generator.model_name")) | config.defaults
        config.given = dict(_unknown_defaults(launch, flat[0]))
    return config


def _takes_flat_keys(skyrl: Definitions) -> bool:
    lines = skyrl.lines_with("train/config/config.py", "translate_legacy_config(")
    return skyrl.release.before("0.3") if lines is None else bool(lines)


def _unknown_defaults(launch: Launch, flat: Override) -> Iterator[tuple[str, Value[object]]]:
    why = f"with {flat.key}, SkyRL takes the defaults of its older config file"
    return ((key, Value(None, replace(launch.origin, setting=key), why)) for key in _OTHER_WHEN_FLAT)


def _hydra_config(entry: Entry, arguments: Arguments) -> Composition:
    """Raises InputError."""
    if arguments.options or (entry.own_parser and entry.own_code):
        raise InputError(entry.own_parser or "it is given a Hydra config of its own")

    def find(name: str) -> ConfigFile | None:
        group = entry.skyrl.group(f"config/{name}")
        return None if group is None else ConfigFile(group)

    config = Composition(find, group_choices([(one.key, one.text) for one in arguments.known]))
    config.load(_HYDRA_ROOT)
    return config


@cache
def _hydra_releases_with(key: str) -> list[Version]:
    return table(SKYRL_TRAIN).having([f"config/{_HYDRA_ROOT}"], key)

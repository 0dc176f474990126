"""A program's flags, as ms-swift's HfArgumentParser reads them. It stops at any word that is left over."""

import difflib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from rldoctor.plugin import Argument, Origin, Value, known, to_paste
from rldoctor.plugin.readers import (
    TRAINING_ARGUMENTS,
    TRANSFORMERS,
    Flag,
    Flags,
    Given,
    Installed,
    KeyFinder,
    Refusal,
    Settings,
    as_boolean,
    assignment,
    converted,
    flag_values,
    stray_word,
    unseen_flags,
)

from .command import CONFIG_FIRST_SINCE, CONFIG_SUFFIXES, Invocation
from .keys import INTEGER, ITEMS, MANY, NUMBER, RLHF, SWIFT, SWITCH, TEXT, kinds_of

ENGINE_KEYS_RENAMED_IN_3_7 = (
    *("tensor_parallel_size", "pipeline_parallel_size", "data_parallel_size", "gpu_memory_utilization"),
    *("max_model_len", "max_num_seqs", "enforce_eager", "use_async_engine", "limit_mm_per_prompt"),
)
_RENAMED = {
    **{key: f"vllm_{key}" for key in ENGINE_KEYS_RENAMED_IN_3_7},
    "train_type": "tuner_type",
    "evaluation_strategy": "eval_strategy",
    "use_liger": "use_liger_kernel",
    "multi_turn_func": "multi_turn_scheduler",
    "max_epochs": "num_train_epochs",
    # TRL's names, which people bring along.
    "model_name_or_path": "model",
    "dataset_name": "dataset",
    "max_prompt_length": "max_length",
    "attn_implementation": "attn_impl",
    "lora_r": "lora_rank",
}
# What transformers' Seq2SeqTrainingArguments adds to its TrainingArguments.
_SEQ2SEQ = dict.fromkeys(
    ("sortish_sampler", "predict_with_generate", "generation_max_length", "generation_num_beams", "generation_config")
)
_Kinds = Mapping[str, str | list[str]]


def read_settings(invocation: Invocation, program: str, installed: Installed) -> Settings:
    launch = invocation.launch
    swift = installed.definitions(SWIFT, launch)
    defaults: dict[str, Any] = dict(swift.group(program) or {})
    kinds: _Kinds = swift.group(kinds_of(program)) or {}
    history, doubt = [swift.history([program])], swift.key_doubt
    if not swift.release.installed:
        kinds = {key: TEXT if isinstance(kind, list) else kind for key, kind in kinds.items()}  # choices have changed
    if program == RLHF:
        transformers = installed.definitions(TRANSFORMERS, launch)
        inherited = {**(transformers.group(TRAINING_ARGUMENTS) or {}), **_SEQ2SEQ}
        defaults, kinds = inherited | defaults, {**{key: _kind_of(key, one) for key, one in inherited.items()}, **kinds}
        history.append(transformers.history([TRAINING_ARGUMENTS]))
        doubt = doubt or (transformers.key_doubt if transformers.release.installed else "")
    lists = [key for key, kind in kinds.items() if kind in (MANY, *ITEMS)]
    flags = Flags(launch.arguments, at=launch.target, names=defaults, lists=lists)
    origins = {flag: invocation.keys.get(flag.word, flag.origin) for flag in flags}
    given = _given(flags, kinds, origins)
    refusals = [*invocation.refusals, *_wrong_values(flags, kinds, origins, doubt)]
    if known(flags.boolean("ignore_args_error")):
        doubt = "--ignore_args_error lets the job go on without it"
    refusals += _left_over(flags, KeyFinder(defaults, history, _RENAMED), given, origins, doubt)
    unseen = invocation.unread or unseen_flags(flags) or _unseen_after_a_list(flags)
    return Settings(
        swift.release,
        program,
        launch.origin,
        given,
        defaults,
        refusals=tuple(refusals),
        unseen=unseen,
        unread=invocation.unread,
    )


def _kind_of(key: str, default: object) -> str:
    """Tell the kind of a field of transformers from its default."""
    if isinstance(default, bool):
        return MANY if key == "include_num_input_tokens_seen" else SWITCH  # that one takes words too
    return NUMBER if isinstance(default, int | float) else MANY


def _given(flags: Flags, kinds: _Kinds, origins: Mapping[Flag, Origin]) -> Given:
    given = flag_values(flags, kinds)
    for flag in flags:
        if (value := given.get(flag.name)) is None or flag is not flags.last(flag.name):
            continue
        value = replace(value, origin=origins[flag])
        if value.value is not None and len(flag.values) > 1:
            why = next((word.why_unknown for word in flag.values if word.why_unknown), "")
            value = Value(None if why else [word.text for word in flag.values], value.origin, why)
        given[flag.name] = value
    return given


def _unseen_after_a_list(flags: Flags) -> str:
    words = (word for flag in flags for word in flag.values[1:] if word.may_split and not word.unset)
    return next((f"another argument may set it ({word.why_unknown})" for word in words), "")


def _left_over(
    flags: Flags, finder: KeyFinder, given: Given, origins: Mapping[Flag, Origin], doubt: str
) -> Iterator[Refusal]:
    unknown = [flag for flag in flags if not {flag.name, flag.name.removeprefix("no_")} & {*finder.keys}]
    for flag in unknown:
        origin = origins[flag]
        if flag.name == "config" and finder.history[0].release.since(CONFIG_FIRST_SINCE):
            yield Refusal(origin, "went with ms-swift 4.1", "", doubt, "Give the file as the first argument.")
        elif refusal := finder.refuse(flag.name, origin, given, str if origin.is_key else "--{}".format, doubt):
            yield refusal
    spaces = [word for flag in flags for word in flag.values[1:] if word.text.isspace()]
    # The words after a flag that we don't know may be its values.
    bare = [word for word in flags.positionals if not word.why_unknown and (word.text.isspace() or not unknown)]
    for word in [*spaces, *bare][:1]:
        yield _stray(word, finder, doubt or unseen_flags(flags))
    for flag in (flag for flag in flags if flag.name != "reward_funcs"):
        for word in (word for word in flag.values[1:] if "_" in word.text and word.text in finder.keys):
            reason = f"has no dashes, and so is taken for a value of {flag.spelling}"
            yield stray_word(word, reason, f"--{word.text}", "the job may go on without that setting")


def _stray(word: Argument, finder: KeyFinder, doubt: str) -> Refusal:
    name = word.text.lstrip("-\u2013\u2014").partition("=")[0]
    refusal = stray_word(word, "belongs to no flag", f"--{name}" if name in finder.keys else "", doubt)
    if word.text.endswith(CONFIG_SUFFIXES):
        advice = "A config file is the command's first argument from ms-swift 4.1, and follows --config in 3.10 to 4.0."
        return replace(refusal, advice=advice)
    return refusal


def _wrong_values(flags: Flags, kinds: _Kinds, origins: Mapping[Flag, Origin], doubt: str) -> Iterator[Refusal]:
    for flag in flags:
        kind, origin = kinds.get(flag.name, MANY), origins[flag]
        if not flag.values and kind not in (SWITCH, MANY):
            yield Refusal(origin, "is given no value", doubt=doubt, advice=f"Give {origin.setting} a value.")
        for text in (word.text for word in flag.values if not (word.why_unknown or word.text.isspace())):
            if not (wanted := _wanted(kind, text)):
                continue
            close = difflib.get_close_matches(text.lower(), kind, 1) if isinstance(kind, list) else []
            advice = f"Give it {wanted}." if not close else "Use this setting:" + to_paste(assignment(origin, close[0]))
            yield Refusal(origin, f"takes {wanted}, and not {text!r}", doubt=doubt, advice=advice)
            break


def _wanted(kind: str | list[str], text: str) -> str:
    """Say what a field takes, if the text is not that."""
    if isinstance(kind, list):
        return "" if text in kind else " or ".join(choice for choice in kind if choice != "None")
    if kind in ITEMS:
        return (wanted := _wanted(ITEMS[kind], text)) and f"{wanted} in each word, with no commas or brackets"
    value = Value(text, Origin(""))
    tries = {
        SWITCH: ("true or false", as_boolean(value).value),
        INTEGER: ("a whole number", converted(value, int, "").value),
        NUMBER: ("a number", converted(value, float, "").value),
    }
    wanted, parsed = tries.get(kind, ("", text))
    return wanted if parsed is None else ""


def texts(settings: Settings, key: str) -> Value[list[str]] | None:
    """Look up a field that takes several values."""
    value = settings.raw(key)
    if value is None or value.value is None:
        return value
    return Value(list(map(str, value.value)) if isinstance(value.value, list) else [str(value.value)], value.origin)


def each(settings: Settings, key: str) -> list[Value[str]]:
    """Give the values of such a field one by one; a single unknown one where they can't be told."""
    listed = texts(settings, key)
    if listed is None or listed.value is None:
        return [Value(None, listed.origin, listed.why_unknown)] if listed else []
    return [Value(text, listed.origin) for text in listed.value]


def name_here(settings: Settings, key: str) -> str:
    """Find the name that this job has for a setting, given the one that it has in 4.x."""
    old = next((old for old, new in _RENAMED.items() if new == key), key)
    # From 3.8, --max_model_len is the model's, and no longer the engine's.
    is_in_use = old in settings.given and not (old in ENGINE_KEYS_RENAMED_IN_3_7 and settings.release.since("3.8"))
    return old if old in settings.defaults and (is_in_use or key not in settings.defaults) else key

"""Flags and a `--config` file, as TrlParser reads them."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from rldoctor.plugin import Argument, InputError, JobPath, Origin, PathUse, Value
from rldoctor.plugin.readers import (
    Flags,
    Given,
    KeyFinder,
    Launch,
    Refusal,
    as_boolean,
    converted,
    flag_values,
    is_abbreviation,
    read_config,
    stray_word,
    unparsable,
    unseen_flags,
    yaml_values,
)

RENAMED = {
    "evaluation_strategy": "eval_strategy",
    "torch_dtype": "dtype",
    "use_liger_loss": "use_liger_kernel",
    "vllm_guided_decoding_regex": "vllm_structured_outputs_regex",
    "vllm_max_model_len": "vllm_max_model_length",
    "wandb_log_unique_prompts": "log_unique_prompts",
    "rloo_k": "num_generations",
    "response_length": "max_completion_length",
}
_ALSO_TAKE_WORDS = ("include_num_input_tokens_seen", "scale_rewards")


@dataclass
class Parsed:
    given: Given = field(default_factory=dict)
    refusals: list[Refusal] = field(default_factory=list)
    env: dict[str, Value[str]] = field(default_factory=dict)
    paths: list[JobPath] = field(default_factory=list)
    unseen: str = ""
    unread: str = ""


def parse(
    launch: Launch, arguments: Sequence[Argument], finder: KeyFinder, *, flag_doubt: str | None, file_doubt: str | None
) -> Parsed:
    """A doubt says why a key that we don't know may still be taken; None where all such keys are passed over."""
    flags = Flags(arguments, at=launch.target, names=[*finder.keys, "config"])
    parsed = Parsed(unseen=unseen_flags(flags))
    from_file = _read_file(launch, flags.text("config"), parsed)
    from_flags = flag_values(flags, finder.keys)
    from_flags.pop("config", None)
    if parsed.unseen and flags.wildcard:
        from_file = {key: value and Value(None, value.origin, parsed.unseen) for key, value in from_file.items()}
    parsed.given = {**from_file, **from_flags}
    refusals: list[Refusal | None] = []
    if flag_doubt is not None:
        refusals += [stray_word(word, "", doubt=flag_doubt) for word in flags.positionals if word.text.isspace()]
        for flag in flags:
            if not _is_key(flag.name, finder.keys) and not is_abbreviation(flag, finder.keys):
                refusals.append(finder.refuse(flag.name, flag.origin, parsed.given, "--{}".format, flag_doubt))
    if file_doubt is not None:
        for key, value in from_file.items():
            if key not in finder.keys:
                origin = value.origin if value else Origin(key, launch.target.file, launch.target.line)
                refusals.append(finder.refuse(key, origin, parsed.given, str, file_doubt))
    parsed.refusals += list(filter(None, refusals))
    return parsed


def wrong_types(launch: Launch, defaults: Mapping[str, Any], doubt: str) -> Iterator[Refusal]:
    """Find the flags that are given other text than the switch or number that their default shows them to take."""
    for flag in Flags(launch.arguments):
        default = defaults.get(flag.name)
        if isinstance(default, int | float) and flag.name not in _ALSO_TAKE_WORDS and flag.values:
            word, is_switch = flag.values[0], isinstance(default, bool)
            value = Value(word.text, flag.origin)
            parsed = as_boolean(value) if is_switch else converted(value, float, "a number")
            if parsed.value is None and not (word.why_unknown or word.text.isspace()):
                wanted = "true or false" if is_switch else "a number"
                yield Refusal(flag.origin, f"takes {wanted}, and not {word.text!r}", "", doubt, f"Give it {wanted}.")


def _is_key(name: str, keys: Collection[str]) -> bool:
    return name == "config" or name in keys or name.removeprefix("no_") in keys


def _read_file(launch: Launch, path: Value[str] | None, parsed: Parsed) -> Given:
    if path is None or (path.value is None and path.origin.setting != "--config"):
        return {}
    parsed.paths.append(JobPath(path, PathUse.SCRIPT))
    try:
        file = read_config(launch, path)
    except InputError as error:
        parsed.unseen = parsed.unseen or f"the config file may set it ({error})"
        parsed.unread, parsed.refusals = str(error), unparsable(error)
        return {}
    exported = file.get("env")
    for name, text in exported.items() if isinstance(exported, dict) else ():
        parsed.env[name] = Value(str(text), replace(file.origin("env", name), setting=name))
    return {key: value for key, value in yaml_values(file).items() if key != "env"}

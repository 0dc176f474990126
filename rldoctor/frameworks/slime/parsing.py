"""Read slime's command line as its parsers do. Up to 0.2.2 they refuse an unknown flag, and later they ignore it."""

import contextlib
import difflib
import json
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from rldoctor.plugin import InputError, Origin, Value, known
from rldoctor.plugin.readers import (
    Behaviour,
    Definitions,
    Flag,
    Flags,
    Given,
    Installed,
    KeyFinder,
    Launch,
    Refusal,
    Settings,
    Spelling,
    flag_name,
    flag_values,
    mentions,
    read_config,
    stray_word,
    text_of,
    unseen_flags,
    word_value,
)

from .keys import MEGATRON, SGLANG, SLIME, in_sight, of_any_release

_IGNORES_UNKNOWN = Behaviour(("backends/megatron_utils/arguments.py",), "ignore_unknown_args=True", "0.2.3")
_IGNORED = "slime ignores what it doesn't know, so this has no effect"
# Those of Megatron's defaults that the rules read. They are the same from 0.12 to 0.19.
_MEGATRON_DEFAULTS = {
    "tensor_model_parallel_size": 1,
    "pipeline_model_parallel_size": 1,
    "context_parallel_size": 1,
    "expert_model_parallel_size": 1,
    "micro_batch_size": 1,
    "num_query_groups": 1,
    "norm_epsilon": 1e-5,
    "rotary_base": 10000,
}
# slime sets these itself (backends/sglang_utils/arguments.py).
_NOT_PASSED_ON = {
    "sglang-model-path": "hf-checkpoint",
    "sglang-random-seed": "seed",
    **{f"sglang-{name}": "rollout-num-gpus-per-engine" for name in ("tp", "tp-size", "tensor-parallel-size")},
}
# What the rules read of the flags in its scripts/models/, whose files set nothing but the model's.
_SHAPE = (
    "num_layers",
    "hidden_size",
    "num_attention_heads",
    "group_query_attention",
    "num_query_groups",
    "num_experts",
    "moe_token_dispatcher_type",
    "mtp_num_layers",
    "seq_length",
    "sequence_parallel",
)
SHAPE_FILE = re.compile(r"\bmodels/([^/]+\.sh)\b")
# A fork may have renamed the package.
IMPORTS_PARSER = re.compile(r"^\s*from (\w+)\.utils\.arguments import [^\n]*\bparse_args\b", re.M)
_SPELLING = Spelling(hyphens=True)
_SWITCH = re.compile(r"(^|_)(enable|disable|use|allow)_")
_CONVERTED: dict[str, tuple[Callable[[str], object], str, str]] = {
    "int": (int, "a whole number", "Write it in digits."),
    "float": (float, "a number", "Write it in digits."),
    "json": (json.loads, "JSON", "Put it in single quotes, with double ones within and `true` in lower case."),
}
_SLIP = 0.9  # a flag or choice that is this like a known one is no addition of a fork's


@dataclass(frozen=True)
class _Parser:
    """All the flags that may be given, with what each takes."""

    takes: Mapping[str, Any]
    own: Collection[str]
    is_fsdp: bool
    # Why the Megatron or SGLang that runs may take other flags and choices.
    doubt: str

    def knows(self, flag: Flag) -> bool:
        name = flag.spelling.removeprefix("--")
        negated = name.startswith("no-") and self.takes.get(name[3:]) == "negatable"
        abbreviates = self.is_fsdp or name.startswith("sglang-")
        longer = [other for other in self.takes if other.startswith(name)] if abbreviates else []
        # The router's flags are those of a package of its own.
        return name in self.takes or negated or bool(longer) or name.startswith("router-")


def has_plain_entry_point(settings: Settings) -> bool:
    """Whether the entry point is seen to hand its flags to slime's parser. Any other may add some of its own."""
    text = text_of(settings.own_code[0]) if settings.own_code else ""
    return bool(IMPORTS_PARSER.search(text)) and not re.search(r"sys\.argv|set_defaults", text)


def _backend(launch: Launch) -> Value[str] | None:
    """Before 0.2.0 a variable chose it."""
    flag = Flags(launch.arguments).last("train-backend")
    return (
        word_value(flag.values[0], flag.spelling) if flag and flag.values else launch.command.env.get("SLIME_BACKEND")
    )


def _parser(launch: Launch, slime: Definitions, installed: Installed) -> _Parser:
    def group(name: str) -> Mapping[str, Any]:
        is_known = slime.release.installed or slime.folder
        return (slime.group(name) or {}) if is_known else of_any_release(SLIME, name)

    folders = installed.folders(launch)
    is_fsdp = known(_backend(launch)) == "fsdp" and bool(group("fsdp"))
    sglang = in_sight(SGLANG, folders)
    trainer = {**group("fsdp"), "config": "one"} if is_fsdp else in_sight(MEGATRON, folders)
    served = {f"sglang-{flag}": "many" for flag in sglang or of_any_release(SGLANG, "takes")}
    patched = {**of_any_release(SLIME, "patched"), **group("patched")}
    takes = {**patched, **served, **(trainer or of_any_release(MEGATRON, "takes")), **group("takes")}
    return _Parser(
        takes,
        group("takes"),
        is_fsdp,
        "" if sglang and trainer else "the job's Megatron or SGLang is out of sight, and may differ",
    )


def read_settings(launch: Launch, slime: Definitions, installed: Installed, own_code: tuple[str, ...]) -> Settings:
    parser = _parser(launch, slime, installed)
    unread_shape = [word for word in launch.arguments if word.may_split and SHAPE_FILE.search(word.why_unknown)]
    switches = [flag for flag, kind in parser.takes.items() if kind in ("none", "negatable")]
    flags = Flags(
        [replace(word, unset=True) if word in unread_shape else word for word in launch.arguments],
        at=launch.target,
        switches=[*switches, *(f"no-{flag}" for flag in switches)],
        lists=[flag for flag, kind in parser.takes.items() if kind == "many"],
    )
    defaults: dict[str, Any] = dict.fromkeys(map(flag_name, parser.takes))
    defaults |= {flag_name(flag): default for flag, default in (slime.group("defaults") or {}).items()}
    defaults |= {key: default for key, default in _MEGATRON_DEFAULTS.items() if defaults.get(key) is None}
    given = _given(flags, parser, defaults)
    given["train_backend"] = _backend(launch)
    for key in _SHAPE if unread_shape else ():
        word = unread_shape[0]
        given.setdefault(key, Value(None, Origin(_SPELLING(key), word.file, word.line), word.why_unknown))
    refusals = _Refuser(parser, slime, own_code, given).refusals(flags)
    settings = Settings(
        slime.release,
        "train_async" if launch.target.basename == "train_async.py" else "train",
        launch.origin,
        given,
        defaults,
        _SPELLING,
        tuple(filter(None, refusals)),
        unseen_flags(flags) or _hidden_in_lists(flags),
    )
    return _with_custom_config(launch, settings)


def _hidden_in_lists(flags: Flags) -> str:
    """An unknown word that seems to be a further value of a flag may as well be more flags."""
    words = (word for flag in flags for word in flag.values[not _SWITCH.search(flag.name) :])
    hidden = next((word for word in words if word.may_split and not word.unset), None)
    return f"another argument may set it ({hidden.why_unknown})" if hidden else ""


def _given(flags: Flags, parser: _Parser, keys: Collection[str]) -> Given:
    given = flag_values(flags, keys)
    for name in {flag.name for flag in flags} - {flag.name for flag in flags if parser.knows(flag)}:
        given.pop(name, None)
    for flag in filter(parser.knows, flags):
        if len(flag.values) > 1:
            unknown = next((word.why_unknown for word in flag.values if word.why_unknown), "")
            given[flag.name] = Value(None if unknown else [word.text for word in flag.values], flag.origin, unknown)
        longer = [key for key in keys if key.startswith(flag.name)] if flag.name not in keys else []
        if len(longer) == 1:
            given[longer[0]] = given.get(flag.name)
    return given


def _with_custom_config(launch: Launch, settings: Settings) -> Settings:
    """The file overrides flags halfway through slime's validation, so a key of it has no one value."""
    path = settings.text("custom_config_path")
    with contextlib.suppress(InputError):
        if path:
            file = read_config(launch, path)
            keys = filter(settings.has, file.data)
            changed: Given = {key: Value(None, settings.origin(key), f"{path.value} sets it") for key in keys}
            return replace(settings, given={**settings.given, **changed})
    return settings


class _Refuser:
    """Finds the words that the parsers stop at, or pass over."""

    def __init__(self, parser: _Parser, slime: Definitions, own_code: tuple[str, ...], given: Given) -> None:
        self._parser, self._slime, self._own_code, self._given = parser, slime, own_code, given
        self._ignores = bool(_IGNORES_UNKNOWN.find(slime.release))
        self._finder = KeyFinder(parser.takes, [slime.history(["takes"])])

    def refusals(self, flags: Flags) -> Iterator[Refusal | None]:
        for flag in flags:
            yield self._bad_value(flag) if self._parser.knows(flag) else self._unknown(flag)
        if all(map(self._parser.knows, flags)) and not flags.wildcard:
            doubt = _IGNORED if self._ignores else self._slime.key_doubt
            strays = (word for word in flags.positionals if not word.why_unknown)
            yield from (stray_word(word, "belongs to no flag", doubt=doubt) for word in strays)

    def _unknown(self, flag: Flag) -> Refusal | None:
        name = flag.spelling.lstrip("-")
        if mentions(f"--{name}", None, self._own_code) or self._is_added_by_fork(name):
            return None
        is_slip = bool(difflib.get_close_matches(name.replace("_", "-"), self._parser.takes, 1, _SLIP))
        has_history = bool(self._slime.history(["takes"]).having(name))
        doubt = self._slime.key_doubt or ("" if is_slip or has_history else self._parser.doubt)
        if self._ignores:
            doubt = "it has no effect, unless the job runs a fork that has it" if self._slime.key_doubt else _IGNORED
        meant: Given = {}
        refusal = self._finder.refuse(name, flag.origin, meant, "--{}".format, doubt)
        if not self._ignores:  # it stops here, so no rule should go by the default of the flag that was meant
            for key in map(flag_name, meant):
                self._given.setdefault(key, Value(None, flag.origin, f"{flag.spelling} may be meant as it"))
        return refusal

    def _is_added_by_fork(self, name: str) -> bool:
        source = self._slime.release.source
        return bool(source) and any(mentions(f"{quote}--{name}", source) for quote in "\"'")

    def _bad_value(self, flag: Flag) -> Refusal | None:
        name = flag.spelling.removeprefix("--")
        kind, is_own = self._parser.takes.get(name, "many"), name in self._parser.own
        doubt = self._slime.key_doubt if is_own else ""
        if name in _NOT_PASSED_ON:
            return Refusal(flag.origin, "does not reach SGLang", f"--{_NOT_PASSED_ON[name]}", "slime sets it itself")
        if kind in ("none", "negatable"):
            return Refusal(flag.origin, "takes no value", flag.spelling, doubt) if flag.values else None
        if kind == "many" or any(word.why_unknown for word in flag.values):
            return None
        if not flag.values:
            return Refusal(flag.origin, "is given no value", doubt=doubt, advice=f"Give {flag.spelling} its value.")
        text = flag.values[0].text
        if isinstance(kind, list) and text not in kind:
            meant = difflib.get_close_matches(text.lower(), list(map(str, kind)), 1, 0.7)
            reason = f"can't be {text!r}; it takes {', '.join(map(str, kind))}"
            doubt = doubt if is_own or meant else self._parser.doubt
            advice = f"Give {flag.spelling} one of those."
            return Refusal(flag.origin, reason, f"{flag.spelling} {meant[0]}" if meant else "", doubt, advice)
        if isinstance(kind, str) and kind in _CONVERTED:
            convert, what, advice = _CONVERTED[kind]
            try:
                convert(text)
            except (ValueError, RecursionError):
                return Refusal(flag.origin, f"takes {what}, not {text!r}", doubt=doubt, advice=advice)
        return None

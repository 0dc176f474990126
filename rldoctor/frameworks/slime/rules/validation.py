"""Follow `slime_validate_args`, where slime's source is in sight."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rldoctor.plugin import Value, tracing
from rldoctor.plugin.readers import (
    Given,
    NotLiteral,
    Option,
    as_integer,
    as_number,
    flag_name,
    keyword,
    last_name,
    literal,
    literal_or_none,
    options,
    text_of,
)
from rldoctor.plugin.rules import Faults, Rule, Subject

from ..keys import PARSERS, flag_takes
from ..parsing import has_plain_entry_point

if TYPE_CHECKING:
    from rldoctor.plugin.tracing import Validation

_VALIDATES = "slime_validate_args"


def _default(option: Option) -> Any:
    try:
        return literal(default) if (default := keyword(option.node, "default")) else option.default
    except NotLiteral:
        return tracing.UNKNOWN


def _parsed(value: Value[Any] | None, option: Option) -> Any:
    """Convert a flag's word as argparse does, for the kinds that are plain."""
    takes, kind = flag_takes(option), keyword(option.node, "type")
    if value is None or value.value is None or takes == "many":
        return tracing.UNKNOWN
    if takes in ("none", "negatable"):
        is_on = value.value != (literal_or_none(keyword(option.node, "action")) == "store_false")
        return is_on if isinstance(value.value, bool) else tracing.UNKNOWN
    if kind is None or last_name(kind) == "str":
        return value.value
    convert = {"int": as_integer, "float": as_number}.get(last_name(kind))
    parsed = convert and convert(value).value
    return tracing.UNKNOWN if parsed is None else parsed


def _start(trace: "Validation", given: Given) -> None:
    """Only its own flags are known, since Megatron and SGLang fill in theirs."""
    own, *others = (text_of(Path(trace.folder, file)) for file in PARSERS)
    if not (re.search(rf"^ +{_VALIDATES}\(args\)", own, re.M) and (validates := trace.definition(_VALIDATES))):
        return
    values: dict[str, Any] = {}
    for option in options(validates.scope.module.tree):
        keys = [flag_name(flag) for flag in option.flags]
        name = literal_or_none(keyword(option.node, "dest")) or next(iter(keys), "")
        values.setdefault(name, tracing.traced(_default(option)))
        values.update((name, _parsed(given[key], option)) for key in keys if key in given)
    # What is set between the parser and the validation.
    before = "".join((*re.findall(rf"^def parse_args\(.*?{_VALIDATES}\(", own, re.M | re.S), *others))
    changed = re.findall(r"(?:\bargs\.|set_defaults\()(\w+) ?=(?!=)", before + "".join(re.findall("set_def.*", own)))
    trace.validate(_VALIDATES, trace.namespace(values | dict.fromkeys(changed, tracing.UNKNOWN)))


def own_validation(job: Subject) -> Faults:
    """`slime_validate_args`, followed in slime's source, refuses nothing else."""
    validator = tracing.Validator(PARSERS[:1], _start, ("build_eval_dataset_configs",))
    yield from validator.refusals(job, certain=has_plain_entry_point(job.settings))


RULES = (Rule("config-key", "its own validation", own_validation, last_resort=True),)

"""Follow the `__post_init__` of ms-swift's argument classes, where its source is in sight."""

import re
from typing import TYPE_CHECKING, Any

from rldoctor.plugin import Value, tracing
from rldoctor.plugin.readers import Given, as_boolean, as_integer, as_number
from rldoctor.plugin.rules import Faults, Rule, Subject

from ..keys import CLASSES, FILES, RLHF

if TYPE_CHECKING:
    from rldoctor.plugin.tracing import Validation

_ONLY_READ = ("get_training_args", "initialize_megatron", "prepare_deepspeed_elastic_config")


def _parsed(value: Value[Any] | None, annotation: str) -> Any:
    """Convert a flag's words as HfArgumentParser does, for the types that are plain."""
    if value is None or value.value is None:
        return tracing.UNKNOWN
    kind, words = re.sub(r"^Optional\[(.*)\]$", r"\1", annotation), value.value
    if kind == "List[str]":
        return tracing.traced(words if isinstance(words, list) else [words])
    if kind == "str" or (kind.startswith("Literal[") and repr(words) in kind):
        return words if isinstance(words, str) else tracing.UNKNOWN
    convert = {"bool": as_boolean, "int": as_integer, "float": as_number}.get(kind)
    parsed = convert and convert(Value(str(words), value.origin)).value
    return tracing.UNKNOWN if parsed is None else parsed


def own_validation(job: Subject) -> Faults:
    """ms-swift's argument classes, followed in its source, refuse nothing else."""
    name = CLASSES[job.settings.program]

    def start(trace: "Validation", given: Given) -> None:
        fields = trace.fields(name)
        # What it inherits from transformers is typed by its default.
        kinds = {key: type(default).__name__ for key, default in job.settings.defaults.items() if default is not None}
        kinds |= fields
        config = trace.dataclass(name, {key: _parsed(given[key], kinds[key]) for key in given.keys() & kinds})
        if job.settings.program == RLHF:  # the trainer's arguments are built from it
            trace.validate("TrainArgumentsMixin.__post_init__", config)

    yield from tracing.Validator(FILES, start, _ONLY_READ).refusals(job)


RULES = (Rule("config-key", "its own validation", own_validation, last_resort=True),)

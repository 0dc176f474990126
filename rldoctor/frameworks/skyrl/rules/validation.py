"""Follow SkyRL's config classes and `validate_cfg`, where its source is in sight."""

from typing import TYPE_CHECKING

from rldoctor.plugin import tracing
from rldoctor.plugin.readers import Given, text_of
from rldoctor.plugin.rules import Faults, Rule, Subject

from ..keys import ROOT_CLASS, SKYRL_TRAIN
from .assertions import only_in_training

if TYPE_CHECKING:
    from rldoctor.plugin.tracing import Validation

_FILES = ("train/config/config.py", "train/utils/utils.py", "utils/utils.py")


def own_validation(skyrl: Subject) -> Faults:
    """SkyRL's config classes and `validate_cfg`, followed in its source, refuse nothing else."""
    only_in_training(skyrl)
    settings = skyrl.settings
    uses_hydra = settings.release.name == SKYRL_TRAIN.title
    if settings.own_rules:
        return

    def start(trace: "Validation", given: Given) -> None:
        # The dataclasses know their own defaults, but for those that the job's subclasses change.
        defaults = {key: raw for key, raw in settings.defaults.items() if raw is not None or uses_hydra}
        values = {settings.spell(key): value for key, value in trace.overridden(defaults, given).items()}
        trace.validate("validate_cfg", trace.namespace(values) if uses_hydra else trace.dataclass(ROOT_CLASS, values))

    fills_in = any("def __post_init__" in text_of(file) for file in settings.own_code)
    yield from tracing.Validator(_FILES, start, ("_uses_lora_weight_sync",)).refusals(skyrl, certain=not fills_in)


RULES = (Rule("config-key", "its own validation", own_validation, last_resort=True),)

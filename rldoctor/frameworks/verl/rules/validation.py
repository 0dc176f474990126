"""Follow the `__post_init__` of verl's config classes, where its source is in sight."""

from typing import TYPE_CHECKING

from rldoctor.plugin import known, tracing
from rldoctor.plugin.readers import Given
from rldoctor.plugin.rules import Faults, Rule, Subject

from ..behaviours import BUILDS_DATACLASS

if TYPE_CHECKING:
    from rldoctor.plugin.tracing import Validation

_SECTIONS = ("actor_rollout_ref.actor", "actor_rollout_ref.rollout")


def own_validation(verl: Subject) -> Faults:
    """The config classes of the actor and the rollout, followed in verl's source, refuse nothing else."""
    settings = verl.settings
    targets = {section: known(settings.text(f"{section}._target_")) or "" for section in _SECTIONS}

    def start(trace: "Validation", given: Given) -> None:
        values = trace.overridden(settings.defaults, given)
        for section, target in targets.items():
            if target.startswith("verl.") and BUILDS_DATACLASS[section].find(verl.release):
                trace.dataclass(target.rpartition(".")[2], trace.section(section, values))

    if any(targets.values()):
        yield from tracing.Validator(("workers/config/*.py",), start).refusals(verl)


RULES = (Rule("config-key", "its own validation", own_validation, last_resort=True),)

"""What TRL itself demands of its settings."""

from . import rollouts, trainer

RULES = (*trainer.RULES, *rollouts.RULES)

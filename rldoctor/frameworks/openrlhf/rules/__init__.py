"""What OpenRLHF itself demands of its settings."""

from . import placement, validation

RULES = (*validation.RULES, *placement.RULES)

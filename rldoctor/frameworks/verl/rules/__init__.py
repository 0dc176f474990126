"""What verl itself demands of its settings."""

from . import batches, layout, placement, validation, values

RULES = (*values.RULES, *layout.RULES, *batches.RULES, *placement.RULES, *validation.RULES)

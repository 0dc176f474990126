"""What verl itself demands of its settings."""

from . import batches, layout, placement, values

RULES = (*values.RULES, *layout.RULES, *batches.RULES, *placement.RULES)

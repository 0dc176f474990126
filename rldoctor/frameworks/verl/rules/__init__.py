"""What verl itself demands of its settings."""

from . import batches, layout, placement

RULES = (*layout.RULES, *batches.RULES, *placement.RULES)

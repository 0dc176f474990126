"""What slime, and the Megatron and SGLang under it, demand of its settings."""

from . import batches, engines, flags, parallel, placement, shape

RULES = (*flags.RULES, *shape.RULES, *parallel.RULES, *batches.RULES, *engines.RULES, *placement.RULES)

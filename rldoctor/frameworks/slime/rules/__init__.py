"""What slime, and the Megatron and SGLang under it, demand of its settings."""

from . import batches, engines, flags, parallel, placement, shape, validation

RULES = tuple(
    rule for module in (flags, shape, parallel, batches, engines, placement, validation) for rule in module.RULES
)

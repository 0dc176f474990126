"""What ms-swift itself demands of its settings."""

from . import batches, choices, megatron, placement, rewards, validation

RULES = (*choices.RULES, *rewards.RULES, *batches.RULES, *megatron.RULES, *placement.RULES, *validation.RULES)

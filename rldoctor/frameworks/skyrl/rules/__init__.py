"""What SkyRL demands of its settings: `validate_cfg` in train/utils/utils.py, and what its trainer asserts later."""

from . import batches, generation, placement, validation, values

RULES = (*placement.RULES, *batches.RULES, *values.RULES, *generation.RULES, *validation.RULES)

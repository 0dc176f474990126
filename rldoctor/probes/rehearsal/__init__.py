"""What a framework's rehearsal may use in the job's Python. docs/plugins.md describes it."""

from .data import keep_rows, rows_of, sampled, spread
from .events import finding, finish, left_out, show, stage, stop
from .failures import excuse, excused, fail, standing_in
from .hooks import when_imported, wrap
from .plan import Plan
from .rewards import ground_truth, try_reward, try_reward_in_batches, warn_if_all_constant

__all__ = [
    "Plan",
    "excuse",
    "excused",
    "fail",
    "finding",
    "finish",
    "ground_truth",
    "keep_rows",
    "left_out",
    "rows_of",
    "sampled",
    "show",
    "spread",
    "stage",
    "standing_in",
    "stop",
    "try_reward",
    "try_reward_in_batches",
    "warn_if_all_constant",
    "when_imported",
    "wrap",
]

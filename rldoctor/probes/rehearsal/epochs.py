"""Show how many rows and steps an epoch has, for a trainer that samples a group of completions for each prompt."""

from __future__ import annotations

import math
from typing import Any

from . import events
from .data import sampled
from .plan import Plan


def show_rows(rows: int) -> None:
    events.show("rows kept", f"{rows:,}" + (" of the sample" if sampled() else ""))


def show_steps(args: Any, rows: int, group: int, plan: Plan) -> int | None:
    """Show the steps, where they can be told. If the job's rows fill no batch, give the prompts that one takes."""
    batch, ratio = getattr(args, "generation_batch_size", None), sampled()
    if not batch or plan.world_size is None or ratio == math.inf:
        return None
    prompts: int = batch // group
    batches = int(rows * (ratio or 1)) // prompts
    repeats = args.steps_per_generation * getattr(args, "num_iterations", 1)
    steps = math.ceil(batches * repeats / args.gradient_accumulation_steps)
    events.show("steps in an epoch", f"{'about ' if ratio else ''}{steps:,}, in batches of {prompts:,} x {group}")
    return None if batches or ratio else prompts

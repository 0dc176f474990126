"""The lab's own reading of verl's metrics, for faults that let the job end well. rldoctor has no part in it."""

import re

AGREEMENT = "training/rollout_actor_probs_pearson_corr"
GRADIENT = "actor/grad_norm"


def series(log: str, metric: str) -> list[float]:
    """The metric's value at each step."""
    return [float(value) for value in re.findall(rf" - {metric}:(?:np\.\w+\()?([^\s)]+)", log)]


def trained_in_vain(log: str) -> bool:
    """Whether some rollouts came from other weights than the trainer's, or no step had a gradient."""
    gradients = series(log, GRADIENT)
    return any(agreement < 0.99 for agreement in series(log, AGREEMENT)) or (bool(gradients) and not any(gradients))

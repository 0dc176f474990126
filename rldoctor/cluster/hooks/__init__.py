"""The text of each scheduler's hook.

Every hook stops the job only for exit status 1 that comes with a report. A check that ends in `error`, wrong usage,
and an rldoctor that is missing or crashes all let the job go on.
"""

from collections.abc import Callable

from . import kubernetes, ray, skypilot, slurm
from .common import Hook

__all__ = ["HOOKS", "Hook"]

# For each scheduler its parts; None is all of it.
HOOKS: dict[str, dict[str | None, Callable[[Hook], str]]] = {
    "slurm": {None: slurm.whole, "batch": slurm.batch, "prolog": slurm.prolog},
    "kubernetes": {None: kubernetes.whole, "manifest": kubernetes.manifest, "dockerfile": kubernetes.dockerfile},
    "ray": {None: ray.whole},
    "skypilot": {None: skypilot.whole},
}

"""The GPU memory that a process will find."""

from dataclasses import dataclass

from rldoctor.plugin import Context, Level, Process
from rldoctor.plugin.machine import Gpu, claims

NODE_GPUS = 8  # where neither the job nor the machine says


@dataclass(frozen=True)
class Cards:
    """The sizes are those of the one card that decides."""

    total: int
    used: int = 0
    name: str = "the GPU"
    count: int | None = None  # that the process sees on this node

    @property
    def free(self) -> int:
        return self.total - self.used


def cards_of(context: Context, process: Process) -> Cards | None:
    if context.options.gpu_memory:
        return Cards(context.options.gpu_memory)
    if not context.reaches(Level.QUICK) or process.remote:
        return None
    claim = next((claim for claim in claims(context.job, context.host.gpus()) if claim.process is process), None)
    if claim is None:
        return None
    seen = len(claim.visible.gpus)
    cards = [
        Cards(gpu.total, _used_by_others(context, gpu), f"GPU {gpu.label}", seen) for gpu in claim.gpus if gpu.total
    ]
    # Where we can't tell which card gets which work, only the roomiest one proves that it can't fit.
    mixed_roles = process.training and process.engine and not process.engine.colocated
    pick = max if claim.needed is None or mixed_roles else min
    return pick(cards, key=lambda card: card.free, default=None)


def _used_by_others(context: Context, gpu: Gpu) -> int:
    """The memory that other programs hold on a GPU. In the middle of a job, whatever is in use may be the job's own."""
    if not (gpu.occupied or gpu.shows_desktop) or context.options.mid_job:
        return 0
    from ..gpus.occupancy import _is_the_jobs_own

    return 0 if _is_the_jobs_own(context, gpu) else gpu.used or 0

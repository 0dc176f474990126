"""How much the job asks of a node, as far as its limits go."""

from collections.abc import Callable
from dataclasses import dataclass

from rldoctor.plugin import Context, Severity, known
from rldoctor.plugin.machine import awaits_allocation, place_of


@dataclass(frozen=True)
class Demand:
    stated: bool  # there is a recognised job, or flags that describe one
    ranks: int
    uses_ray: bool
    spans_nodes: bool
    has_gpus: Callable[[], bool]  # asking takes a moment
    elsewhere: bool = False  # it will be submitted to other machines, which have limits of their own

    @property
    def certain(self) -> Severity:
        """What a limit comes to that no job could live with."""
        return Severity.FAIL if self.stated and not self.elsewhere else Severity.WARN


def demand_of(context: Context) -> Demand:
    processes = context.job.local_processes
    return Demand(
        stated=context.job.recognised or any(process.gpus or process.model for process in processes),
        ranks=max(1, *(known(process.gpus) or 0 for process in processes)),
        uses_ray=context.options.cluster == "ray" or any(one.needs_ray for one in processes),
        spans_nodes=any(process.spans_nodes for process in processes)
        or (place_of(context.host.environ).count or 1) > 1,
        has_gpus=lambda: bool(context.gpus()),
        elsewhere=any(awaits_allocation(process.env, context.host.environ) for process in processes),
    )

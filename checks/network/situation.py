"""One process of the job, with all that the network rules need to know of it."""

import socket
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from rldoctor.plugin import Context, Environment, Evidence, Process, Role, Severity, Value, known, known_variables
from rldoctor.plugin.machine import (
    Address,
    Lookup,
    Pick,
    awaits_allocation,
    means_this_machine,
    nccl_settings,
    owner,
    picks_for,
    place_of,
    rank_env,
    source_address,
)


@dataclass(frozen=True)
class Situation:
    process: Process
    env: Environment  # of its ranks
    addresses: Sequence[Address]
    hostname: Lookup
    master_setting: Value[str] | None
    master: Lookup | None
    nccl: Mapping[str, str]
    picks: Sequence[Pick]
    nodes: int | None  # None: several may be meant
    # `--cluster` is about to call the peers, which settles what these rules could only suspect.
    traffic_follows: bool
    # What a fault that stops this process comes to. It may never run, or run on another machine's network.
    certain: Severity

    @property
    def spans_nodes(self) -> bool:
        return self.nodes != 1

    @property
    def needs_peers(self) -> bool:
        """Whether to judge by looks if other nodes can reach an address."""
        return self.spans_nodes and not self.traffic_follows

    @property
    def master_ips(self) -> list[str]:
        """The master's addresses, other than loopback."""
        return [ip for ip in self.master.ips if not means_this_machine(ip)] if self.master else []

    @property
    def best_address(self) -> Address | None:
        """The address to advise: that on the route to the master, else on the default route, else any outward."""
        routed = (source_address(*self.master_ips), source_address())
        candidates = [*(owner(ip, self.addresses) for ip in routed if ip), *self.addresses]
        return next((address for address in candidates if address and address.outward), None)

    def setting_evidence(self, variable: str) -> list[Evidence]:
        if variable in self.env:
            return [self.env[variable].evidence()]
        if variable in self.nccl:
            return [Evidence(f"{variable} is {self.nccl[variable]} in ~/.nccl.conf or /etc/nccl.conf")]
        return [Evidence(f"{variable} is not set")]


def situations(context: Context, addresses: Sequence[Address]) -> list[Situation]:
    """Describe each process that communicates, the trainer first."""
    processes = sorted(context.job.local_processes, key=lambda process: process.role is not Role.TRAINER)
    communicating = [process for process in processes if process.role is not Role.OTHER or process.nodes]
    return [_situation(context, process, addresses) for process in communicating or processes[:1]]


def _situation(context: Context, process: Process, addresses: Sequence[Address]) -> Situation:
    variables, look_up = rank_env(context.job, process), context.host.look_up
    env = known_variables(variables)
    setting = process.master_addr or process.env.get("MASTER_ADDR")
    name = known(setting)
    master = look_up(name) if name else None
    unstated = 1 if context.job.recognised else place_of(env).count or 1
    elsewhere = context.job.container or awaits_allocation(process.env, context.host.environ)
    return Situation(
        process,
        variables,
        addresses,
        look_up(socket.gethostname()),
        setting,
        master,
        nccl_settings(env),
        picks_for({name: known(value) for name, value in variables.items()}, addresses, look_up),
        known(process.nodes) if process.nodes else unstated,
        traffic_follows=bool(context.options.cluster),
        certain=Severity.WARN if process.conditional or elsewhere else Severity.FAIL,
    )

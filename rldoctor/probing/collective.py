"""Run a real process group in the job's Python, and tell which rank stopped it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass

from ..children.probe import Probe, ProbeResult
from ..core.deadline import Deadline
from ..host.gpus import Gpu
from ..host.interfaces import local_addresses
from ..host.nccl import COMM_ID, IFNAME, nccl_settings
from ..host.picks import nccl_pick
from ..judging.check import Context

STAGES = ("start", "import torch", "open the GPU", "rendezvous", "form the group", "all-reduce", "broadcast", "leave")
_FROM_A_PEER = r"closed by peer|reset by peer|Broken pipe|[Tt]imed out|timeout|remote process exited|Failed to recv"


@dataclass(frozen=True)
class Rank:
    backend: str
    rank: int
    world_size: int
    address: str = "127.0.0.1"  # rank 0's
    port: int = 0  # 0: rank 0 emits "listening" with a free one, which the others must be sent
    device: int = 0  # among the GPUs that the rank sees
    bytes: int = 1 << 20
    timeout_s: float = 60


@dataclass(frozen=True)
class GroupResult:
    ranks: Sequence[ProbeResult]

    @property
    def verified(self) -> bool:
        return all(rank.last("verified") for rank in self.ranks)

    @property
    def unavailable(self) -> str | None:
        return next((event["message"] for rank in self.ranks if (event := rank.last("unavailable"))), None)

    @property
    def seconds(self) -> float:
        return max(float((rank.last("verified") or {}).get("seconds", 0)) for rank in self.ranks)

    @property
    def transports(self) -> list[str]:
        """The links that NCCL says it set up, such as P2P or SHM."""
        return sorted({link for rank in self.ranks for link in re.findall(r" via (P2P|SHM|NET/\w+)", rank.output)})

    @property
    def culprit(self) -> int:
        """The rank with an error of its own, else the one that got least far."""

        def blame(number: int) -> tuple[bool, int, bool]:
            rank = self.ranks[number]
            own = rank.exit_status not in (0, None) and not re.search(_FROM_A_PEER, rank.problem or "")
            return (not own, STAGES.index(rank.stage), rank.exit_status is not None)

        return min(range(len(self.ranks)), key=blame)


def start_rank(context: Context, rank: Rank, env: Mapping[str, str]) -> Probe:
    """Start one rank of a test group. Raises OSError."""
    # With NCCL_COMM_ID our ranks would meet at the job's own address, so only its choice of interface is kept.
    if COMM_ID in env and (address := nccl_pick(nccl_settings(env), local_addresses(), context.host.look_up).address):
        env = {IFNAME: f"={address.interface}", **env}
    env = {name: text for name, text in env.items() if name not in (COMM_ID, "NCCL_DEBUG_FILE")}
    # INFO makes NCCL name its links and the reason for an error; a hang must leave no dump behind.
    logging = {"NCCL_DEBUG": "INFO", "TORCH_NCCL_DUMP_ON_TIMEOUT": "0", "CUDA_CACHE_DISABLE": "1"}
    return Probe(context.workspace, context.job.python, "collective", asdict(rank), {**env, **logging})


def run_local_group(context: Context, backend: str, gpus: Sequence[Gpu], deadline: Deadline) -> GroupResult:
    """Form a group on this machine, with one rank on each of these GPUs, or two ranks without."""
    size, env = len(gpus) or 2, context.probe_env(gpus)
    ranks = [Rank(backend, number, size, device=number, timeout_s=deadline.remaining + 5) for number in range(size)]
    probes = [start_rank(context, rank, env) for rank in ranks]
    running = list(probes)
    while running and not deadline.expired:
        for probe in list(running):
            while event := probe.next_event(deadline.within(0.02)):
                if event["event"] == "listening":
                    for peer in probes[1:]:
                        peer.send({"port": event["port"]})
            if probe.ended:
                running.remove(probe)
                if not any(event["event"] == "verified" for event in probe.events):
                    deadline = deadline.within(1)  # the others would only wait for it
    # All are read before any is stopped, or stopping one would show as an error of the next.
    results = [probe.result(deadline) for probe in probes]
    for probe in probes:
        probe.child.stop()
    return GroupResult(results)

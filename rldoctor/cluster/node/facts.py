"""What a node says of itself, to be laid beside what the others say."""

import ipaddress
import os
import socket
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from ...core.deadline import call_within
from ...core.frameworks import frameworks
from ...core.masking import mask_value
from ...core.options import Level
from ...host.disks import nearest_existing
from ...host.interfaces import Address, local_addresses
from ...host.nccl import nccl_settings
from ...host.picks import INTERFACE_VARIABLES, Pick, picks_for
from ...host.proxies import is_proxy_variable
from ...host.rdma import rdma_ports
from ...job.model import Job, Process, Role
from ...job.values import known, known_variables
from ...judging.check import Context

_PACKAGES = (
    *(framework.distribution for framework in frameworks().values()),
    *("torch", "transformers", "accelerate", "deepspeed"),
    *("triton", "flash-attn", "flashinfer-python", "megatron-core", "tensordict", "peft", "tokenizers", "numpy"),
    *("nvidia-nccl-cu11", "nvidia-nccl-cu12", "nvidia-nccl-cu13"),
)
# Variables that do their work inside the ranks, so each node needs them.
_WORKER_PREFIXES = ("NCCL_", "GLOO_", "VLLM_", "SGLANG_", "TORCH_", "PYTORCH_", "HF_", "WANDB_", "UCX_", "FI_")
_WORKER_VARIABLES = ("CUDA_DEVICE_MAX_CONNECTIONS", "CUDA_LAUNCH_BLOCKING", "TOKENIZERS_PARALLELISM")
WHOLE = "all of it"


@dataclass(frozen=True)
class Facts:
    hostname: str
    packages: Mapping[str, str]  # empty where the job's Python could not be asked
    # The rest is not read at `static`.
    variables: Mapping[str, str] = field(default_factory=dict)  # with secrets masked
    paths: Mapping[str, str] = field(default_factory=dict)  # for each of the job's: WHOLE, or its nearest parent
    driver: str | None = None
    gpus: Sequence[str] | None = None  # their models; None if NVML did not say
    has_usable_gpu: bool = False
    rdma_ports: int = 0  # active ones
    addresses: Sequence[Address] = ()
    picks: Sequence[Pick] = ()

    def __post_init__(self) -> None:
        """Refuse picks and addresses that are not valid, since they may be a stranger's."""
        picked = [pick.address for pick in self.picks if pick.address]
        if len(self.picks) > len(INTERFACE_VARIABLES) or any(
            pick.library not in INTERFACE_VARIABLES for pick in self.picks
        ):
            raise ValueError("no such library")
        for address in (*self.addresses, *picked):
            ipaddress.ip_address(address.ip)


def main_process(job: Job) -> Process:
    """The one whose traffic crosses nodes."""
    return min(job.processes, key=lambda process: (not process.spans_nodes, process.role is not Role.TRAINER))


def worker_variables(env: Mapping[str, str]) -> dict[str, str]:
    return {
        name: mask_value(name, value)
        for name, value in sorted(env.items())
        if name.startswith(_WORKER_PREFIXES) or name in _WORKER_VARIABLES or is_proxy_variable(name)
    }


def read_facts(context: Context) -> Facts:
    python = context.python
    packages = {name: package.version_text for name in _PACKAGES if (package := python.package(name))}
    if python.python_version:
        packages["Python"] = ".".join(map(str, python.python_version[:2]))
    if not context.reaches(Level.QUICK):
        return Facts(socket.gethostname(), packages)
    env = main_process(context.job).env
    inventory, addresses = context.host.gpus(), local_addresses()
    return Facts(
        socket.gethostname(),
        packages,
        worker_variables({**known_variables(env), **nccl_settings(known_variables(env))}),
        _paths(context),
        inventory.driver,
        None if inventory.may_hide_gpus else [gpu.name for gpu in inventory.gpus],
        any(gpu.usable for gpu in context.gpus()),
        sum(port.active for port in rdma_ports()),
        addresses,
        picks_for({name: known(value) for name, value in env.items()}, addresses, context.host.look_up),
    )


def _paths(context: Context) -> dict[str, str]:
    found = {}
    for process in context.job.local_processes:
        for entry in process.paths:
            path = known(entry.path)
            if path and "://" not in path and (process.cwd or os.path.isabs(path)):
                absolute = os.path.join(process.cwd or "", os.path.expanduser(path))
                try:
                    there = call_within(context.deadline.within(3, share=0.2), partial(nearest_existing, absolute))
                except OSError:
                    there = ""
                found[path] = WHOLE if there == os.path.abspath(absolute) else there
    return found

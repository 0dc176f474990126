"""The GPUs that a broadcast may use, and how its processes are shown them."""

from collections.abc import Sequence

from rldoctor.core.text import listing
from rldoctor.host.gpus import Gpu
from rldoctor.host.visibility import VARIABLE
from rldoctor.job.model import Process
from rldoctor.plugin import Context


def usable_gpus(context: Context) -> list[Gpu]:
    """NCCL does not run across MIG instances, so of those only one is of use."""
    gpus = [gpu for gpu in context.gpus() if gpu.usable]
    return gpus[:1] if any(gpu.is_instance for gpu in gpus) else gpus


def why_no_gpu(context: Context) -> str:
    if busy := [gpu.label for gpu in context.gpus() if not gpu.usable]:
        return f"GPU {listing(busy)} {'is' if len(busy) == 1 else 'are'} occupied or faulty"
    return "no GPU"


def env_on(context: Context, gpus: Sequence[Gpu], process: Process | None = None) -> dict[str, str]:
    """vLLM before 0.24 crashes on a UUID, so the GPUs are numbered wherever CUDA is sure to count as NVML does."""
    env, inventory = context.probe_env(gpus, process), context.host.gpus()
    in_step = not inventory.problem and all(
        card.index == place and card.instances is None and not card.unreadable
        for place, card in enumerate(inventory.gpus)
    )
    if not (gpus and in_step):
        return env
    return {**env, VARIABLE: ",".join(gpu.label for gpu in gpus), "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}

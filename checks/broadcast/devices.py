"""How a throwaway process is shown its GPUs."""

from collections.abc import Sequence

from rldoctor.plugin import Context, Process
from rldoctor.plugin.machine import VISIBLE_DEVICES, Gpu, visible_gpus


def env_on(context: Context, gpus: Sequence[Gpu], process: Process | None = None) -> dict[str, str]:
    """Give a probe's environment with these GPUs, by number where that is certain: older engines take no UUID."""
    env, numbers = context.probe_env(gpus, process), numbers_of(context, gpus)
    return {**env, VISIBLE_DEVICES: numbers, "CUDA_DEVICE_ORDER": "PCI_BUS_ID"} if numbers else env


def numbers_of(context: Context, gpus: Sequence[Gpu]) -> str | None:
    """Write these GPUs as a list of numbers, or None where CUDA and NVML might not take it for the same ones."""
    inventory, numbers = context.host.gpus(), ",".join(str(gpu.index) for gpu in gpus)
    if inventory.problem or any(card.unreadable for card in inventory.gpus):
        return None
    # A hidden card shifts CUDA's numbers, and a card in MIG mode stands for its first instance.
    return numbers if visible_gpus(inventory.gpus, numbers).gpus == tuple(gpus) else None

"""Lets verl 0.9.1 train on a CPU. verl loads this module where VERL_USE_EXTERNAL_MODULES names it.

Only the device is swapped, through verl's own platform registry. Ray still schedules GPUs, which don't exist, and the
FSDP engine, the vLLM server and the weight sync are the real ones.
"""

import contextlib
import sys
from types import SimpleNamespace
from typing import Any

import psutil
import torch
from torch.distributed.fsdp import _init_utils
from verl.plugin.platform.platform_cuda import PlatformCUDA
from verl.plugin.platform.platform_manager import PlatformRegistry

_MEMORY_COUNTERS = ("memory_allocated", "memory_reserved", "max_memory_allocated", "max_memory_reserved")


def _ignore(*_arguments: object, **_keywords: object) -> None:
    pass


def _torch_cpu_with_memory_calls() -> SimpleNamespace:
    calls = {name: getattr(torch.cpu, name) for name in torch.cpu.__all__}
    calls |= {name: lambda *_: 0 for name in _MEMORY_COUNTERS}
    return SimpleNamespace(
        **calls,
        empty_cache=_ignore,
        get_device_name=lambda: "CPU",
        mem_get_info=lambda: (psutil.virtual_memory().available, psutil.virtual_memory().total),
    )


class _OnlyDevice(str):
    """Reads "cpu" for `Tensor.to`, to which 0 means a GPU, and "0" in verl's f"{device_name}:{device_id}"."""

    def __format__(self, _spec: str) -> str:
        return "0"


class Cpu(PlatformCUDA):  # type: ignore[misc]
    device_name = "cpu"
    device_module = _torch_cpu_with_memory_calls()
    set_device = synchronize = empty_cache = set_allocator_settings = _ignore
    manual_seed = manual_seed_all = staticmethod(torch.manual_seed)
    nvtx_range = staticmethod(contextlib.nullcontext)

    def is_available(self) -> bool:
        return True

    def is_platform_available(self, use_smi_check: bool = False) -> bool:
        return True

    def device_count(self) -> int:
        return 1

    def current_device(self) -> str:
        return _OnlyDevice("cpu")

    def communication_backend_name(self) -> str:
        return "gloo"

    def is_ipc_supported(self) -> bool:
        """Without it verl hands the weights to vLLM in shared memory."""
        return False


def _let_torch_shard_on_a_cpu() -> None:
    join = torch.distributed.init_process_group

    def join_over_gloo(backend: str | None = None, *arguments: Any, **keywords: Any) -> None:
        # verl names a backend for the CPU and one for its device, and torch refuses the same device twice.
        join("gloo", *arguments, **keywords)

    torch.distributed.init_process_group = join_over_gloo
    # FSDP would broadcast rank 0's weights only from a GPU, and pins what it offloads, which takes a driver.
    _init_utils._check_module_states_for_sync_module_states = _ignore
    torch.Tensor.pin_memory = lambda tensor, *_: tensor


def _keep_weights_loadable() -> None:
    """oneDNN packs a linear layer once and empties its parameter, which a later update would load into."""
    from vllm import _custom_ops

    _custom_ops._supports_onednn = False


PlatformRegistry.register(platform="cpu")(Cpu)
_let_torch_shard_on_a_cpu()
if "vllm" in sys.modules:  # so it is in vLLM's workers; the other processes are spared the import
    _keep_weights_loadable()

"""Make vLLM's NCCL communicator move its data over gloo, so that a weight sync needs no second GPU, or none at all.

Only the transport is swapped. Routes, validation, rendezvous, packing and the loading of weights stay vLLM's own.
"""

from __future__ import annotations

import contextlib
import os
from datetime import timedelta
from typing import Any

from .hooks import silence, when_imported

_TIMEOUT = timedelta(seconds=300)


class Communicator:
    """Follows PyNcclCommunicator: an id from rank 0, and then one all-reduce."""

    def __init__(self, group: Any, device: Any, library_path: str | None = None) -> None:
        import torch

        # Set first so that it is dropped first: if it kept the store beyond the group's socket, torch would abort.
        self._gloo: Any = None
        self.group, self.rank, self.world_size = group, group.rank, group.world_size
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self.disabled = self.world_size == 1 or os.environ.get("VLLM_DISABLE_PYNCCL", "").lower() in ("1", "true")
        self.available = not self.disabled
        if self.available:
            store = torch.distributed.PrefixStore(group.broadcast_obj(os.urandom(8).hex(), src=0), group.store)
            self._gloo = torch.distributed.ProcessGroupGloo(store, self.rank, self.world_size, _TIMEOUT)
            self._gloo.allreduce([torch.zeros(1)]).wait()

    def broadcast(self, tensor: Any, src: int, stream: Any = None) -> None:
        if not self.disabled:
            self._gloo.broadcast(tensor.detach(), src).wait()

    def destroy(self) -> None:
        self._gloo, self.disabled, self.available = None, True, False


class _NoStream:
    def __init__(self, *arguments: object, **options: object) -> None:
        pass

    def synchronize(self) -> None:
        pass


def install(on_gpu: bool) -> None:
    """For a trainer and its server alike."""
    when_imported("vllm.distributed.device_communicators.pynccl", _swap_communicator)
    if on_gpu:
        return
    # oneDNN packs linear weights, and empties the parameters that an update loads into.
    when_imported("vllm._custom_ops", lambda module: setattr(module, "_supports_onednn", False))
    # It looks at a model's class in a child, to keep CUDA out of this process, at the price of a second import.
    when_imported(
        "vllm.model_executor.models.registry", lambda module: setattr(module, "_run_in_subprocess", lambda look: look())
    )
    when_imported("vllm.distributed.weight_transfer.base", _do_without_streams)
    when_imported(
        "vllm.distributed.weight_transfer.packed_tensor",
        lambda module: setattr(module, "_get_streams", lambda device, count: [_NoStream()] * count),
    )


def _swap_communicator(module: Any) -> None:
    """In the class itself, which other modules may have imported by now."""
    module.PyNcclCommunicator.__new__ = lambda cls, *arguments, **options: Communicator(*arguments, **options)


def _do_without_streams(module: Any) -> None:
    import torch

    torch.cuda.Stream = torch.cuda.current_stream = _NoStream
    torch.cuda.stream = contextlib.nullcontext
    silence(torch.cuda, "current_device", "synchronize", result=0)
    silence(torch.accelerator, "current_device_index", "synchronize", result=0)

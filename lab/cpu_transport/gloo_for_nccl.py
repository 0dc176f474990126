"""The patches that sitecustomize.py applies. Each takes the module that was just imported."""

import contextlib
import os
import time
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
import torch.distributed as dist

TIMEOUT = timedelta(seconds=float(os.environ.get("CPU_TRANSPORT_TIMEOUT", "300")))


def hold_if_asked() -> None:
    """Lets a fault strike in mid-broadcast: while the file CPU_TRANSPORT_HOLD exists, we wait and leave our pid."""
    hold = os.environ.get("CPU_TRANSPORT_HOLD")
    if hold and os.path.exists(hold):
        Path(f"{hold}.{os.getpid()}").touch()
        while os.path.exists(hold):
            time.sleep(0.05)


class GlooCommunicator:
    """Follows PyNcclCommunicator: disabled on the same conditions, an id from rank 0, then one all-reduce."""

    def __init__(self, group: Any, device: Any, library_path: str | None = None) -> None:
        # Set first so that it is dropped first: if it kept the store beyond the group's socket, torch would abort.
        self._gloo: Any = None
        self.group, self.rank, self.world_size = group, group.rank, group.world_size
        self.device = torch.device("cpu")
        self.disabled = self.world_size == 1 or os.environ.get("VLLM_DISABLE_PYNCCL", "").lower() in ("1", "true")
        self.available = not self.disabled
        if self.available:
            prefix = group.broadcast_obj(os.urandom(8).hex(), src=0)
            self._gloo = dist.ProcessGroupGloo(
                dist.PrefixStore(prefix, group.store), self.rank, self.world_size, TIMEOUT
            )
            self.all_reduce(torch.zeros(1))

    def all_reduce(self, in_tensor: Any, out_tensor: Any = None, op: Any = None, stream: Any = None) -> Any:
        if self.disabled:
            return None
        total = in_tensor.clone()
        self._gloo.allreduce([total]).wait()
        return total

    def broadcast(self, tensor: Any, src: int, stream: Any = None) -> None:
        if not self.disabled:
            hold_if_asked()
            self._gloo.broadcast(tensor.detach(), src).wait()

    def destroy(self) -> None:
        self._gloo, self.disabled, self.available = None, True, False


class NoStream:
    def __init__(self, *arguments: object, **options: object) -> None:
        pass

    def synchronize(self) -> None:
        pass


def swap_communicator(module: Any) -> None:
    module.PyNcclCommunicator = GlooCommunicator


def do_without_streams(module: Any) -> None:
    torch.cuda.Stream = torch.cuda.current_stream = NoStream
    torch.cuda.stream = contextlib.nullcontext
    torch.cuda.current_device = torch.accelerator.current_device_index = lambda: 0
    torch.cuda.synchronize = torch.accelerator.synchronize = lambda *device: None


def pack_on_cpu(module: Any) -> None:
    module._get_streams = lambda device, count: [NoStream()] * count


def accept_cpu_trainer(module: Any) -> None:
    """TRL's client insists on a CUDA device, and before 1.11 sends that device's UUID."""
    torch.cuda.current_device = lambda: 0
    connect = module.VLLMClient.init_communicator

    def init_communicator(self: Any, device: Any = 0) -> None:
        real = torch.cuda.get_device_properties
        torch.cuda.get_device_properties = lambda device: SimpleNamespace(uuid="cpu")
        try:
            connect(self, "cuda")
        finally:
            torch.cuda.get_device_properties = real

    module.VLLMClient.init_communicator = init_communicator


def count_one_device(module: Any) -> None:
    """ms-swift's rollout server refuses to start with none."""
    module.get_device_count = lambda: 1

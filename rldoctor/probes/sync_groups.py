"""One member of a weight-sync group, for each way in which the frameworks build one."""

from __future__ import annotations

import dataclasses
import inspect
import io
import os
import pickle
import socket
from collections.abc import Collection
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

# The doctor's deadlines come first; this only bounds a member that it has lost.
TIMEOUT = timedelta(seconds=300)
_NCCL_ID = {
    "vllm.distributed.device_communicators.pynccl_wrapper.ncclUniqueId",
    "_ctypes._unpickle",
}


def own_device() -> Any:
    """Select the one GPU that the doctor shows this member, or the CPU where it shows none."""
    if not torch.cuda.is_available():
        return torch.device("cpu")
    torch.cuda.set_device(0)
    return torch.device("cuda", 0)


def unpickle(data: bytes, allowed: Collection[str]) -> Any:
    """Unpickle a peer's data, refusing every class and function but those that are allowed."""

    class Restricted(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            if f"{module}.{name}" not in allowed:
                raise pickle.UnpicklingError(f"the peer sent a pickle of {module}.{name}, which was not loaded")
            return super().find_class(module, name)

    return Restricted(io.BytesIO(data)).load()


def open_store(host: str, port: int, size: int, listener: socket.socket | None) -> Any:
    """Join the group's store. With a listener, host it on that address alone and wait for every member."""
    hosting = {"is_master": True, "master_listen_fd": listener.detach()} if listener else {}
    return dist.TCPStore(host, port, size, timeout=TIMEOUT, use_libuv=False, **hosting)


class Member:
    """A bare gloo group, which leaves the default process group of a server's worker alone."""

    transport = "gloo"

    def __init__(self, device: Any) -> None:
        self.device = device
        self._group: Any = None

    def obstacle(self) -> str | None:
        """Why joining would be in vain: `disabled` or `no GPU`. To be asked before any server is."""
        return None

    def join(self, store: Any, rank: int, size: int, name: str = "") -> None:
        self._group = dist.ProcessGroupGloo(store, rank, size, TIMEOUT)

    def broadcast(self, tensor: Any, source: int) -> None:
        # vLLM gives each thread a stream of its own, which need not wait for the one that filled the tensor.
        if tensor.is_cuda:
            torch.cuda.synchronize()
        self._broadcast(tensor, source)
        if tensor.is_cuda:
            torch.cuda.synchronize()

    def receive(self, dtype: str, shape: list[int]) -> Any:
        """One tensor from rank 0."""
        tensor = torch.empty(shape, dtype=getattr(torch, dtype), device=self.device)
        self.broadcast(tensor, 0)
        return tensor

    def _broadcast(self, tensor: Any, source: int) -> None:
        self._group.broadcast(tensor, source).wait()

    def leave(self) -> None:
        self._group = None


class TorchMember(Member):
    """A second, named process group of torch's, as SGLang and older OpenRLHF make it."""

    def __init__(self, device: Any, backend: str) -> None:
        super().__init__(device)
        self._backend = backend
        self.transport = "NCCL" if backend == "nccl" else backend

    def obstacle(self) -> str | None:
        return "no GPU" if self._backend == "nccl" and self.device.type != "cuda" else None

    def join(self, store: Any, rank: int, size: int, name: str = "") -> None:
        # No public function makes a group with strangers under a chosen name, so the frameworks call this one too.
        create = dist.distributed_c10d._new_process_group_helper
        backend, store = dist.Backend(self._backend), dist.PrefixStore(name, store)
        self._group, _ = create(size, rank, [], backend, store, group_name=name, timeout=TIMEOUT)

    def leave(self) -> None:
        """Shut the group down: torch would keep it alive, and a peer that destroys its own may wait for ours."""
        if self._backend == "nccl" and hasattr(self._group, "shutdown"):
            self._group.shutdown()
        self._group = None


class _RehearsalOver(Exception):
    pass


class VllmMember(Member):
    """The installed vLLM's own communicator, over its own kind of group."""

    def __init__(self, device: Any) -> None:
        from vllm.distributed.device_communicators.pynccl import PyNcclCommunicator

        super().__init__(device)
        self._communicator = PyNcclCommunicator
        self._peers: Any = None

    def obstacle(self) -> str | None:
        """Lets the communicator start, up to its first word to a peer. A disabled one returns without any."""

        def stop(obj: Any, src: int) -> None:
            raise _RehearsalOver

        peers = _stateless_group(None, rank=1, size=2)
        peers.broadcast_obj = stop
        rehearsal = object.__new__(self._communicator)
        try:
            rehearsal.__init__(peers, device=self.device)
        except _RehearsalOver:
            self.transport = "NCCL" if hasattr(rehearsal, "nccl") else type(rehearsal).__name__
            return "no GPU" if self.transport == "NCCL" and self.device.type != "cuda" else None
        return "disabled"

    def join(self, store: Any, rank: int, size: int, name: str = "") -> None:
        self._peers = _stateless_group(store, rank, size)
        self._group = self._communicator(self._peers, device=self.device)
        if self._group.disabled:
            raise RuntimeError("vLLM disabled the communicator")

    def _broadcast(self, tensor: Any, source: int) -> None:
        self._group.broadcast(tensor, src=source)

    def barrier(self) -> bool:
        """Passes rank 0's barrier, of either kind, so that no worker is left waiting. False if ours is the other kind.

        vLLM changed it in 0.9.0, and a trainer hangs on the kind that its own vLLM doesn't know.
        """
        peers = self._peers
        name = peers.broadcast_obj(None, src=0)
        if name is None:
            for rank in range(1, peers.world_size):
                peers.broadcast_obj(None, src=rank)
        else:
            peers.store.wait([f"arrival_{name}_{rank}" for rank in range(peers.world_size) if rank != peers.rank])
            for moment in ("arrival", "departure"):
                peers.store.set(f"{moment}_{name}_{peers.rank}", b"1")
        return (name is not None) == ("timeout" in inspect.signature(peers.barrier).parameters)

    def leave(self) -> None:
        if hasattr(self._group, "destroy"):
            self._group.destroy()
        self._group = self._peers = None


def _stateless_group(store: Any, rank: int, size: int) -> Any:
    """vLLM's group, except that it does not unpickle freely."""
    from vllm.distributed.utils import StatelessProcessGroup

    has_socket = any(field.name == "socket" for field in dataclasses.fields(StatelessProcessGroup))
    group = StatelessProcessGroup(rank=rank, world_size=size, store=store, **({"socket": None} if has_socket else {}))
    publish = group.broadcast_obj

    def broadcast_obj(obj: Any, src: int) -> Any:
        if src == rank:
            return publish(obj, src)
        data = store.get(f"broadcast_from/{src}/{group.broadcast_recv_src_counter[src]}")
        group.broadcast_recv_src_counter[src] += 1
        return unpickle(data, _NCCL_ID)

    group.broadcast_obj = broadcast_obj
    return group


def member_for(transport: str) -> Member:
    """Make the member for a value of rldoctor.sync.protocol.Transport."""
    if transport == "vllm":
        return VllmMember(own_device())
    if transport == "torch-nccl":
        # As SGLang's workers have them. Two ends that differ in these fail or hang as they connect.
        for name in ("NCCL_CUMEM_ENABLE", "NCCL_NVLS_ENABLE"):
            os.environ.setdefault(name, "0")
        return TorchMember(own_device(), "nccl")
    cpu = torch.device("cpu")
    return TorchMember(cpu, "gloo") if transport == "torch-gloo" else Member(cpu)

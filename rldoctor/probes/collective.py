"""One rank of a group: all-reduce and broadcast, with the values verified."""

from __future__ import annotations

import socket
import time
from datetime import timedelta
from typing import Any

from . import channel


def main(arguments: dict[str, Any]) -> None:
    channel.stage("import torch")
    import torch
    import torch.distributed as dist

    backend, rank, size = arguments["backend"], arguments["rank"], arguments["world_size"]
    on_gpu = backend == "nccl"
    if not dist.is_available() or (on_gpu and not (dist.is_nccl_available() and torch.cuda.is_available())):
        channel.emit("unavailable", message=f"torch {torch.__version__} cannot use {backend} here")
        return
    device = torch.device("cuda", arguments["device"]) if on_gpu else torch.device("cpu")
    if on_gpu:
        channel.stage("open the GPU")
        torch.cuda.set_device(device)
    torch.set_num_threads(1)
    timeout = timedelta(seconds=arguments["timeout_s"])
    channel.stage("rendezvous")
    store = open_store(dist, arguments, timeout)
    channel.stage("form the group")
    started = time.perf_counter()
    dist.init_process_group(backend, store=store, rank=rank, world_size=size, timeout=timeout)

    channel.stage("all-reduce")
    total = torch.full((1024,), rank + 1.0, device=device)
    dist.all_reduce(total)
    require(bool((total == size * (size + 1) / 2).all()), "all-reduce")

    channel.stage("broadcast")
    pattern = torch.arange(arguments["bytes"] // 4, dtype=torch.int32, device=device)
    seconds = []
    for source in (0, size - 1, 0):
        data = pattern + source if rank == source else torch.full_like(pattern, -1)
        dist.all_reduce(total.zero_())  # so that no rank times its wait for the others
        total[0].item()
        sent = time.perf_counter()
        dist.broadcast(data, source)
        data[-1].item()  # waits for the GPU
        seconds.append(time.perf_counter() - sent)
        require(bool(torch.equal(data, pattern + source)), "broadcast")
    dist.all_reduce(total.zero_())
    total[0].item()
    channel.emit("verified", seconds=time.perf_counter() - started, broadcast_s=min(seconds[0], seconds[-1]))
    leave_together(store, rank, size)


def open_store(dist: Any, arguments: dict[str, Any], timeout: timedelta) -> Any:
    """Host or join the group's store. With port 0, rank 0 takes a free one and the doctor tells the others."""
    address, port, size = arguments["address"], arguments["port"], arguments["world_size"]
    if arguments["rank"]:
        return dist.TCPStore(address, port or (channel.receive() or {})["port"], size, False, timeout)
    listener = socket.create_server((address, port), family=socket.AF_INET6 if ":" in address else socket.AF_INET)
    port = listener.getsockname()[1]
    channel.emit("listening", port=port)
    # Left to itself, the store would listen on every interface.
    descriptor = listener.detach()
    try:
        return dist.TCPStore(address, port, size, True, timeout, master_listen_fd=descriptor, use_libuv=False)
    except TypeError:  # torch before 2.2
        socket.close(descriptor)
        return dist.TCPStore(address, port, size, True, timeout)


def require(right: bool, operation: str) -> None:
    if not right:
        channel.emit("corrupted")
        raise RuntimeError(f"{operation} delivered wrong values")


def leave_together(store: Any, rank: int, size: int) -> None:
    """Wait for all ranks to finish, since one that exits while another still reads would look like a fault."""
    channel.stage("leave")
    store.set(f"finished/{rank}", "1")
    if rank == 0:
        store.wait([f"finished/{other}" for other in range(size)])
        return
    try:
        store.wait(["never"])
    except RuntimeError:
        return  # rank 0 has left

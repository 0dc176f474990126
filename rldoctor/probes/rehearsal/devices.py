"""Let a program that was written for several ranks on GPUs run as one rank on the CPU."""

from __future__ import annotations

import contextlib
import functools
import inspect
import linecache
import os
import re
import socket
import threading
import traceback
from types import SimpleNamespace
from typing import Any

from . import events
from .failures import excusers, may_come_of_counts
from .frames import caller, is_users, users_calling_line, users_last_frames
from .hooks import silence, when_imported, wrap
from .plan import Plan

LOOPBACK = "127.0.0.1"
_SET_RANKS = {"torchrun", "accelerate", "deepspeed"}
_DO_NOTHING = ("set_device", "synchronize", "empty_cache", "ipc_collect", "reset_peak_memory_stats")
_COUNT_NOTHING = (
    "current_device",
    "memory_allocated",
    "max_memory_allocated",
    "memory_reserved",
    "max_memory_reserved",
)
_COLLECTIVES = r"all_gather|gather_object|all_reduce|broadcast_object|accelerator\.gather"
_COUNTS_RANKS = r"""^[^#]*=[^#]*(\.num_processes\b|get_world_size\(|["']WORLD_SIZE["'])"""
_MEMORY = 80 << 30
# What the user's own code is told of its GPU.
_CARD = {
    "get_device_name": "a stand-in",
    "get_device_capability": (8, 0),
    "is_bf16_supported": True,
    "mem_get_info": (_MEMORY, _MEMORY),
    "memory_summary": "",
    "get_device_properties": SimpleNamespace(name="a stand-in", total_memory=_MEMORY, major=8, minor=0),
}


def free_port() -> int:
    with socket.socket() as holder:
        holder.bind((LOOPBACK, 0))
        return int(holder.getsockname()[1])


def pretend(plan: Plan) -> None:
    if _SET_RANKS & set(plan.launchers) or "RANK" in os.environ:
        os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1", LOCAL_WORLD_SIZE="1")
    os.environ.update(MASTER_ADDR=LOOPBACK, MASTER_PORT=str(free_port()), TORCHDYNAMO_DISABLE="1")
    when_imported("torch", lambda torch: _one_rank(torch, has_group=plan.world_size != 1))
    if plan.world_size != 1:
        excusers.append(_lacks_ranks)
    if not plan.gpus:
        when_imported("torch", lambda torch: _stay_on_cpu(torch, plan.world_size or 1))


def _lacks_ranks(error: BaseException) -> str | None:
    """Excuse code of the job's that gathers from its ranks or counts them, and has found only one."""
    for frame, _ in users_last_frames(error) if may_come_of_counts(error) else ():
        with contextlib.suppress(OSError):
            if frame.f_code.co_name != "<module>" and re.search(_COLLECTIVES, inspect.getsource(frame.f_code)):
                return "it needs its ranks"
    # The framework holds the batch against all ranks, and the job may have worked it out from the one that it found.
    frames = traceback.walk_tb(error.__traceback__) if "divisible" in str(error) else ()
    files = filter(is_users, {frame.f_code.co_filename for frame, _ in frames})
    lines = (line for file in files for line in linecache.getlines(file))
    return "it needs its ranks" if any(re.search(_COUNTS_RANKS, line) for line in lines) else None


def _one_rank(torch: Any, has_group: bool) -> None:
    distributed, start = torch.distributed, torch.distributed.init_process_group

    def start_alone() -> None:
        if not distributed.is_initialized():
            start("gloo", store=distributed.HashStore(), rank=0, world_size=1)

    @wrap(distributed, "init_process_group")
    def _(original: Any, *args: Any, **kwargs: Any) -> None:
        if is_users(caller()):
            start_alone()
        else:
            original(*args, **kwargs)

    @wrap(distributed.distributed_c10d, "_get_default_group")
    def default_group(original: Any) -> Any:
        """With several ranks the framework would have started one, and the user's code may count on it."""
        if has_group:
            start_alone()
        return original()

    for name in ("spawn", "start_processes"):
        wrap(torch.multiprocessing, name)(lambda *args, **kwargs: events.stop("the program starts its own ranks"))


def _tell_user(answer: Any, original: Any, *args: Any, **kwargs: Any) -> Any:
    """Libraries get the truth, or they would go on to use the card."""
    if is_users(caller()):
        return answer
    return original(*args, **kwargs)


def _stay_on_cpu(torch: Any, count: int) -> None:
    """The program may set CUDA_VISIBLE_DEVICES anew, and must still find no GPU."""
    # A program that can do without a GPU is told that there is none, and one that insists is humoured.
    wrap(torch.cuda, "is_available")(lambda original: users_calling_line().startswith(("assert", "if not")))
    silence(torch.cuda, *_DO_NOTHING)
    silence(torch.cuda, *_COUNT_NOTHING, result=0)
    wrap(torch.cuda, "device_count")(lambda original: count if is_users(caller()) else 0)
    for name, answer in _CARD.items():
        wrap(torch.cuda, name)(functools.partial(_tell_user, answer))

    @wrap(torch.cuda, "_lazy_init")
    def _(original: Any) -> None:
        __tracebackhide__ = True
        raise RuntimeError("No CUDA GPUs are available in a rehearsal")

    def on_cpu(device: Any) -> Any:
        is_gpu = type(device) is int or (isinstance(device, (str, torch.device)) and str(device).startswith("cuda"))
        return "cpu" if is_gpu else device

    class OnCpu(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
        def __torch_function__(self, original: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            if original is torch.Tensor.cuda or original is torch.Tensor.pin_memory:
                return args[0]
            if original is torch.Tensor.to and len(args) > 1:
                args = (args[0], on_cpu(args[1]), *args[2:])
            if kwargs and "device" in kwargs:
                kwargs = {**kwargs, "device": on_cpu(kwargs["device"])}
            return original(*args, **kwargs or {})

    OnCpu().__enter__()

    @wrap(threading.Thread, "_bootstrap_inner")
    def in_thread(original: Any, thread: Any) -> None:
        with OnCpu():
            original(thread)

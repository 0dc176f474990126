"""Load the libraries through which NCCL reaches RDMA ports, as it does (src/misc/ibvsymbols.cc, 2.30)."""

from __future__ import annotations

import ctypes
import os
from typing import Any

from . import channel


def main(arguments: dict[str, Any]) -> None:
    channel.emit("libraries", devices=count_devices(), plugin=has_plugin())


def count_devices() -> int | None:
    """Count the devices that libibverbs has a driver for. None: the library itself does not load."""
    for name in filter(None, (os.environ.get("NCCL_IBVERBS_LIB"), "libibverbs.so", "libibverbs.so.1")):
        try:
            library = ctypes.CDLL(name)
        except OSError:
            continue
        devices = ctypes.c_int()
        library.ibv_get_device_list(ctypes.byref(devices))
        return devices.value
    return None


def has_plugin() -> bool:
    """Whether NCCL's default network plug-in is there. Without torch, the libraries that it needs may not be."""
    name = "libnccl-net.so"
    try:
        ctypes.CDLL(name)
    except OSError as error:
        return not str(error).startswith(f"{name}: cannot open")
    return True

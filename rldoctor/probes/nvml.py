"""Read the GPUs through NVML, which opens no CUDA context. It runs in rldoctor's own Python, which has pynvml."""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Callable
from typing import Any

from . import channel

LOST = 15  # NVML_ERROR_GPU_IS_LOST


def main(arguments: dict[str, Any]) -> None:
    spec = importlib.util.spec_from_file_location("pynvml", arguments["pynvml"])
    assert spec and spec.loader
    nvml = sys.modules["pynvml"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(nvml)
    channel.stage("nvmlInit")
    try:
        nvml.nvmlInit()
    except nvml.NVMLError as error:
        channel.emit("unavailable", code=error.value, message=str(error))
        return
    Reader(nvml).read_all()


class Reader:
    def __init__(self, nvml: Any) -> None:
        self.nvml = nvml

    def optional(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call it, and give None where the card does not support it. Only a lost card is an error."""
        try:
            result = function(*arguments)
        except self.nvml.NVMLError as error:
            if error.value == LOST:
                raise
            return None
        return result.decode(errors="replace") if isinstance(result, bytes) else result

    def read_all(self) -> None:
        nvml = self.nvml
        count = nvml.nvmlDeviceGetCount()
        version = self.optional(nvml.nvmlSystemGetDriverVersion)
        channel.emit("driver", version=version, cuda=self.optional(nvml.nvmlSystemGetCudaDriverVersion), count=count)
        for index in range(count):
            channel.stage(f"reading GPU {index}")
            try:
                handle = nvml.nvmlDeviceGetHandleByIndex(index)
                channel.emit("gpu", index=index, **self.identity(handle), **self.health(handle))
            except nvml.NVMLError as error:
                channel.emit("unreadable", index=index, code=error.value, message=str(error))

    def identity(self, handle: Any) -> dict[str, Any]:
        nvml = self.nvml
        # The second version counts the driver's own reserve apart from what processes use.
        memory = self.optional(nvml.nvmlDeviceGetMemoryInfo, handle, nvml.nvmlMemory_v2)
        memory = memory or self.optional(nvml.nvmlDeviceGetMemoryInfo, handle)
        processes = self.optional(nvml.nvmlDeviceGetComputeRunningProcesses, handle) or []
        drawing = self.optional(nvml.nvmlDeviceGetGraphicsRunningProcesses, handle) or []
        return {
            "uuid": self.optional(nvml.nvmlDeviceGetUUID, handle) or "",
            "name": self.optional(nvml.nvmlDeviceGetName, handle) or "GPU",
            "total": memory.total if memory else None,
            "used": memory.used if memory else None,
            "processes": [[process.pid, process.usedGpuMemory] for process in processes],
            "drawing": [process.pid for process in drawing],
        }

    def health(self, handle: Any) -> dict[str, Any]:
        nvml = self.nvml
        rows = self.optional(nvml.nvmlDeviceGetRemappedRows, handle) or (0, 0, 0, 0)
        mig = self.optional(nvml.nvmlDeviceGetMigMode, handle)
        uncorrected = (nvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, nvml.NVML_VOLATILE_ECC)
        return {
            "capability": self.optional(nvml.nvmlDeviceGetCudaComputeCapability, handle),
            "compute_mode": self.optional(nvml.nvmlDeviceGetComputeMode, handle) or 0,
            "ecc_errors": self.optional(nvml.nvmlDeviceGetTotalEccErrors, handle, *uncorrected) or 0,
            "repair_pending": bool(rows[2] or self.optional(nvml.nvmlDeviceGetRetiredPagesPendingStatus, handle)),
            "repair_failed": bool(rows[3]),
            "instances": self.instances(handle) if mig and mig[0] else None,
        }

    def instances(self, handle: Any) -> list[dict[str, Any]]:
        slots = range(self.optional(self.nvml.nvmlDeviceGetMaxMigDeviceCount, handle) or 0)
        found = [self.optional(self.nvml.nvmlDeviceGetMigDeviceHandleByIndex, handle, slot) for slot in slots]
        return [self.identity(instance) for instance in found if instance]

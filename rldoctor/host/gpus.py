"""The machine's GPUs, as NVML lists them: in bus order, whatever CUDA_VISIBLE_DEVICES says."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from ..children.probe import ProbeResult

# NVML's return codes.
_NO_DRIVER = {9, 12}
_NO_PERMISSION = 4
_VERSION_MISMATCH = 18
_GPU_IS_LOST = 15
# NVML's compute modes.
_PROHIBITED, _EXCLUSIVE_PROCESS = 2, 3
# The driver's reserve on an idle card, and what a desktop with a browser adds, are up to about this much.
_IDLE_BYTES, _IDLE_SHARE = 768 << 20, 0.01
_DESKTOP_BYTES, _DESKTOP_SHARE = 3 << 30, 0.25
# Under WSL and in containers NVML lists no graphics process, so a desktop's card is also known by its name.
_DESKTOP_CARD = re.compile(r"GeForce|RTX|Quadro|TITAN")
# Linux gets the memory of these as a NUMA node, and NVML counts the file cache that it keeps there as used.
_COHERENT_CARD = re.compile(r"\bG[HB]\d00\b")


@dataclass(frozen=True)
class Gpu:
    """A card, or a MIG instance of the card with that `index`."""

    index: int
    uuid: str = ""
    name: str = "GPU"
    total: int | None = None
    used: int | None = None
    processes: tuple[tuple[int, int | None], ...] = ()  # pid, which may be of another namespace, and bytes
    capability: tuple[int, int] | None = None
    compute_mode: int = 0
    ecc_errors: int = 0
    repair_pending: bool = False
    repair_failed: bool = False
    instances: "tuple[Gpu, ...] | None" = None  # None unless MIG is on
    unreadable: str | None = None
    lost: bool = False
    shows_desktop: bool = False
    file_cache: int = 0  # bytes that the kernel holds there; they are not in `used`

    @property
    def is_instance(self) -> bool:
        return self.uuid.startswith("MIG-")

    @property
    def label(self) -> str:
        """How to name it in a message."""
        return self.uuid if self.is_instance else str(self.index)

    @property
    def prohibited(self) -> bool:
        """Whether it is closed to compute work."""
        return self.compute_mode == _PROHIBITED

    @property
    def exclusive(self) -> bool:
        """Whether it takes only one process at a time."""
        return self.compute_mode == _EXCLUSIVE_PROCESS

    @property
    def idle(self) -> bool:
        """Whether no more of its memory is known to be used than the driver reserves."""
        return (self.used or 0) <= max(_IDLE_BYTES, (self.total or 0) * _IDLE_SHARE)

    @property
    def occupied(self) -> bool:
        """Whether somebody computes on it. Memory counts too, since a container may hide the process."""
        if self.processes or self.used is None or self.total is None:
            return bool(self.processes)
        just_a_desktop = self.shows_desktop and self.used <= min(_DESKTOP_BYTES, self.total * _DESKTOP_SHARE)
        return not (self.idle or just_a_desktop)

    @property
    def usable(self) -> bool:
        """Whether it is free and sound, so that a probe may open a CUDA context on it."""
        faulty = self.unreadable or self.repair_pending or self.repair_failed or self.prohibited
        return not (self.occupied or faulty)


@dataclass(frozen=True)
class GpuInventory:
    gpus: tuple[Gpu, ...] = ()
    driver: str | None = None
    cuda: tuple[int, int] | None = None  # the newest CUDA that the driver supports
    # Why the list is empty or cut short.
    problem: str | None = None
    no_driver: bool = False
    driver_mismatch: bool = False

    @property
    def may_hide_gpus(self) -> bool:
        """Whether NVML failed on a machine that has a driver, so that an empty or short list proves nothing."""
        return bool(self.problem) and not self.no_driver


def vllm_loads_newer_cuda(env: Mapping[str, str]) -> bool:
    """Whether vLLM is told to bring NVIDIA's forward-compatibility libraries in (env_override.py, 0.32)."""
    return env.get("VLLM_ENABLE_CUDA_COMPATIBILITY", "").strip().lower() in ("1", "true")


def inventory_from(result: ProbeResult) -> GpuInventory:
    """Build the inventory from what the `nvml` probe reported."""
    if unavailable := result.last("unavailable"):
        code = unavailable["code"]
        return GpuInventory(
            problem=f"NVML: {unavailable['message']}",
            no_driver=code in _NO_DRIVER,
            driver_mismatch=code == _VERSION_MISMATCH,
        )
    gpus = []
    for event in result.events:
        if event["event"] == "gpu":
            gpus.append(_card(event))
        elif event["event"] == "unreadable" and event["code"] != _NO_PERMISSION:  # else a cgroup hides it from CUDA too
            gpus.append(Gpu(event["index"], unreadable=event["message"], lost=event["code"] == _GPU_IS_LOST))
    driver = result.last("driver") or {}
    cuda = driver.get("cuda")
    return GpuInventory(
        tuple(gpus),
        driver.get("version"),
        (cuda // 1000, cuda % 1000 // 10) if cuda else None,
        f"NVML stopped at {result.stage}: {result.problem}" if result.problem else None,
    )


def _card(event: dict[str, Any]) -> Gpu:
    card = Gpu(
        event["index"],
        capability=tuple(event["capability"]) if event["capability"] else None,
        **{key: event[key] for key in ("compute_mode", "ecc_errors", "repair_pending", "repair_failed")},
    )
    instances = None if event["instances"] is None else tuple(_identified(card, one) for one in event["instances"])
    return replace(_identified(card, event), instances=instances)


def _identified(card: Gpu, fields: dict[str, Any]) -> Gpu:
    """Add the name, memory and processes of the card itself, or of one of its MIG instances."""
    # A browser or a compositor may be listed as computing too.
    processes = tuple((pid, held) for pid, held in fields["processes"] if pid not in fields["drawing"])
    used, cached = fields["used"], 0
    if used and _COHERENT_CARD.search(fields["name"]) and all(held is not None for _, held in fields["processes"]):
        cached = max(0, used - sum(held for _, held in fields["processes"]))
    return replace(
        card,
        processes=processes,
        used=used and used - cached,
        file_cache=cached,
        shows_desktop=bool(fields["drawing"] or _DESKTOP_CARD.search(fields["name"])),
        **{key: fields[key] for key in ("uuid", "name", "total")},
    )

"""GPUs for a machine that has none: `env=gpu_machine(Card(used_gib=70), Card())` loads a stand-in under real pynvml."""

import atexit
import functools
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

HANG, CRASH = -1, -2
NO_PERMISSION, NO_DRIVER, GPU_IS_LOST, VERSION_MISMATCH = 4, 9, 15, 18
EXCLUSIVE_PROCESS = 3


@dataclass(frozen=True)
class Card:
    used_gib: float = 0.4  # what the driver reserves on an idle card
    total_gib: float = 80  # 0: the card does not report its memory
    pid: int = 0
    drawing_pid: int = 0  # a graphics process
    cache_gib: float = 0  # shown as used too, but held by no process
    name: str = "NVIDIA H100 80GB HBM3"
    ecc_errors: int = 0
    repair_pending: bool = False
    repair_failed: bool = False
    compute_mode: int = 0
    capability: tuple[int, int] = (9, 0)
    error: int = 0
    instances: "tuple[Card, ...] | None" = None


def uuid(index, instance=None):
    kind, last = ("GPU", 0) if instance is None else ("MIG", instance)
    return f"{kind}-{index:02x}{last:02x}c0de-1111-2222-3333-444455556666"


@functools.cache
def _library_folder():
    folder = tempfile.mkdtemp(prefix="stand-in-nvml-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    source = Path(__file__).with_suffix(".c")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", f"{folder}/libnvidia-ml.so.1", source], check=True)
    return folder


def _words(card, name, parent):
    memory = [int(gib * 2**30) for gib in (card.total_gib, card.used_gib + card.cache_gib, card.used_gib)]
    health = [int(card.repair_pending), int(card.repair_failed), card.compute_mode, int(card.instances is not None)]
    state = [card.ecc_errors, parent, card.error, card.pid, *health, *card.capability, card.drawing_pid]
    return [name, card.name.replace(" ", "_"), *memory, *state]


def gpu_machine(*cards, error=0, driver="580.65.06", cuda=13000):
    """The variables under which NVML shows these cards."""
    words = [error, driver, cuda]
    for index, card in enumerate(cards):
        words += _words(card, uuid(index), -1)
    for index, card in enumerate(cards):
        for number, instance in enumerate(card.instances or ()):
            words += _words(instance, uuid(index, number), index)
    return {"LD_LIBRARY_PATH": _library_folder(), "FAKE_NVML": " ".join(map(str, words))}

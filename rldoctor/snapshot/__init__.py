"""What a report records of a job and its surroundings, so that a later run can be compared with it."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from ..core.deadline import call_within
from ..core.frameworks import frameworks
from ..core.masking import mask_value
from ..core.options import Level
from ..core.text import plain
from ..job.model import Process
from ..job.values import Value
from ..judging.check import Context
from .files import fingerprints
from .packages import checkouts, versions

Snapshot = Mapping[str, Any]

# Stands for a value that only running could tell.
UNKNOWN = "(not known)"
_MOST_S = 5.0
_MOST_PROCESSES = 20
_VARIABLES = re.compile(
    r"(NCCL|GLOO|UCX|FI|CUDA|CUBLAS|HIP|ROCR|TORCH\w*?|PYTORCH|TRITON|FLASH\w*?|NVTE|OMP|SGL|HF|TRANSFORMERS|TOKENIZERS"
    r"|ACCELERATE|DS)_\w+|LD_(LIBRARY_PATH|PRELOAD)|PYTHONPATH|(?i:(https?|all|no)_proxy)"
)


def snapshot(context: Context) -> Snapshot:
    """Record the job and its machine, once for a run; empty if the files did not answer in time."""

    def take() -> Snapshot:
        try:
            return call_within(context.deadline.within(_MOST_S), lambda: _take(context))
        except TimeoutError:
            return {}

    return context.host.once("snapshot", take)


def _take(context: Context) -> Snapshot:
    processes = context.job.processes[:_MOST_PROCESSES]
    taken: dict[str, Any] = {"processes": dict(_numbered(processes))}
    if not any(process.has_own_packages for process in processes) and not (python := context.python).problem:
        taken["python"] = ".".join(map(str, python.python_version))
        taken["packages"] = versions(python)
        taken["checkouts"] = checkouts(python, processes)
    if _looks_at_gpus(context) and (inventory := context.host.gpus()).driver:
        cards = Counter(gpu.name for gpu in inventory.gpus)
        taken["machine"] = {"driver": inventory.driver, "GPUs": ", ".join(f"{n} x {card}" for card, n in cards.items())}
    return taken


def _looks_at_gpus(context: Context) -> bool:
    """Whether to record the GPUs. Asking a sick driver can take long, so a run that leaves them out is spared that."""
    options = context.options
    return context.reaches(Level.QUICK) and (options.selects("gpus") or options.baseline is not None)


def _numbered(processes: tuple[Process, ...]) -> Iterator[tuple[str, Snapshot]]:
    seen: Counter[str] = Counter()
    for process in processes:
        seen[process.name] += 1
        yield process.name + (f" {seen[process.name]}" if seen[process.name] > 1 else ""), _of_process(process)


def _of_process(process: Process) -> Snapshot:
    given, defaults = (process.settings.given, process.settings.defaults) if process.settings else ({}, {})
    launch = {"GPUs": process.gpus, "nodes": process.nodes, "model": process.model}
    own = tuple(f"{name.upper().replace('-', '_')}_" for name in frameworks())
    variables = {**process.env, **process.runtime_env}
    return {
        "launch": _texts({name: value for name, value in launch.items() if value}),
        "settings": _texts(given),
        "defaults": {key: str(value) for key, value in defaults.items() if key not in given},
        "variables": _texts({n: v for n, v in variables.items() if _VARIABLES.fullmatch(n) or n.startswith(own)}),
        "files": fingerprints(process),
    }


def _texts(values: Mapping[str, Value[Any] | None]) -> dict[str, str]:
    return {
        name: UNKNOWN if value and value.value is None else mask_value(name, plain(str(value and value.value)))
        for name, value in values.items()
    }

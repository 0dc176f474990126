"""The job as it was understood, in a few words a process."""

from typing import Any

from ..core.results import ProcessRow
from .model import Job, Process
from .values import Value

_TITLES = {"vllm": "vLLM", "sglang": "SGLang", "megatron": "Megatron", **{f"zero{n}": f"ZeRO-{n}" for n in (1, 2, 3)}}


def process_rows(job: Job) -> list[ProcessRow]:
    return [
        ProcessRow(process.name, _where(process), _gpus(process), _ports(process), _layout(process))
        for process in job.processes
        if not process.origin.by_hand
    ]


def _shown(value: Value[Any]) -> str:
    return "?" if value.value is None else str(value.value)


def _where(process: Process) -> str:
    origin = process.origin
    return f"{origin.file}:{origin.line}" if origin.file and origin.line else ""


def _gpus(process: Process) -> str:
    text = _shown(process.gpus) if process.gpus else ""
    if process.nodes and process.spans_nodes:
        text = f"{text or '?'} x {_shown(process.nodes)} nodes"
    devices = process.env.get("CUDA_VISIBLE_DEVICES")
    return f"{text} of [{_shown(devices)}]" if devices and text else text


def _ports(process: Process) -> str:
    return " ".join(dict.fromkeys(_shown(port.number) for port in process.ports if not port.guess))


def _layout(process: Process) -> str:
    parts = []
    if process.training and (sharding := process.training.sharding) and sharding.value not in (None, "none"):
        parts.append("FSDP" if process.training.fsdp else _TITLES.get(str(sharding.value), str(sharding.value)))
    if engine := process.engine:
        sizes = [f"TP {_shown(engine.tp) if engine.tp else 1}"]
        sizes += [
            f"{name} {_shown(size)}"
            for name, size in (("PP", engine.pp), ("DP", engine.dp))
            if size and size.value != 1
        ]
        parts.append(
            f"{_TITLES.get(engine.kind, engine.kind)} {' '.join(sizes)}" + (" colocated" if engine.colocated else "")
        )
    parts += [f"calls {_shown(call.url).removeprefix('http://')}" for call in process.calls if not call.guess]
    return ", ".join(parts)

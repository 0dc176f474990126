"""Spell a change to a rollout engine's settings the way that this job's framework takes it."""

from .model import Process
from .settings import assignment
from .values import Origin, Value

_VLLM_FLAGS = {
    "tp": "--tensor-parallel-size",
    "pp": "--pipeline-parallel-size",
    "executor": "--distributed-executor-backend",
    "memory_utilization": "--gpu-memory-utilization",
    "max_model_len": "--max-model-len",
}


def engine_edit(process: Process, field: str, new: object) -> str:
    """Spell the line that sets that field of the Engine. Empty where the framework has no such setting."""
    if process.framework and (line := edit(getattr(process.engine, field, None), new)):
        return line
    name = (_VLLM_FLAGS if process.framework in (None, "vllm") else process.engine_keys).get(field)
    return assignment(Origin(name), new) if name else ""


def edit(current: Value[object] | None, new: object) -> str:
    """Spell the line that changes a value. Empty where it comes from no one setting of the job's."""
    if current is None or not current.origin.is_editable:
        return ""
    is_switch = new is True and current.origin.is_flag
    return current.origin.setting if is_switch else assignment(current.origin, new)


def to_paste(*lines: str) -> str:
    """The end of a fix: each line on its own, indented."""
    return "".join(f"\n  {line}" for line in lines if line)

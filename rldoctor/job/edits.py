"""Spell a change to a rollout engine's settings the way that this job's framework takes it."""

import re

from .model import Process, Role
from .settings import assignment
from .values import Origin, Value

_NAME = re.compile(r"[-+]*[a-z][\w.-]*")
_OUR_FLAGS = ("--gpus", "--tp", "--pp", "--executor")
# By framework, for a setting that the job leaves out. One that is missing here can't be set in that framework.
_SETTINGS = {
    "vllm": {
        "tp": "--tensor-parallel-size",
        "pp": "--pipeline-parallel-size",
        "executor": "--distributed-executor-backend",
        "memory_utilization": "--gpu-memory-utilization",
        "max_model_len": "--max-model-len",
    },
    "sglang": {"tp": "--tp-size", "pp": "--pp-size", "memory_utilization": "--mem-fraction-static"},
    "trl server": {
        "tp": "--tensor_parallel_size",
        "memory_utilization": "--gpu_memory_utilization",
        "max_model_len": "--max_model_len",
    },
    "trl": {
        "tp": "--vllm_tensor_parallel_size",
        "memory_utilization": "--vllm_gpu_memory_utilization",
    },
    "verl": {
        "pp": "actor_rollout_ref.rollout.pipeline_model_parallel_size",
        "tp": "actor_rollout_ref.rollout.tensor_model_parallel_size",
        "memory_utilization": "actor_rollout_ref.rollout.gpu_memory_utilization",
    },
}


def engine_edit(process: Process, field: str, new: object) -> str:
    """Sets that field of the Engine. Empty where the framework has no such setting."""
    if process.framework and (line := edit(getattr(process.engine, field, None), new)):
        return line
    serves = process.framework == "trl" and process.role is Role.SERVER
    name = _SETTINGS.get("trl server" if serves else process.framework or "vllm", {}).get(field)
    return assignment(Origin(name), new) if name else ""


def edit(current: Value[object] | None, new: object) -> str:
    """Empty where the value comes from no one setting of the job's, as when the framework decides it."""
    if current is None or current.origin.setting in _OUR_FLAGS or not _NAME.fullmatch(current.origin.setting):
        return ""
    is_switch = new is True and current.origin.setting.startswith("-")
    return current.origin.setting if is_switch else assignment(current.origin, new)


def to_paste(*lines: str) -> str:
    """The end of a fix: each line on its own, indented."""
    return "".join(f"\n  {line}" for line in lines if line)

"""What the three kinds of broadcast say alike."""

from collections.abc import Sequence
from typing import Any

from rldoctor.plugin import Context, Evidence, Finding, Process, Severity, duration, known, size
from rldoctor.plugin.rules import model_on_disk
from rldoctor.plugin.servers import StageFailed, Stopwatch

NCCL_FIX = (
    "Have NCCL say why, on both sides:\n  export NCCL_DEBUG=INFO\n"
    "Between nodes it mostly needs the right NCCL_SOCKET_IFNAME. On one node, try:\n  export NCCL_P2P_DISABLE=1"
)
_BYTES_PER_PARAMETER = {"float32": 4, "fp32": 4}


def disabled_communicator(context: Context) -> Finding:
    message = (
        "vLLM's NCCL communicator is disabled in the job's Python. "
        "Its broadcasts would do nothing, and the server would load garbage in place of weights."
    )
    if disables_nccl(context):
        evidence, fix = "VLLM_DISABLE_PYNCCL is set", "Let it run:\n  unset VLLM_DISABLE_PYNCCL"
    else:
        evidence = "PyNcclCommunicator could not load NCCL"
        fix = "Install vLLM's CUDA build, or name the library:\n  export VLLM_NCCL_SO_PATH=/path/to/libnccl.so.2"
    return Finding("nccl-transport", Severity.FAIL, message, [Evidence(evidence)], fix)


def disables_nccl(context: Context) -> bool:
    return context.probe_env().get("VLLM_DISABLE_PYNCCL", "").lower() in ("1", "true")


def explained(context: Context, log: str, opening: str, severity: Severity) -> Finding | None:
    """The cause that a log shows, where it shows one for certain."""
    from rldoctor.plugin.causes import explain_text

    if not log.strip():
        return None
    root = explain_text(log, "log", cause_folders=context.options.cause_folders).root_cause
    if root is None or root.confidence != "high":
        return None
    evidence = [Evidence(line.text) for line in root.evidence]
    return Finding(root.cause, severity, f"{opening} {root.message}", evidence, root.fix)


def out_of_time(failure: StageFailed) -> str:
    return f"ran out of time at stage '{failure.stage}' ({failure}); raise --timeout"


def stage_data(watch: Stopwatch, failure: StageFailed | None = None) -> dict[str, Any]:
    watch.stop()
    stages = [{"name": str(stage), "seconds": round(seconds, 4)} for stage, seconds in watch.seconds.items()]
    return {"stages": stages, **({"failed_stage": str(failure.stage)} if failure else {})}


def stage_times(watch: Stopwatch) -> Sequence[str]:
    return [", ".join(f"{stage} {duration(seconds)}" for stage, seconds in watch.seconds.items())]


def bandwidth(process: Process, moved: int, seconds: float) -> tuple[str, dict[str, Any]]:
    """The rate, and what one sync of the job's model takes at that rate."""
    rate = moved / max(seconds, 1e-6)
    text, data = f"{size(rate)}/s", {"bytes_per_s": round(rate)}
    model = model_on_disk(process)
    if not (model and model.parameters):
        return text, data
    dtype = known(process.training.dtype if process.training else None) or model.dtype
    total = model.parameters * _BYTES_PER_PARAMETER.get(dtype or "", 2)
    text += f", at which one sync of the job's {size(total)} takes {duration(total / rate)}"
    return text, {**data, "model_bytes": total, "sync_s": round(total / rate, 3)}

"""What rules ask about a process's rollout engine."""

from collections.abc import Callable

from packaging.version import Version

from ..core.findings import Evidence
from ..job.files import shown
from ..job.model import Engine
from ..job.values import Value
from ..job.wiring import ray_head_of
from ..models import Model, tensor_parallel_problem
from .rules import Inapplicable, Subject

_ALLOWS_LONGER = {"vllm": "VLLM_ALLOW_LONG_MAX_MODEL_LEN", "sglang": "SGLANG_ALLOW_OVERWRITE_LONGER_CONTEXT_LEN"}
_RESHAPING = ("override", "rope", "hf_config", "hf-config")


def engine_of(subject: Subject, kind: str | None = None) -> Engine:
    engine = subject.process.engine
    if engine is None or kind not in (None, engine.kind):
        raise Inapplicable
    return engine


def vllm_version(subject: Subject) -> Version | None:
    process = subject.process
    visible = not (process.remote or process.has_own_packages)
    return subject.context.python.version("vllm") if visible else None


def worker_variable(subject: Subject, name: str) -> Value[str] | None:
    """A variable as the engine's workers have it.

    Ray's workers get the environment of `ray start`, under the job's runtime environment.
    """
    process = subject.process
    head = ray_head_of(process, subject.processes) if process.placement_groups else None
    return process.runtime_env.get(name) or (head or process).env.get(name)


def may_exceed_context(subject: Subject) -> bool:
    name = _ALLOWS_LONGER[engine_of(subject).kind]
    values = (worker_variable(subject, name), subject.process.env.get(name))
    unseen = subject.process.remote or bool(subject.process.env_uncertain)
    return unseen or any(value and value.value not in ("0", "") for value in values)


def context_evidence(model: Model) -> Evidence:
    return Evidence(f"the model's config allows {model.context_limit} tokens", shown(str(model.config_path)))


def is_reshaped(engine: Engine) -> bool:
    return any(word in origin.setting for origin in engine.unmodelled for word in _RESHAPING)


def other_tp(subject: Subject, tp: Value[int] | None, fits: Callable[[int], bool]) -> list[str]:
    """Edits to the nearest sizes that fit the GPUs, and the model's heads where those are known."""
    model = subject.context.model(subject.process)
    return subject.nearest(tp, lambda size: fits(size) and not (model and tensor_parallel_problem(model, size)))

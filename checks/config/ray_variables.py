"""Variables that a script exports too late for Ray's workers."""

import re
import shlex

from rldoctor.plugin import known, listing, to_paste
from rldoctor.plugin.rules import Faults, Rule, Subject, mention, ray_head_of

# Those that only the workers read. Frameworks pass NCCL_DEBUG on themselves.
_FOR_WORKERS = re.compile(r"(VLLM|SGLANG|NCCL(?!_DEBUG)|GLOO|PYTORCH|TORCH_NCCL|NVTE)_\w+|CUDA_DEVICE_MAX_CONNECTIONS")


def variables_reach_workers(trainer: Subject) -> Faults:
    """A worker inherits the environment of `ray start`, and of the driver's only its runtime environment."""
    process = trainer.process
    head = ray_head_of(process, trainer.processes) if process.uses_ray else None
    if head is None or head.env_uncertain or process.container != head.container:
        return
    late = {
        name: value
        for name, value in process.env.items()
        if _FOR_WORKERS.fullmatch(name) and name not in process.runtime_env
        if value.value is not None and value.origin.line and known(head.env.get(name)) != value.value
    }
    if late:
        message = f"Ray's workers will not see {listing(late)}: they get the variables that `ray start` had."
        exports = (f"export {name}={shlex.quote(str(value.value))}" for name, value in late.items())
        evidence = [*(value.evidence() for value in late.values()), mention(head.origin, "Ray starts here")]
        yield trainer.fault(
            message, "Before `ray start`, on every node:" + to_paste(*exports), evidence=evidence, certain=False
        )


RULES = (Rule("config-key", "the variables of Ray's workers", variables_reach_workers),)

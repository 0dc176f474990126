"""Which parts of a job talk across nodes."""

from .model import Process, Role
from .values import known


def engine_spans_nodes(process: Process) -> bool:
    """Whether one rollout engine is known to need more GPUs than a node gives it."""
    engine, per_node = process.engine, known(process.gpus)
    if not (engine and per_node and process.spans_nodes):
        return False
    return (known(engine.tp) or 1) * (known(engine.pp) or 1) > per_node


def may_do_without_gloo(process: Process) -> bool:
    """Whether it is a trainer that talks over NCCL alone. Engines, and trainers on Ray, also form gloo groups."""
    return process.role is Role.TRAINER and process.engine is None and not process.uses_ray

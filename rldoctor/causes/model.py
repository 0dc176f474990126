"""The contents of a cause file; docs/cause-files.md describes each field."""

from dataclasses import dataclass

from ..core.findings import Word


class Strength(Word):
    """What a matching line proves, strongest first."""

    CERTAIN = "certain"
    LIKELY = "likely"
    GENERIC = "generic"
    SYMPTOM = "symptom"
    CLUE = "clue"
    HARMLESS = "harmless"


class Phase(Word):
    START_UP = "start-up"
    ROLLOUT = "rollout"
    WAKE_UP = "wake-up"
    UPDATE = "update"
    WEIGHT_SYNC = "weight-sync"
    CHECKPOINT = "checkpoint"


FRAMEWORKS = (
    *("trl", "verl", "openrlhf", "vllm", "sglang", "deepspeed", "megatron", "fsdp"),
    *("accelerate", "torchrun", "ray", "slurm", "kubernetes"),
)


@dataclass(frozen=True, eq=False)
class Signature:
    """Patterns stay text: a short log needs only a few of them compiled."""

    pattern: str
    example: str
    strength: Strength
    near: str = ""
    not_near: str = ""
    cleared_by: str = ""
    look_alikes: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Fix:
    """Advice that applies where all of its conditions hold."""

    text: str
    frameworks: tuple[str, ...] = ()
    phases: tuple[str, ...] = ()
    near: str = ""


@dataclass(frozen=True, eq=False)
class Variant:
    name: str
    message: str
    signatures: tuple[Signature, ...]
    fix: str = ""
    fixes: tuple[Fix, ...] = ()
    # None: the same as its cause.
    symptom_of: tuple[str, ...] | None = None
    details: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Cause:
    id: str
    title: str
    group: str
    explanation: str
    fix: str
    checks: tuple[str, ...] = ()
    symptom_of: tuple[str, ...] = ()
    fixes: tuple[Fix, ...] = ()
    variants: tuple[Variant, ...] = ()

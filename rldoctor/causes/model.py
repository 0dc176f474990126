"""The contents of a cause file; docs/cause-files.md describes each field."""

from collections.abc import Mapping
from dataclasses import dataclass, field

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


class Role(Word):
    """The part that a cause plays in a job's end."""

    ORIGIN = "origin"
    AFTERMATH = "aftermath"
    MISSING = "missing"
    CRASH = "crash"
    KILL = "kill"
    REPORT = "report"
    INTERRUPT = "interrupt"


class Code(Word):
    """Whose code raised an exception."""

    ANY = "any"
    LIBRARY = "library"
    USER = "user"


# What a fix can be written for, besides the installed frameworks.
TOOLS = ("deepspeed", "megatron", "fsdp", "accelerate", "torchrun", "slurm", "kubernetes")


@dataclass(frozen=True, eq=False)
class Signature:
    """One way in which a line shows a variant. Patterns stay text, since a log needs only a few of them compiled."""

    pattern: str
    example: str
    strength: Strength
    near: str = ""
    not_near: str = ""
    cleared_by: str = ""
    look_alikes: tuple[str, ...] = ()
    # None: only if the example shows the line as a warning.
    any_level: bool | None = False
    raised_in: Code = Code.ANY
    # In place of a pattern: where an exception that no pattern knows was raised, as `FILE:FUNCTION`.
    raised_at: str = ""


@dataclass(frozen=True, eq=False)
class Fix:
    """Advice that applies where all of its conditions hold."""

    text: str
    frameworks: tuple[str, ...] = ()
    phases: tuple[str, ...] = ()
    near: str = ""
    variants: tuple[str, ...] = ()
    # The framework whose log data holds it, and which must have run.
    owner: str = ""
    settings: Mapping[str, str] = field(default_factory=dict)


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
    # None: the same as its cause.
    role: Role | None = None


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
    role: Role = Role.ORIGIN

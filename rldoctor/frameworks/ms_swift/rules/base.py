"""What ms-swift's rules share."""

from rldoctor.plugin.readers import Behaviour
from rldoctor.plugin.rules import Inapplicable, Subject

from ..parser import texts

# Its argument classes and trainers, in the layouts of 3.x and 4.x.
_FILES = (
    *("arguments/rlhf_args.py", "arguments/sft_args.py", "arguments/deploy_args.py", "rlhf_trainers/arg*.py"),
    *("llm/argument/rlhf_args.py", "llm/argument/train_args.py", "llm/argument/deploy_args.py"),
    *("trainers/*arguments.py", "utils/env.py", "*trainers/**/grpo_trainer.py", "*trainers/**/rollout_mixin.py"),
)
_MEGATRON_FILES = ("megatron/argument*/megatron_args.py", "megatron/trainers/rollout_mixin.py")


def tests(condition: str, since: str = "0", before: str | None = None, *, megatron: bool = False) -> Behaviour:
    """Name one of ms-swift's own tests by a pattern for its condition."""
    return Behaviour(_MEGATRON_FILES if megatron else _FILES, condition, since, before)


def only(subject: Subject, *programs: str, method: str | None = None) -> None:
    """End the rule for any other program, or any other `rlhf_type`."""
    if subject.settings.program not in programs or (method and subject.afresh().text("rlhf_type") != method):
        raise Inapplicable


def ranks(trainer: Subject) -> int:
    return trainer.size(trainer.process.gpus) * trainer.size(trainer.process.nodes, 1)


def listed(subject: Subject, key: str) -> list[str]:
    value = texts(subject.settings, key)
    return subject.need(value) if value else []


def has_teacher(trainer: Subject) -> bool:
    return trainer.is_set("teacher_model") or trainer.is_set("teacher_model_server")

"""What slime's rules share."""

from rldoctor.plugin.readers import Behaviour
from rldoctor.plugin.rules import Inapplicable, Subject

from ..layout import layout_of

_SAMPLE_MAKERS = ("rollout_function_path", "custom_generate_function_path")


def asserts(condition: str, since: str = "0", before: str | None = None, *, under: str = "^(?!.* and )") -> Behaviour:
    """Describe one of the assertions with which slime starts.

    None of its own stands under an `and`, as a fork's way out does. An assignment to the same flag does not count.
    """
    files = ("utils/arguments.py", "backends/*_utils/arguments.py")
    return Behaviour(files, rf"^(?!\S+ = ).*?(?:{condition})", since, before, under)


def under_megatron(job: Subject) -> None:
    """End a rule of Megatron's where Megatron does not run."""
    if job.text("train_backend") not in (None, "megatron") or job.on("debug_rollout_only"):
        raise Inapplicable


def actor_gpus(job: Subject) -> int:
    return job.size(layout_of(job.settings).actor)


def has_own_rollouts(job: Subject) -> bool:
    """The job's own code makes the samples, so it may make more of them, and score them."""
    return any(job.is_set(key) and key in job.settings.given for key in _SAMPLE_MAKERS)

"""Which of the job's GPUs a probe may open, and why it must leave the others alone."""

from rldoctor.plugin import Context, known, listing
from rldoctor.plugin.machine import Gpu, claims, job_gpus


def usable_gpus(context: Context) -> list[Gpu]:
    """The job's free GPUs that one process group can span: whole cards, or else a single MIG instance."""
    free = [gpu for gpu in context.gpus() if gpu.usable]
    return [gpu for gpu in free if not gpu.is_instance] or free[:1]


def gpus_left_out(context: Context) -> str:
    """Name the job's GPUs that no probe opens, each with its reason. Empty if there are none."""
    ours, usable = context.gpus(), usable_gpus(context)
    labels: dict[str, list[str]] = {}
    for gpu in job_gpus(context.job, context.host.gpus()):
        if gpu not in ours:
            labels.setdefault("outside the scheduler's allocation", []).append(gpu.label)
        elif not gpu.usable:
            labels.setdefault("occupied" if gpu.occupied else "faulty", []).append(gpu.label)
        elif gpu not in usable:
            labels.setdefault("in MIG mode, which is tested only alone", []).append(gpu.label)
    return ", and ".join(f"{subject(names)} {why}" for why, names in labels.items())


def why_no_gpu(context: Context) -> str:
    """Say why `usable_gpus` is empty."""
    inventory = context.host.gpus()
    if not inventory.gpus:
        return "NVML did not list the GPUs" if inventory.may_hide_gpus else "no GPU"
    if _takes_unknown_gpus(context):
        return "which GPUs the job takes is not known before it runs"
    return gpus_left_out(context) or "the job takes no GPU here"


def has_gpus_to_test(context: Context) -> bool:
    """Whether the job will, or may, use a GPU of this machine, so that a test without one proves little."""
    inventory = context.host.gpus()
    if not inventory.gpus:
        return inventory.may_hide_gpus
    return bool(job_gpus(context.job, inventory)) or _takes_unknown_gpus(context)


def subject(labels: list[str]) -> str:
    """Begin a sentence: "GPU 0 is", or "GPU 0 and 1 are"."""
    return f"GPU {listing(labels)} {'is' if len(labels) == 1 else 'are'}"


def _takes_unknown_gpus(context: Context) -> bool:
    if claims(context.job, context.host.gpus()):
        return False
    return any(known(process.gpus) != 0 for process in context.job.local_processes)

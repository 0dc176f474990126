"""The GPUs that a job lists or asks Slurm for, against those that its processes take. No card is looked at."""

from collections.abc import Sequence

from rldoctor.plugin import Evidence, Process, Role, count, known, listing, to_paste
from rldoctor.plugin.machine import VISIBLE_DEVICES, parse_device_list
from rldoctor.plugin.readers import assignment
from rldoctor.plugin.rules import (
    MOST_LISTED,
    Faults,
    Inapplicable,
    Rule,
    Subject,
    device_edit,
    mention,
    more_gpus,
    one_of,
    pair,
    server_of,
    share_a_node,
    visible_count,
)

_VLLM_SHARE = 0.9


def _runs_on_cpu(subject: Subject, process: Process) -> bool:
    if process.role is Role.SERVER:
        return not subject.context.job.container and subject.context.python.built_for_cpu
    switches = [process.settings.boolean(key) for key in ("use_cpu", "no_cuda")] if process.settings else []
    return any(map(known, switches))


def enough_gpus(subject: Subject) -> Faults:
    """A process takes no more GPUs than `CUDA_VISIBLE_DEVICES` or Slurm gives it."""
    process = subject.process
    if process.framework is None or process.role is Role.RAY or process.placement_groups:
        raise Inapplicable
    if process.remote and not subject.context.job.elsewhere:
        raise Inapplicable
    if _runs_on_cpu(subject, process):
        return
    visible, source = visible_count(subject)
    if (needed := subject.size(process.gpus)) <= visible or process.gpus is None:
        return
    # Up to 0.12, vLLM turns to Ray for what one node lacks.
    may_use_ray = process.role is Role.SERVER and any(other.role is Role.RAY for other in subject.processes)
    may_use_cpu = needed == 1 and process.engine is None and process.sync is None
    edits = [more_gpus(process, needed, source)]
    if visible and process.gpus.origin.is_editable:
        edits.append(assignment(process.gpus.origin, visible * (known(process.nodes) or 1)))
    seen = f"only {visible}" if visible else "none"
    message = f"The {process.name} takes {count(needed, 'GPU')} on a node, but can see {seen}."
    certain = not (may_use_ray or may_use_cpu)
    yield subject.fault(message, one_of(*edits[: 1 if process.spans_nodes else 2]), evidence=[source], certain=certain)


def _devices(subject: Subject, process: Process) -> tuple[Sequence[int | str], Evidence]:
    """The GPUs that the process will use, which are the first of those that it sees, and what says so."""
    used = min(subject.size(process.gpus), MOST_LISTED)
    setting = process.env.get(VISIBLE_DEVICES)
    entries = parse_device_list(subject.afresh().need(setting)).entries if setting else range(used)
    how = f"{VISIBLE_DEVICES} is {known(setting)}" if setting else f"{VISIBLE_DEVICES} is not set"
    text = f"the {process.name} uses GPU {listing(entries[:used])}: {how}"
    return entries[:used], mention(setting.origin if setting and setting.origin.line else process.origin, text)


def _is_placed_by_script(subject: Subject, process: Process) -> bool:
    """Whether the script picks its GPUs. Ray and container runtimes hand them out themselves, and number them anew."""
    in_own_container = process.container and not subject.context.job.elsewhere
    if process.program is None or in_own_container or process.placement_groups:
        return False
    if process.role not in (Role.TRAINER, Role.SERVER) or _runs_on_cpu(subject, process):
        return False
    return VISIBLE_DEVICES in process.env or not process.env_uncertain


def _in_one_step(one: Process, other: Process) -> bool:
    """Whether both run in the same Slurm step, or in none. Slurm numbers the GPUs anew for each step."""
    steps = {
        process.program.lifetime.starts if "srun" in process.program.launchers else None
        for process in (one, other)
        if process.program
    }
    return len(steps) == 1


def _memory_share(process: Process) -> float:
    return (known(process.engine.memory_utilization) or _VLLM_SHARE) if process.engine else 0


def _sizes_itself(process: Process) -> bool:
    """Whether its engine may take less than its share. From 0.34, vLLM fits its cache to what is free."""
    settings, engine = process.settings, process.engine
    adapts = process.framework == "vllm" and settings is not None and settings.release.since("0.34")
    return adapts or bool(engine and (engine.unmodelled or engine.kind == "sglang"))


def separate_gpus(subject: Subject) -> Faults:
    """A trainer and its server have separate GPUs, and two engines on one GPU ask for no more than all of it."""
    process = subject.process
    if not _is_placed_by_script(subject, process):
        return
    for other in subject.earlier:
        if share_a_node(process, other) and _is_placed_by_script(subject, other) and _in_one_step(process, other):
            yield from _shared(subject.afresh(), process, other)


def _shared(subject: Subject, process: Process, other: Process) -> Faults:
    server, trainer = sorted((other, process), key=lambda one: one.role is Role.TRAINER)
    (taken, first), (wanted, second) = _devices(subject, server), _devices(subject, trainer)
    if not (shared := [device for device in wanted if device in taken]):
        return
    share = _memory_share(server) + _memory_share(trainer)
    where = f"{pair(trainer, server)} both use GPU {listing(shared)}"
    if server_of(trainer, subject.processes) is server and wanted[0] in taken:
        message, certain = f"{where}, and NCCL can't send weights between two ranks on one GPU.", True
    elif server.role is Role.SERVER and trainer.role is Role.TRAINER:
        message = f"{where}, of whose memory the server takes {_memory_share(server):.0%}."
        certain = share > 1 or (_memory_share(server) > 0.5 and server_of(trainer, subject.processes) is server)
    elif share > 1 or trainer.role is Role.TRAINER:
        message = f"{where}, and their engines ask for {share:.0%} of its memory." if share > 1 else f"{where}."
        certain = share > 1 and not _sizes_itself(server) and not _sizes_itself(trainer)
    else:
        return
    free = [index for index in range(len(taken) + len(wanted) + MOST_LISTED) if index not in taken]
    fix = f"Give the {trainer.name} GPUs of its own:" + to_paste(device_edit(trainer, free[: len(wanted)]))
    yield subject.fault(message, fix, evidence=[second, first], others=[other], certain=certain)


RULES = (
    Rule("gpu-not-visible", "the number of GPUs", enough_gpus),
    Rule("gpu-shared", "which GPUs are shared", separate_gpus),
)

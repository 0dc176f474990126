"""Real processes in the job's Python form a group, and all-reduce and broadcast known values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rldoctor.plugin import (
    Check,
    Context,
    Evidence,
    Finding,
    Level,
    Outcome,
    Severity,
    Status,
    count,
    duration,
    listing,
)
from rldoctor.plugin.machine import STAGES, Gpu, GroupResult, run_local_group, shared_fault, unless_job_differs

from .gpus.for_probes import gpus_left_out, has_gpus_to_test, usable_gpus, why_no_gpu
from .installation import why_not_installed_yet

_LONGEST_S = 180
# A group that had this long and still hangs in a collective is stuck, and not just slow.
_SURELY_STUCK_S = 90


@dataclass(frozen=True)
class _Trial:
    text: str
    data: dict[str, Any]
    finding: Finding | None = None
    broke: bool = False


def run(context: Context) -> Outcome:
    python = context.python
    if python.problem:
        return Outcome.error(python.problem)
    if context.job.container:
        return Outcome.skip(f"the job's torch is in the image {context.job.container}; run rldoctor in there")
    if why := why_not_installed_yet(*context.job.processes):
        return Outcome.skip(why)
    if python.folder("torch") is None:
        return Outcome.skip(f"{python.executable} has no torch; name the job's interpreter with --python")
    trials = {"gloo": _try(context, "gloo", ())}
    gpus = usable_gpus(context)
    if gpus and trials["gloo"].data.get("stage") != "import torch":
        trials["nccl"] = _try(context, "nccl", gpus)
    return Outcome(
        "; ".join(filter(None, [*(trial.text for trial in trials.values()), _unproven(context, gpus)])),
        [trial.finding for trial in trials.values() if trial.finding],
        {"transports": {backend: trial.data for backend, trial in trials.items()}},
        baseline=_baseline(context, trials),
    )


def _baseline(context: Context, trials: Mapping[str, _Trial]) -> Status:
    """A pass needs the backend that the job will use: gloo says nothing of GPUs."""
    if any(trial.broke for trial in trials.values()):
        return Status.ERROR
    decisive = trials.get("nccl" if has_gpus_to_test(context) else "gloo")
    return Status.PASS if decisive and decisive.data["verified"] else Status.SKIP


def _unproven(context: Context, gpus: Sequence[Gpu]) -> str:
    if not gpus:
        return f"NCCL not proven: {why_no_gpu(context)}"
    left_out = gpus_left_out(context)
    return left_out and f"NCCL not proven on all: {left_out}"


def _try(context: Context, backend: str, gpus: Sequence[Gpu]) -> _Trial:
    name = "NCCL" if backend == "nccl" else backend
    context.progress(f"forming a {name} group")
    deadline = context.deadline.within(_LONGEST_S)
    allowed_s = deadline.remaining
    group = run_local_group(context, backend, gpus, deadline)
    data: dict[str, Any] = {"verified": group.verified, "ranks": len(group.ranks)}
    if group.unavailable:
        return _Trial(f"{name} not proven: {group.unavailable}", data)
    if group.verified:
        ranks = count(len(group.ranks), "rank") + (f" on GPU {listing(gpu.label for gpu in gpus)}" if gpus else "")
        links = f" via {listing(group.transports)}" if group.transports else ""
        text = f"{name}: all-reduce and broadcast verified on {ranks}{links} in {duration(group.seconds)}"
        return _Trial(text, {**data, "seconds": round(group.seconds, 4), "links": group.transports})
    rank = group.ranks[group.culprit]
    text = f"{name}: rank {group.culprit} of {len(group.ranks)} stopped at '{rank.stage}'"
    finding = shared_fault(context, rank, f"In a test group over {text}.")
    if not finding and (hang := _hang(group, name, allowed_s)):
        finding = unless_job_differs(context, hang)
    data.update(rank=group.culprit, stage=rank.stage)
    return _Trial(f"{text}: {rank.problem}", data, finding, broke=finding is None)


def _hang(group: GroupResult, name: str, allowed_s: float) -> Finding | None:
    waiting = all(rank.exit_status is None and rank.stage in STAGES[4:] for rank in group.ranks)
    if not waiting or allowed_s < _SURELY_STUCK_S:
        return None
    evidence = [Evidence(f"rank {number}: waiting in '{rank.stage}'") for number, rank in enumerate(group.ranks)]
    message = f"Every rank of a {name} group on this node hung for {duration(allowed_s)}. The job's will hang too."
    if name == "gloo":
        fix = "The ranks cannot reach the address that the host name has. On one node:\n  export GLOO_SOCKET_IFNAME=lo"
        return Finding("network-interface", Severity.FAIL, message, evidence, fix)
    fix = "Usually the IOMMU or PCIe ACS blocks transfers between GPUs. Do without them:\n  export NCCL_P2P_DISABLE=1"
    return Finding("nccl-transport", Severity.FAIL, message, evidence, fix)


check = Check(
    "collectives",
    "Real ranks all-reduce and broadcast, over gloo and NCCL",
    run,
    Level.FULL,
    after=("gpus",),  # a card in exclusive-process mode cannot take its test kernel and our rank at once
)

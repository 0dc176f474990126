"""Try the transport of a trainer that has no server to call, between processes of our own."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from rldoctor.plugin import (
    Context,
    Evidence,
    Finding,
    Outcome,
    Probe,
    ProbeResult,
    Process,
    Severity,
    Status,
    WeightSync,
    known,
    title_of,
)
from rldoctor.plugin.machine import Gpu, free_port, shared_fault
from rldoctor.plugin.servers import Transport, broke_in_our_code, confined, kind_for

from ..gpus.for_probes import usable_gpus, why_no_gpu
from .devices import env_on
from .verdicts import NCCL_FIX, bandwidth, disabled_communicator

_BYTES = 64 << 20
_MOST_GLOO_RANKS = 4
_LONGEST_S = 180
_ALLOCATOR_VARIABLES = ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF")
_NOT_EXPANDABLE = ("expandable_segments:True", "expandable_segments:False")


def rehearse_transport(context: Context) -> Outcome | None:
    """Try the job's transport. None for a job that calls a server, or whose weights never leave the process."""
    process = next((one for one in context.job.local_processes if one.sync and not kind_for(one.sync.protocol)), None)
    if not (process and process.sync) or context.python.folder("torch") is None:
        return None
    gpus = usable_gpus(context)
    outcome: Outcome | None
    if process.sync.cuda_ipc:
        outcome = _rehearse_ipc(context, process, gpus)
    elif backend := known(process.sync.backend):
        outcome = _rehearse_group(context, process, process.sync, backend, gpus)
    else:
        return None
    return outcome and replace(outcome, summary=f"{title_of(process.framework)}'s transport: {outcome.summary}")


def _unproven(what: str, why: str) -> Outcome:
    return Outcome.skip(f"{what} not proven: {why}")


def _rehearse_ipc(context: Context, process: Process, gpus: list[Gpu]) -> Outcome:
    if shareable := [gpu for gpu in gpus if not gpu.exclusive]:
        return share_tensor(context, process, shareable[:1])
    return _unproven("CUDA IPC", "the job's GPUs take one process at a time" if gpus else why_no_gpu(context))


def _rehearse_group(
    context: Context, process: Process, sync: WeightSync, backend: str, gpus: list[Gpu]
) -> Outcome | None:
    wanted = max(2, known(sync.group_size) or 2)
    if backend == "naive":
        return None
    if backend == "gloo":
        return form_group(context, process, Transport.TORCH_GLOO, [()] * min(wanted, _MOST_GLOO_RANKS), wanted)
    if backend != "nccl":
        return _unproven(backend, "rldoctor cannot rehearse it")
    if len(gpus) < 2:
        return _unproven("NCCL", "it needs two free GPUs" if gpus else why_no_gpu(context))
    transport = Transport.VLLM if sync.vllm_group and context.python.folder("vllm") else Transport.TORCH_NCCL
    return form_group(context, process, transport, [(gpu,) for gpu in gpus[:wanted]], wanted)


def form_group(
    context: Context, process: Process, transport: Transport, places: Sequence[Sequence[Gpu]], wanted: int
) -> Outcome:
    """Form a group with one rank in each place. Rank 0 broadcasts, and every rank checks the values."""
    context.progress(f"forming a group of {len(places)}")
    group = {"role": "rank", "transport": transport, "size": len(places), "port": free_port(), "secret": ""}
    ranks = [_start(context, process, gpus, {**group, "rank": rank}) for rank, gpus in enumerate(places)]
    results = _hear_all(context, ranks)
    if obstacle := next((event["name"] for result in results if (event := result.last("obstacle"))), None):
        if obstacle != "disabled":
            return _unproven("NCCL", "the job's torch sees no GPU")
        return Outcome("the communicator is disabled", [disabled_communicator(context)])
    answers = [answer for result in results if (answer := result.last("result"))]
    if len(answers) < len(ranks):
        return _failed(context, f"a group of {len(ranks)}", results, nccl=transport.uses_nccl)
    rate, data = bandwidth(process, _BYTES, answers[0]["seconds"])
    of = f" (the job's has {wanted})" if wanted > len(ranks) else ""
    summary = f"a group of {len(ranks)}{of} broadcast over {answers[0]['transport']} at {rate}"
    return Outcome(summary, data={"rehearsal": {"ranks": len(ranks), "bandwidth": data}})


def share_tensor(context: Context, process: Process, gpus: Sequence[Gpu]) -> Outcome:
    """One process hands a tensor's handle to another on the same device, which checks the values."""
    context.progress("passing a CUDA IPC handle")
    secret = os.urandom(16).hex()
    lender, borrower = (
        _start(context, process, gpus, {"role": role, "secret": secret}) for role in ("lender", "borrower")
    )
    results = _hear_all(context, [lender, borrower], relay_to=borrower)
    lent = results[0].last("result")
    if not (lent and results[1].last("result")):
        return _failed(context, "passing a CUDA IPC handle", results, nccl=False)
    if gpus and lent["device"] != "cuda":
        return _unproven("CUDA IPC", "the job's torch sees no GPU")
    where = f"a CUDA IPC handle on GPU {gpus[0].label}" if gpus else "a handle to shared memory"
    return Outcome(f"{where} passed from one process to another", data={"rehearsal": {"ipc": lent["device"]}})


def _start(context: Context, process: Process, gpus: Sequence[Gpu], arguments: Mapping[str, Any]) -> Probe:
    env = confined(env_on(context, gpus, process), context.workspace.folder("transport"))
    if process.sync and process.sync.expandable_segments_off:
        env.update({name: env[name].replace(*_NOT_EXPANDABLE) for name in _ALLOCATOR_VARIABLES if name in env})
    arguments = {**arguments, "bytes": _BYTES}
    grace_s = 5 if arguments["role"] == "lender" else 0  # it has a file in /dev/shm to remove
    return Probe(context.workspace, context.job.python, "sync_transport", arguments, env, grace_s=grace_s)


def _hear_all(context: Context, probes: Sequence[Probe], relay_to: Probe | None = None) -> list[ProbeResult]:
    """Listen until each has its result or one has ended. None is stopped before all are read."""
    deadline, waiting = context.deadline.within(_LONGEST_S, share=0.5), list(probes)
    while waiting and not deadline.expired and not any(probe.ended for probe in probes):
        for probe in list(waiting):
            event = probe.next_event(deadline.within(0.05))
            if event and event["event"] in ("result", "obstacle"):
                waiting = [] if event["event"] == "obstacle" else [one for one in waiting if one is not probe]
                if relay_to and probe is not relay_to:
                    relay_to.send(event)
    results = [probe.result(deadline.within(0)) for probe in probes]
    for probe in probes:
        probe.child.stop()
    return results


def _failed(context: Context, what: str, results: Sequence[ProbeResult], nccl: bool) -> Outcome:
    culprit = min(results, key=lambda result: (result.exit_status is None, len(result.events)))
    summary = f"{what} stopped at stage '{culprit.stage}'"
    opening = f"In a rehearsal of the job's weight sync, {summary}."
    if broke_in_our_code((culprit.last("error") or {}).get("traceback", "")):
        return Outcome.error(f"{summary}: {culprit.problem}")
    finding = shared_fault(context, culprit, opening)
    if not finding and nccl and culprit.stage in ("communicator", "transfer"):
        finding = Finding("nccl-transport", Severity.WARN, opening, [Evidence(culprit.problem or "")], NCCL_FIX)
    return Outcome(f"{summary}: {culprit.problem}", [finding] if finding else [], baseline=Status.ERROR)

"""What only a Ray cluster can get wrong: too little room for the job, and variables that stay with the driver."""

import json
import math
import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ....core.findings import Evidence, Finding, Severity, Status
from ....core.masking import MASK
from ....core.text import count, listing
from ....job.model import Job, Process, Role
from ....job.values import known, known_variables
from ....judging.check import Context
from ...node.facts import Facts, worker_variables
from ...results.ledger import CLUSTER, Ledger
from ...results.merge import label

# These matter to the driver alone, or differ from node to node by nature.
_DRIVER_ONLY = ("VLLM_HOST_IP", "NCCL_VERSION", "PYTORCH_VERSION", "PYTORCH_BUILD_VERSION", "PYTORCH_BUILD_NUMBER")
GPU_CHECKS = ("gpus", "memory", "executor", "collectives", "broadcast")
_ROUNDING = 1e-6  # bundles hold fractions of a GPU


@dataclass(frozen=True)
class RayNode:
    name: str
    id: str
    hostname: str
    alive: bool
    head: bool
    gpus: float
    free_gpus: float
    free_cpus: float
    death: str | None  # why it died, unless that was meant


def bundles_of(job: Job) -> list[float]:
    """The GPUs of each piece that must fit on one node. Where the framework does not say, any GPU will do."""
    bundles: list[float] = []
    for process in job.processes:
        if process.placement_groups:
            bundles += [bundle for group in process.placement_groups for bundle in group]
        elif process.role is not Role.RAY and (process.needs_ray or not job.recognised):
            bundles += [1.0] * (known(process.gpus) or 0) * (known(process.nodes) or 1)
    return [bundle for bundle in bundles if bundle > 0]


def shortfall(bundles: Sequence[float], room: Sequence[float]) -> str | None:
    """Why the bundles cannot fit nodes with this many GPUs each. It speaks only where no packing could work."""
    if sum(bundles) > sum(room) + _ROUNDING:
        return f"needs {sum(bundles):g} GPUs, and there are {sum(room):g}"
    for size in sorted(set(bundles), reverse=True):
        wanted = sum(bundle >= size for bundle in bundles)
        places = sum(math.floor(gpus / size + _ROUNDING) for gpus in room)
        if wanted > places:
            return f"needs {size:g} GPUs on one node {count(wanted, 'time')}, and there is room for {places}"
    return None


def excuse_spare_nodes(ledger: Ledger, job: Job, nodes: Sequence[RayNode]) -> None:
    """Lower the failures of nodes that the job can do without.

    On a shared cluster another job's node is full, and ours will not go there. The head runs the driver anyway.
    """
    bundles, failing = bundles_of(job), set(ledger.failing())
    if bundles and not shortfall(bundles, [node.free_gpus for node in nodes if node.name not in failing]):
        for node in nodes:
            why = "The job also fits on the other nodes, so Ray may not put it here."
            ledger.soften(node.name, why, GPU_CHECKS if node.head else None)


def judge_resources(ledger: Ledger, context: Context, nodes: Sequence[RayNode], most_gpus: float) -> None:
    bundles, free = bundles_of(context.job), [node.free_gpus for node in nodes]
    stock = f"{sum(free):g} of Ray's {sum(node.gpus for node in nodes):g} GPUs are free"
    if not bundles:
        ledger.note(CLUSTER, f"{stock}; what the job needs is not known")
    elif finding := _no_room(context, bundles, nodes, most_gpus):
        ledger.note(CLUSTER, stock, findings=[finding])
    else:
        ledger.note(CLUSTER, f"the job's {sum(bundles):g} GPUs fit: {stock}", Status.PASS)


def _no_room(context: Context, bundles: Sequence[float], nodes: Sequence[RayNode], most_gpus: float) -> Finding | None:
    severity, cpus = Severity.FAIL, sum(node.free_cpus for node in nodes)
    if why := shortfall(bundles, [node.gpus for node in nodes]):
        message = f"The job {why} in the whole Ray cluster, so it would wait for ever."
        fix = "Ask for less, or add nodes; on each:\n  ray start --address=HEAD:PORT"
    elif why := shortfall(bundles, [node.free_gpus for node in nodes]):
        message = f"The job {why} among Ray's free GPUs, so it would wait until other work ends."
        fix = "See what holds them:\n  ray list placement-groups --filter state=CREATED"
        severity = Severity.INFO if context.options.mid_job else severity
    elif cpus < len(bundles) and not context.options.mid_job:
        message = f"Ray has {cpus:g} free CPUs for {count(len(bundles), 'bundle')}. "
        message += "Trainers ask for at least one with each, and would wait for ever."
        severity, fix = (
            Severity.WARN,
            f"Give each node's `ray start` more:\n  --num-cpus={4 * math.ceil(len(bundles) / len(nodes))}",
        )
    else:
        return None
    if most_gpus > sum(node.gpus for node in nodes) and most_gpus >= sum(bundles) and severity is Severity.FAIL:
        severity, message = Severity.WARN, f"The job {why} now, so it will wait until the autoscaler adds nodes."
    alike: dict[str, list[str]] = {}
    for node in nodes:
        alike.setdefault(f"{node.free_gpus:g} of {node.gpus:g} GPUs and {node.free_cpus:g} CPUs free", []).append(
            node.name
        )
    asked = [
        value.evidence()
        for one in context.job.processes
        if one.role is not Role.RAY
        for value in (one.gpus, one.nodes)
        if value
    ]
    evidence = [*(Evidence(f"{label(names)}: {state}") for state, names in alike.items()), *asked]
    return Finding("ray-resources", severity, message, evidence, fix)


def judge_variables(ledger: Ledger, driver: Process, facts: Mapping[str, Facts]) -> None:
    """Report the driver's variables that the workers lack. Workers inherit from `ray start`, not from the driver."""
    wanted = worker_variables({**known_variables(driver.env), **known_variables(driver.runtime_env)})
    wanted = {name: value for name, value in wanted.items() if name not in _DRIVER_ONLY}
    lacking = {
        host: [name for name in wanted if one.variables.get(name) != wanted[name]] for host, one in facts.items()
    }
    for host, names in lacking.items():
        if names:
            ledger.charge(
                [host], CLUSTER, "variables of the driver do not reach it", _stranded(names, wanted, facts[host])
            )
    if wanted and facts and not any(lacking.values()):
        ledger.note(
            CLUSTER, f"the driver's {count(len(wanted), 'variable')} for NCCL, vLLM and the like reach the workers"
        )


def _stranded(names: Sequence[str], wanted: Mapping[str, str], worker: Facts) -> Finding:
    shown = {name: wanted[name] for name in names if MASK not in wanted[name]}
    fix = []
    if shown:
        option = shlex.quote(json.dumps({"env_vars": shown}))
        fix += [
            "Pass them in the runtime environment, here or in `ray.init(runtime_env=...)`:",
            f"  --runtime-env-json={option}",
        ]
    if secret := [name for name in names if name not in shown]:
        fix.append(f"Export {listing(secret)} on each node before `ray start`.")
    return Finding(
        "ray-cluster",
        Severity.WARN,
        f"The driver's {listing([*names[:5], *(['more'] if names[5:] else [])])} will not reach Ray's workers,"
        " which get the variables of `ray start` and of the job's runtime environment.",
        [
            Evidence(f"{name}={wanted[name]} for the driver; the workers have {worker.variables.get(name, 'none')}")
            for name in names
        ],
        "\n".join(fix),
    )


def judge_dead_nodes(ledger: Ledger, nodes: Sequence[RayNode]) -> None:
    """The job can do without them if the rest has room, which is judged apart."""
    alive = Counter(node.hostname for node in nodes if node.alive)
    # A machine that came back has a new id. Where several nodes share a machine, there is no telling.
    if dead := [node for node in nodes if node.death and alive[node.hostname] != 1]:
        finding = Finding(
            "ray-cluster",
            Severity.WARN,
            f"{label([node.name for node in dead])}: Ray lists the node as dead, so the job has to do without it.",
            [Evidence(f"{node.name}: {node.death}") for node in dead[:6]],
            "See why in raylet.out there, then start Ray on it again:\n  tail /tmp/ray/session_latest/logs/raylet.out",
        )
        ledger.note(CLUSTER, f"{len(dead)} dead", findings=[finding])

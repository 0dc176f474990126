"""`--cluster env`: a launcher has started us once on each node. The first node coordinates, and all get its verdict.

Each node reads its own job and runs its own checks first, so that the meeting's ports are not found to be taken.
"""

import shlex
import socket
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from ....checking.runner import Progress, whole_report
from ....core.errors import InputError
from ....core.findings import Evidence, Finding, Severity, Status
from ....core.results import CheckReport, CheckResult
from ....host import Host, hostlist
from ....host.peers import DEFAULT_MASTER_PORT, Place, place_of, under_torchrun
from ....job.values import inherited, known
from ....judging.check import Context
from ...node.agent import Agent
from ...node.briefing import options_for_node, place_variables
from ...results.ledger import CLUSTER, Ledger
from ...survey.steps import CHECKS_SHARE, ClusterSurvey
from .. import slurm
from .first_node import UNNAMED, EnvFleet
from .handshake import Run, Unmet
from .other_nodes import Caller

# Beyond this many nodes, only the first one's report keeps each node's results.
_MOST_SHARED_REPORTS = 64


def check(context: Context, progress: Progress) -> CheckReport:
    environ = context.host.environ
    rank, nodes, master_addr, place = _place(environ)
    if environ.get("LOCAL_RANK", environ.get("SLURM_LOCALID", "0")).strip() not in ("", "0"):
        result = CheckResult(CLUSTER, Status.SKIP, "this node is checked by its local rank 0")
        return replace(whole_report(context), checks=[result])
    run = Run.of(environ, place)
    ports = [*run.ports, *([] if under_torchrun(environ) else [place.master_port or DEFAULT_MASTER_PORT])]
    agent = Agent(_own_context(context, rank, nodes, place), progress)
    checked = agent.check(context.deadline.remaining * CHECKS_SHARE)
    try:
        if rank == 0:
            fleet = EnvFleet(agent, nodes, run, partial(_exclusion, environ), context.deadline)
            return _coordinate(context, progress, fleet, ports, master_addr)
        progress(CLUSTER, f"calling the first node at {master_addr}")
        return replace(Caller(agent, rank, run).attend(master_addr, ports, context.deadline), host=socket.gethostname())
    except Unmet as unmet:
        return _alone(context, checked.report, unmet)
    finally:
        agent.stop_listening()
        progress(CLUSTER, None)


def _place(environ: Mapping[str, str]) -> tuple[int, int, str, Place]:
    place = place_of(environ)
    rank = 0 if place.count == 1 and place.rank is None else place.rank
    master_addr = place.master_addr or ("127.0.0.1" if place.count == 1 else None)
    if place.count is None or rank is None or master_addr is None:
        needs = {
            "the number of nodes (NNODES or WORLD_SIZE)": place.count,
            "this node's rank (NODE_RANK or RANK)": rank,
            "the first node's address (MASTER_ADDR)": master_addr,
        }
        raise InputError(
            f"--cluster env: no variable gives {'; '.join(what for what, got in needs.items() if got is None)}"
        )
    if rank >= place.count:
        raise InputError(f"--cluster env: this node has rank {rank}, but there are only {place.count} nodes")
    return rank, place.count, master_addr, place


def _own_context(context: Context, rank: int, nodes: int, place: Place) -> Context:
    job, environ = context.job, {**context.host.environ, **place_variables(rank, nodes)}
    held = place.master_port if under_torchrun(environ) else None
    processes = tuple(
        replace(
            process,
            env={**process.env, **inherited(place_variables(rank, nodes))},
            ports=tuple(port for port in process.ports if held is None or known(port.number) != held),
        )
        for process in job.processes
    )
    host = Host(environ, context.workspace, context.deadline)
    return replace(
        context, job=replace(job, processes=processes), host=host, options=options_for_node(context.options, rank)
    )


def _coordinate(
    context: Context, progress: Progress, fleet: EnvFleet, ports: Sequence[int], master_addr: str
) -> CheckReport:
    try:
        progress(CLUSTER, "waiting for the other nodes")
        fleet.gather(ports)
        report = ClusterSurvey(context, fleet, progress, master_addr).run()
        shared = report
        if len(report.nodes) > _MOST_SHARED_REPORTS:
            shared = replace(report, nodes=[replace(node, checks=()) for node in report.nodes])
        fleet.announce(shared)
        return report
    finally:
        fleet.close()


def _alone(context: Context, own: CheckReport, unmet: Unmet) -> CheckReport:
    """Report this node's own results, with why there are no others."""
    ledger = Ledger(context.options)
    ledger.enter(socket.gethostname(), own)
    if unmet.cause is None:
        ledger.note(CLUSTER, unmet.message, Status.ERROR)
    else:
        finding = Finding(
            unmet.cause, Severity.FAIL, unmet.message, [Evidence(text) for text in unmet.evidence], unmet.fix
        )
        ledger.note(CLUSTER, "no verdict from the first node, so these are this node's own results", findings=[finding])
    return ledger.report(whole_report(context))


def _exclusion(environ: Mapping[str, str], names: Sequence[str]) -> str:
    named = [name for name in names if not name.startswith(UNNAMED)]
    if named and "SLURM_JOB_ID" in environ:
        return slurm.exclusion([name.partition(".")[0] for name in named])
    if named and "KUBERNETES_SERVICE_HOST" in environ:
        return (
            "To run elsewhere, give the Pods a nodeAffinity of kubernetes.io/hostname NotIn what this lists:\n"
            f"  kubectl get pod {shlex.join(named)} -o 'custom-columns=:spec.nodeName'"
        )
    return f"Or leave {hostlist.compress(names)} out of the launcher's list of nodes."

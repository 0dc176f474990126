"""Reach the nodes of a Ray cluster. Ray is imported only by a probe, in the job's Python."""

import math
import re
import socket
import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from urllib.parse import urlsplit

from ....checking.runner import Progress, whole_report
from ....children.probe import Probe
from ....core.deadline import Deadline
from ....core.errors import InputError
from ....core.findings import Evidence, Finding, Severity, Status
from ....core.options import Level
from ....core.results import CheckReport
from ....core.text import duration, one_line
from ....host import Host
from ....host.addresses import resolve
from ....job.model import PortUse, Role
from ....job.values import known_variables
from ....judging.check import Context
from ...node.briefing import briefings
from ...node.facts import main_process
from ...results.ledger import CLUSTER, Ledger
from ...results.merge import label
from ...survey.fleet import Fleet, Loss, distinct_names
from ...survey.steps import ClusterSurvey
from . import findings as ray_findings
from .bundle import build_bundle
from .findings import GPU_CHECKS, RayNode

_NODE_GONE = r"(?i)node ?(?:has )?died|node .*(?:dead|terminated)|Actor(?:Unschedulable|Unavailable)|RuntimeEnvSetup"


class Unreachable(Exception):
    """The driver could not join the cluster."""

    def __init__(self, why: str, certain: bool) -> None:
        self.why, self.certain = why, certain


def check(context: Context, progress: Progress) -> CheckReport:
    if context.python.folder("ray") is None:
        raise InputError(f"--cluster ray: {context.job.python} has no Ray; name the job's interpreter with --python")
    progress(CLUSTER, "joining Ray")
    address = _address(context)
    try:
        probe, nodes, most_gpus = _join(context, address)
    except Unreachable as error:
        progress(CLUSTER, None)
        return _no_cluster(context, address, error)
    alive = [node for node in nodes if node.alive]
    fleet = RayFleet(probe, alive)
    try:
        # Ray puts no rank on a node without GPUs while others have them.
        bystanders = [node.name for node in alive if not node.gpus] if any(node.gpus for node in alive) else []
        progress(CLUSTER, f"starting on {len(alive)} nodes")
        orders = briefings(_as_workers_see_it(context), fleet.names, dict.fromkeys(bystanders, GPU_CHECKS))
        fleet.ask(orders, context.deadline.within(90, share=0.45))
        survey = ClusterSurvey(context, fleet, progress, bystanders=bystanders)
        survey.examine()
        if context.reaches(Level.QUICK):
            ray_findings.excuse_spare_nodes(survey.ledger, context.job, alive)
            ray_findings.judge_resources(survey.ledger, context, alive, most_gpus)
            ray_findings.judge_variables(survey.ledger, main_process(context.job), survey.facts)
        ray_findings.judge_dead_nodes(survey.ledger, nodes)
        return survey.report()
    finally:
        fleet.close()


def _address(context: Context) -> str:
    """The dashboard's address is for submitting jobs; a driver finds the cluster by itself."""
    address = known_variables(main_process(context.job).env).get("RAY_ADDRESS", "")
    return address if address and not address.startswith("http") else "auto"


def _join(context: Context, address: str) -> tuple[Probe, list[RayNode], float]:
    _knock(address, context.deadline.within(5, share=0.3))
    process = main_process(context.job)
    try:
        bundle = context.workspace.folder("ray") / "bundle.zip"
        bundle.write_bytes(build_bundle())
        arguments = {"address": address, "bundle": str(bundle), "env": known_variables(process.runtime_env)}
        env = {**context.host.environ, "RAY_ADDRESS": address, "RAY_USAGE_STATS_ENABLED": "0"}
        probe = Probe(context.workspace, context.job.python, "ray_relay", arguments, env)
    except OSError as error:
        raise Unreachable(str(error), certain=False) from None
    deadline = context.deadline.within(90, share=0.6)
    allowed = duration(deadline.remaining)
    while event := probe.next_event(deadline):
        if event["event"] == "cluster":
            found = sorted(event["nodes"], key=lambda node: (not node["alive"], not node["head"], node["hostname"]))
            names = distinct_names([node["hostname"] for node in found])
            return (
                probe,
                [RayNode(name=name, **node) for name, node in zip(names, found, strict=True)],
                event["most_gpus"],
            )
    result = probe.finish(deadline)
    if result.exit_status is None:
        raise Unreachable(f"no answer within {allowed}, at '{result.stage}'", certain=False)
    raise Unreachable(str(result.problem), certain=result.stage == "connect")


def _knock(address: str, deadline: Deadline) -> None:
    """Test that Ray's port is open, since Ray would go on calling a closed one for minutes."""
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        if parts.hostname and parts.port:
            host = "127.0.0.1" if parts.hostname == "localhost" else resolve(parts.hostname, deadline)[0]
            socket.create_connection((host, parts.port), max(deadline.remaining, 0.1)).close()
    except ValueError:
        raise InputError(f"RAY_ADDRESS: {address!r} is not HOST:PORT") from None
    except OSError as error:
        raise Unreachable(error.strerror or str(error), certain=True) from None


def _no_cluster(context: Context, address: str, error: Unreachable) -> CheckReport:
    ledger = Ledger(context.options)
    if any(process.role is Role.RAY or process.remote for process in context.job.processes):
        advice = "run this on a node of the cluster, once Ray is up"
        ledger.note(CLUSTER, f"could not join Ray ({error.why}); {advice}", Status.ERROR)
    elif address == "auto" and "any running Ray" in error.why:  # a driver would start a cluster of its own
        raise InputError("--cluster ray: no Ray cluster runs here; start one, or set RAY_ADDRESS to its HOST:PORT")
    elif error.certain:
        cluster = "This machine's Ray cluster" if address == "auto" else f"The Ray cluster at {address}"
        finding = Finding(
            "ray-cluster",
            Severity.FAIL,
            f"{cluster} cannot be joined from here, so the job's driver will not start.",
            [Evidence(error.why)],
            "Run this on a node of the cluster, with RAY_ADDRESS set to the head's HOST:PORT. To see whether it is"
            " up:\n  ray status",
        )
        ledger.note(CLUSTER, "could not join Ray", findings=[finding])
    else:
        ledger.note(CLUSTER, f"could not join Ray: {error.why}", Status.ERROR)
    return ledger.report(whole_report(context))


def _as_workers_see_it(context: Context) -> Context:
    """A worker has its node's Python and variables, and those of the runtime environment. Ray itself is up."""
    processes = [process for process in context.job.processes if process.role is not Role.RAY] or context.job.processes
    workers = tuple(
        replace(
            process,
            env=process.runtime_env,
            runtime_env={},
            ports=tuple(port for port in process.ports if port.use is not PortUse.RAY),
        )
        for process in processes
    )
    job = replace(context.job, python="", processes=workers)
    return replace(
        context,
        job=job,
        host=Host({}, context.workspace, context.deadline),
        options=replace(context.options, mid_job=True),
    )


class RayFleet(Fleet):
    def __init__(self, probe: Probe, nodes: Sequence[RayNode]) -> None:
        super().__init__([node.name for node in nodes], partial(_exclusion, nodes))
        self._probe = probe
        self._ids = {node.name: node.id for node in nodes}
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    def _listen(self) -> None:
        names = {node_id: name for name, node_id in self._ids.items()}
        while event := self._probe.next_event(Deadline(math.inf)):
            if event["event"] == "answer":
                self.deliver(names[event["node"]], event.get("reply") or _loss(event))
        why = self._probe.result(Deadline.after(1)).problem or ""
        for name in self.names:
            self.deliver(name, Loss("could not be checked: Ray's driver ended", why, ours=True))

    def send(self, name: str, line: str) -> None:
        self._probe.send({"node": self._ids[name], "line": line})

    def close(self) -> None:
        self._probe.send({"lost": [self._ids[name] for name in self.lost]})
        self._listener.join(8)


def _exclusion(nodes: Sequence[RayNode], names: Sequence[str]) -> str:
    workers = [node.name for node in nodes if node.name in names and not node.head]
    return f"Ray has no exclude list. To do without {label(workers)}, run there:\n  ray stop" if workers else ""


def _loss(event: Mapping[str, str]) -> Loss:
    if "gone" in event and re.search(_NODE_GONE, event["gone"]):
        return Loss("is dead, or cannot start Ray's workers", one_line(event["gone"]), "ray-cluster")
    return Loss(
        "could not be checked: rldoctor does not start there", one_line(event.get("gone") or event["broke"]), ours=True
    )

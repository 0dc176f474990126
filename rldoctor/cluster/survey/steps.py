"""The steps of a run across nodes, once a fleet has reached them."""

from collections.abc import Collection
from dataclasses import replace

from ...checking.runner import Progress, run_in, whole_report
from ...core.deadline import Deadline
from ...core.findings import Evidence, Finding, Severity, Status
from ...core.options import Level
from ...core.results import CheckReport, CheckResult
from ...judging.check import Context
from ..node.briefing import COORDINATOR_CHECKS
from ..node.facts import Facts
from ..node.orders import RunChecks
from ..results.ledger import CLUSTER, Ledger
from . import compare
from .collective import Collectives
from .fleet import Fleet, Loss
from .reach import Reach, master_of

# Of the time that is left, the part that a node's own checks may take.
CHECKS_SHARE = 0.55


class ClusterSurvey:
    def __init__(
        self,
        context: Context,
        fleet: Fleet,
        progress: Progress,
        master_addr: str | None = None,
        bystanders: Collection[str] = (),
    ) -> None:
        """`master_addr` holds unless the job names one; None: there is none. Bystanders will run no rank."""
        self.ledger = Ledger(context.options, fleet.exclusion)
        self.facts: dict[str, Facts] = {}
        self._context, self._fleet, self._progress = context, fleet, progress
        self._master_addr, self._bystanders = master_addr, bystanders

    def run(self) -> CheckReport:
        self.examine()
        return self.report()

    def examine(self) -> None:
        context = self._context
        self._check_nodes()
        workers = {name: facts for name, facts in self.facts.items() if name not in self._bystanders}
        compare.compare(self.ledger, context.job, workers)
        if len(workers) > 1 and context.reaches(Level.QUICK):
            self._progress(CLUSTER, "calling the peers")
            reach = Reach(context, self._fleet, self.ledger, workers)
            reach.run(master_of(context, self._master_addr, workers, self._fleet.names[0]))
            if context.reaches(Level.FULL):
                Collectives(context, self._fleet, self.ledger, workers, self._progress, reach.proven).run()
        for name, loss in self._fleet.lost.items():
            # If nobody answers, the fault is more likely in our way of asking than in every node.
            self._charge_loss(name, replace(loss, ours=loss.ours or not self._fleet.live))

    def _check_nodes(self) -> None:
        fleet, remaining = self._fleet, self._context.deadline.remaining
        self._progress(CLUSTER, f"checking {len(fleet.live)} nodes")
        orders = dict.fromkeys(fleet.names, RunChecks(remaining * CHECKS_SHARE))
        replies = fleet.ask(orders, Deadline.after(remaining * (CHECKS_SHARE + 0.2)))
        for name in fleet.names:
            self.ledger.enter(name, replies[name].report if name in replies else CheckReport([]))
        for name, reply in replies.items():
            if reply.facts:
                self.facts[name] = reply.facts
                self.ledger.record(name, CheckResult(CLUSTER, Status.PASS, "answered"))
            else:
                self.ledger.record(name, CheckResult(CLUSTER, Status.ERROR, "too slow to be compared; raise --timeout"))

    def report(self) -> CheckReport:
        context, options = self._context, self._context.options
        only = tuple(check for check in COORDINATOR_CHECKS if self.ledger.selected(check))
        if only and not any(self.ledger.result(name, only[0]) for name in self._fleet.names):
            for result in run_in(replace(context, options=replace(options, only=only, skip=())), self._progress).checks:
                self.ledger.add(result)
        self._progress(CLUSTER, None)
        return self.ledger.report(whole_report(context))

    def _charge_loss(self, name: str, loss: Loss) -> None:
        if loss.ours:
            summary = ": ".join(filter(None, (loss.what, loss.detail)))
            self.ledger.record(name, CheckResult(CLUSTER, Status.ERROR, summary))
            return
        finding = Finding(
            loss.cause,
            Severity.FAIL,
            f"The node {loss.what}. The job's other ranks would wait for it until they time out.",
            [Evidence(loss.detail or f"{len(self._fleet.live)} of {len(self._fleet.names)} nodes answered")],
            "Have the node looked at. If it is only slow to start, raise --timeout.",
        )
        self.ledger.charge([name], CLUSTER, "no answer", finding)

"""The group across nodes and the search that follows, with scripted ranks. test_env.py has real ones."""

import sys

import pytest

from rldoctor.checking.context import open_context
from rldoctor.cluster.link import wire
from rldoctor.cluster.node import orders
from rldoctor.cluster.node.facts import Facts
from rldoctor.cluster.results.ledger import Ledger
from rldoctor.cluster.schedulers import slurm
from rldoctor.cluster.survey.collective import Collectives
from rldoctor.cluster.survey.fleet import Fleet
from rldoctor.core.findings import Status
from rldoctor.core.options import Options
from rldoctor.core.results import CheckReport, CheckResult

NAMES = [f"n{number}" for number in range(1, 6)]
FAST = orders.RankState("leave", broadcast_s=0.01)


class ScriptedRanks(Fleet):
    """Every rank of a group that has n3 in it ends as `spoilt`."""

    def __init__(self, spoilt):
        super().__init__(NAMES, slurm.exclusion)
        self.spoilt, self.round = spoilt, {}

    def ask(self, given, deadline):
        self.round = given
        return super().ask(given, deadline)

    def send(self, name, line):
        order = wire.decode(line, orders.Order)
        if isinstance(order, orders.PrepareRank):
            reply = orders.RankState("rendezvous", waiting=True, port=1 + NAMES.index(name))
        else:  # a group's ranks share its first one's port
            reply = self.spoilt if self.round.get("n3") == order else FAST
        self.deliver(name, wire.encode(reply))


@pytest.mark.parametrize(
    ("spoilt", "severity"),
    [
        (FAST, None),
        (orders.RankState("leave", broadcast_s=2.0), "warn"),
        (orders.RankState("broadcast", problem="no answer in time", timed_out=True), "fail"),
    ],
    ids=["healthy", "slow", "stuck"],
)
def test_the_node_that_spoils_a_collective_is_named_and_excluded(spoilt, severity):
    fleet = ScriptedRanks(spoilt)
    with open_context(Options(python=sys.executable, cluster="slurm")) as context:
        ledger = Ledger(context.options, fleet.exclusion)
        for name in NAMES:
            ledger.enter(name, CheckReport([CheckResult("collectives", Status.PASS, "verified")]))
        facts = {name: Facts(name, {}) for name in NAMES}
        Collectives(context, fleet, ledger, facts, lambda check_id, text: None, {}).run()
    report = ledger.report(CheckReport([]))
    assert "gloo across n[1-5]" in report["collectives"].summary
    assert [(one.severity, one.fix.split()[-1]) for one in report.findings] == [(severity, "--exclude=n3")] * bool(
        severity
    )


def test_nodes_whose_gpus_went_untested_still_try_gloo_and_do_not_pass():
    fleet = ScriptedRanks(FAST)
    alone = CheckResult("collectives", Status.SKIP, "NCCL not proven", data={"transports": {"gloo": {}}})
    with open_context(Options(python=sys.executable, cluster="slurm")) as context:
        ledger = Ledger(context.options, fleet.exclusion)
        for name in NAMES:
            ledger.enter(name, CheckReport([alone]))
        facts = {name: Facts(name, {}, gpus=["NVIDIA H100"]) for name in NAMES}
        Collectives(context, fleet, ledger, facts, lambda check_id, text: None, {}).run()
    result = ledger.report(CheckReport([]))["collectives"]
    assert result.status == "skip"
    assert "gloo across n[1-5]: verified" in result.summary and "NCCL across nodes not proven" in result.summary

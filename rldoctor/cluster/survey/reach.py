"""Real traffic: every node calls the master's port, and its peers at the addresses that the libraries will use."""

import os
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from ...core.deadline import Deadline
from ...core.findings import Status
from ...host.addresses import look_up, means_this_machine
from ...host.peers import DEFAULT_MASTER_PORT, place_of, under_torchrun
from ...job.model import PortUse
from ...job.values import known
from ...judging.check import Context
from ..node.facts import Facts, main_process
from ..node.orders import CallPeers, Listen, StopListening
from ..node.traffic import Answer, Call
from ..results.ledger import Ledger
from . import reach_findings
from .compare import compare_clocks
from .fleet import Fleet
from .reach_findings import Answers, Master

# Up to this many nodes, each calls every other; beyond, those 1, 2, 4... ranks ahead.
_FULL_MESH = 32
_CALL_S = 4  # long enough for two lost packets


def master_of(context: Context, default_addr: str | None, facts: Mapping[str, Facts], first: str) -> Master | None:
    """Find the node, address and port at which the job's ranks meet; None if they need not, or it gave no facts."""
    process, environ = main_process(context.job), context.host.environ
    if default_addr is None or (context.job.recognised and not process.spans_nodes):
        return None
    place = place_of(
        {name: value.value for name, value in process.env.items() if value.value and "NODELIST" not in name}
    )
    stated = known(process.master_addr) or place.master_addr
    addr = stated or default_addr
    ports = [port.number.value for port in process.ports if port.use is PortUse.MASTER and not port.guess]
    port = next(filter(None, ports), None) or place.master_port
    node = next(_nodes_at(addr, facts, context.deadline), first)
    launcher_holds_it = under_torchrun(environ) and port == place_of(environ).master_port
    if node not in facts:
        return None
    # A script that works the address out as it runs mostly takes the first node's name.
    named = stated or process.master_addr or "MASTER_ADDR" in process.env
    return Master(
        node,
        addr if named else "",
        port or DEFAULT_MASTER_PORT,
        is_guess=port is None or bool(named and not stated),
        addr_is_stated=bool(stated),
        launcher_holds_it=launcher_holds_it,
    )


def _nodes_at(addr: str, facts: Mapping[str, Facts], deadline: Deadline) -> Iterator[str]:
    """The nodes that have this name or address."""
    ips = {ip for ip in look_up(addr, deadline).ips if not means_this_machine(ip)}
    return (
        name for name, one in facts.items() if addr in (name, one.hostname) or ips & {at.ip for at in one.addresses}
    )


def peers_of(name: str, names: Sequence[str]) -> list[str]:
    size, rank = len(names), names.index(name)
    steps = range(1, size) if size <= _FULL_MESH else (1 << power for power in range((size - 1).bit_length()))
    return [names[(rank + step) % size] for step in steps]


@dataclass
class Reach:
    context: Context
    fleet: Fleet
    ledger: Ledger
    facts: Mapping[str, Facts]

    def __post_init__(self) -> None:
        # For each node, an address at which all who tried reached it.
        self.proven: dict[str, str] = {}
        self._token = os.urandom(16).hex()
        self._ports: dict[str, int] = {}

    def run(self, master: Master | None) -> None:
        testing = self.ledger.selected("network")
        if self.context.deadline.remaining < 1.5:
            self.ledger.note("network", "no time was left to call the peers; raise --timeout", Status.ERROR)
            return
        master_listens = self._listen(master if testing else None)
        if testing:
            self._test_peers()
            if master and master.node in self.fleet.live:
                self._test_master(master, master_listens or master.launcher_holds_it)
        self.fleet.ask(dict.fromkeys(self._ports, StopListening()), self.context.deadline.within(10))

    def _listen(self, master: Master | None) -> bool:
        holder = master.node if master and not master.launcher_holds_it else None
        orders = {
            name: Listen(name, self._token, master.port if master and name == holder else None) for name in self.facts
        }
        before = time.time()
        replies = self.fleet.ask(orders, self.context.deadline.within(15, share=0.4))
        after = time.time()
        compare_clocks(self.ledger, {name: (one.clock - after, one.clock - before) for name, one in replies.items()})
        self._ports = {name: reply.port for name, reply in replies.items()}
        return any(reply.on_master_port for reply in replies.values())

    def _test_peers(self) -> None:
        names = list(self._ports)
        calls = {
            name: [call for peer in peers_of(name, names) for call in self._calls(peer, picked=True)] for name in names
        }
        answers = self._call(calls)
        # Where a picked address fails, the peer's other addresses tell a wrong interface from a firewall.
        failed = {name: {call.peer for call, answer in own.items() if answer.problem} for name, own in answers.items()}
        again = {
            name: [call for peer in peers if peer for call in self._calls(peer, picked=False)]
            for name, peers in failed.items()
        }
        for name, own in self._call({name: own for name, own in again.items() if own}).items():
            answers[name].update(own)
        live = set(self.fleet.live)
        heard: Answers = {}
        for name, own in answers.items():
            for call, answer in own.items():
                if call.peer and {name, call.peer} <= live:
                    heard.setdefault((name, call.peer), {})[call.host] = answer.problem
        self.proven = reach_findings.proven_addresses(heard)
        reach_findings.judge_peers(self.ledger, self.context.job, self.facts, heard, self.proven)
        reached = sum(None in problems.values() for problems in heard.values())
        self.ledger.note("network", f"{reached} of {len(heard)} calls between nodes got through on ephemeral ports")

    def _test_master(self, master: Master, listens: bool) -> None:
        proven = self.proven.get(master.node)
        master = replace(master, addr=master.addr or proven or "")
        if not (listens and master.addr):
            why = "no peer reaches its node" if listens else "it is taken"
            self.ledger.note("network", f"the master's port, {master.port}, was not called: {why}")
            return
        call = Call(master.addr, master.port, None if master.launcher_holds_it else master.node)
        answers = {name: own[call] for name, own in self._call(dict.fromkeys(self._ports, (call,))).items() if own}
        reach_findings.judge_master(self.ledger, master, answers, proven)
        arrived = sum(answer.problem is None for answer in answers.values())
        self.ledger.note("network", f"{arrived} of {len(answers)} to the master at {master.addr}:{master.port}")

    def _calls(self, peer: str, picked: bool) -> list[Call]:
        facts = self.facts[peer]
        picks = [pick.address for pick in facts.picks if pick.address and not pick.address.link_local]
        others = [
            one for one in facts.addresses if one.running and not (one.loopback or one.link_local or one in picks)
        ]
        others.sort(key=lambda address: address.for_guests)
        chosen = (picks or others[:1]) if picked else others[:8]
        return [Call(ip, self._ports[peer], peer) for ip in dict.fromkeys(address.ip for address in chosen)]

    def _call(self, calls: Mapping[str, Sequence[Call]]) -> dict[str, dict[Call, Answer]]:
        deadline = self.context.deadline
        seconds = min(_CALL_S, deadline.remaining * 0.3)
        orders = {name: CallPeers(self._token, own, seconds) for name, own in calls.items()}
        replies = self.fleet.ask(orders, deadline.within(30, share=0.9))
        return {name: dict(zip(calls[name], reply.answers, strict=False)) for name, reply in replies.items()}

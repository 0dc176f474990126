"""One group across all nodes, a rank on each; and if it fails or crawls, the search for the node or link at fault."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from ...checking.runner import Progress
from ...core.findings import Evidence, Finding, Severity, Status
from ...core.text import count, size
from ...host.picks import GLOO, NCCL
from ...judging.check import Context
from ...probing.collective import Rank
from ..node.facts import Facts
from ..node.orders import PAYLOAD, PrepareRank, RankState, RunRank
from ..results.ledger import CLUSTER, Ledger
from ..results.merge import label, with_exclusion
from .collective_search import Culprits, Group, isolate
from .fleet import Fleet
from .reach_findings import severity_across_nodes

_CHECK = "collectives"
_NAMES = {"gloo": GLOO, "nccl": NCCL}
# Bytes a second of a broadcast. Gigabit Ethernet carries several times this, so less is worth a look at the pairs.
_SLOW = 20 << 20
# A pair that is this many times slower than the best is the odd one.
_ODD_RATIO = 5
_GROUP_S = 30
_SHORTEST_FAIR_S = 5


@dataclass(frozen=True)
class Trial:
    """One group's run. With neither a rate nor problems, it could not be made."""

    rate: float | None = None
    problems: Mapping[str, str] = field(default_factory=dict)
    untested: str = ""


@dataclass
class Collectives:
    context: Context
    fleet: Fleet
    ledger: Ledger
    facts: Mapping[str, Facts]
    progress: Progress
    proven: Mapping[str, str]  # the address at which each node was reached

    def run(self) -> None:
        able = [name for name in self.fleet.live if name in self.facts and self._is_able(name)]
        if len(able) < 2:
            if any(self._has_run(name) for name in self.facts):
                self.ledger.note(_CHECK, "not run across nodes: fewer than two are fit for it")
            return
        self._examine("gloo", able)
        with_gpus = [name for name in able if self.facts[name].has_usable_gpu and name in self.fleet.live]
        if len(with_gpus) > 1:
            self._examine("nccl", with_gpus)
        elif any(self.facts[name].gpus for name in able):
            self.ledger.note(_CHECK, "NCCL across nodes not proven: fewer than two have a free GPU for the job")

    def _status(self, name: str, check_id: str) -> Status | None:
        result = self.ledger.result(name, check_id)
        return result.status if result else None

    def _has_run(self, name: str) -> bool:
        """Whether the node formed a group of its own, or tried to. It is a skip too where only NCCL was left out."""
        result = self.ledger.result(name, _CHECK)
        return result is not None and (result.status is not Status.SKIP or "transports" in result.data)

    def _is_able(self, name: str) -> bool:
        """Whether to take the node in. One whose fault is known already would only make the others wait."""
        return (
            self._has_run(name)
            and self._status(name, _CHECK) not in (Status.FAIL, Status.ERROR)
            and self._status(name, "network") is not Status.FAIL
        )

    def _examine(self, backend: str, names: Sequence[str]) -> None:
        self.progress(CLUSTER, f"forming a {_NAMES[backend]} group on {len(names)} nodes")
        (trial,) = self._run_groups(backend, [tuple(names)])
        across = f"{_NAMES[backend]} across {label(names)}"
        if trial.untested:
            self.ledger.note(_CHECK, f"{across} could not be tested: {trial.untested}", Status.ERROR)
        elif trial.rate and trial.rate >= _SLOW:
            self.ledger.note(_CHECK, f"{across}: verified, {size(trial.rate)}/s")
        else:
            culprits, trials = self._isolate(backend, names, trial)
            outcome = f"verified, but at {size(trial.rate)}/s" if trial.rate else "failed"
            searched = f", searched in {count(culprits.rounds, 'round')}" if culprits.rounds else ""
            self.ledger.note(_CHECK, f"{across}: {outcome}{searched}")
            self._charge(backend, names, culprits, {tuple(names): trial, **trials})

    def _isolate(self, backend: str, names: Sequence[str], whole: Trial) -> tuple[Culprits, dict[Group, Trial]]:
        trials: dict[Group, Trial] = {}

        def sound(trial: Trial) -> bool | None:
            if trial.untested or not (trial.rate and whole.rate):
                return None if trial.untested else trial.rate is not None
            return trial.rate > _ODD_RATIO * whole.rate or trial.rate >= _SLOW

        def run_round(groups: Sequence[Group]) -> list[bool | None]:
            self.progress(CLUSTER, f"testing {_NAMES[backend]} in {count(len(groups), 'smaller group')}")
            trials.update(zip(groups, self._run_groups(backend, groups), strict=True))
            return [sound(trials[group]) for group in groups]

        return isolate(names, run_round), trials

    def _run_groups(self, backend: str, groups: Sequence[Group]) -> list[Trial]:
        deadline = self.context.deadline
        start_s = min(120, deadline.remaining * 0.4)
        run_s = min(_GROUP_S + max(map(len, groups)) / 8, deadline.remaining * 0.15)
        if run_s < 1:
            return [Trial(untested="no time was left; raise --timeout")] * len(groups)
        ranks = {
            name: Rank(
                backend,
                number,
                len(group),
                self._address(group[0]),
                bytes=PAYLOAD[backend],
                timeout_s=start_s + run_s + 30,
            )
            for group in groups
            for number, name in enumerate(group)
        }
        prepared = self.fleet.ask(
            {name: PrepareRank(rank, start_s) for name, rank in ranks.items()}, deadline.within(start_s + 15)
        )
        ready = [group for group in groups if all(name in prepared and prepared[name].waiting for name in group)]
        orders = {name: RunRank(prepared[group[0]].port, run_s) for group in ready for name in group}
        ended = self.fleet.ask(orders, deadline.within(run_s + 15))
        return [
            _trial(group, ended, PAYLOAD[backend], run_s) if group in ready else _unready(group, prepared)
            for group in groups
        ]

    def _address(self, name: str) -> str:
        outward = (address.ip for address in self.facts[name].addresses if address.outward)
        return self.proven.get(name) or next(outward, "127.0.0.1")

    def _charge(self, backend: str, names: Sequence[str], culprits: Culprits, trials: Mapping[Group, Trial]) -> None:
        whole, library = trials[tuple(names)], _NAMES[backend]
        severity = Severity.WARN if whole.rate else severity_across_nodes(self.context.job, library)
        fails, harm = ("crawls", "Every step will wait for it") if whole.rate else ("fails", "The job's own would too")

        def finding(what: str, members: Sequence[str]) -> Finding:
            involved = sorted(trials.items(), key=lambda item: (not set(members) <= set(item[0]), len(item[0])))
            return Finding(
                "nccl-transport" if backend == "nccl" else "collective-timeout",
                severity,
                f"A {library} collective {fails} {what}. {harm}.",
                [Evidence(_describe(group, trial)) for group, trial in involved[:6]],
                "Have the link's speed, MTU and error counters looked at:\n  ip -s link",
            )

        summary = f"{library} {fails} across nodes"
        for node in culprits.nodes:
            self.ledger.charge(
                [node], _CHECK, summary, finding("with any partner, while they work with one another", [node])
            )
        for ends in culprits.links:
            self.ledger.charge(ends, _CHECK, summary, finding(f"on the link between {ends[0]} and {ends[1]}", ends))
        if not (culprits.nodes or culprits.links):
            self._charge_everyone(names, culprits, finding, whole)

    def _charge_everyone(
        self, names: Sequence[str], culprits: Culprits, finding: Callable[[str, Sequence[str]], Finding], whole: Trial
    ) -> None:
        if len(names) == 2:
            found = with_exclusion(
                finding(f"between {names[0]} and {names[1]}; a third node would tell which", names),
                names,
                self.ledger.exclusion,
            )
        elif culprits.unexplained:
            found = finding("in every pair of nodes that was tried, so the fault is not one node's", names)
        elif whole.rate:
            return  # no pair is slow: a broadcast to many nodes just takes longer
        else:
            found = finding("across all nodes, though in no smaller group", names)
        self.ledger.note(_CHECK, "no single node is at fault", findings=[found])


def _unready(group: Group, states: Mapping[str, RankState]) -> Trial:
    name = next(name for name in group if not (name in states and states[name].waiting))
    return Trial(untested=f"{name}: {_stopped(states[name]) if name in states else 'no answer'}")


def _trial(group: Group, states: Mapping[str, RankState], payload: int, allowed_s: float) -> Trial:
    if lost := [name for name in group if name not in states]:
        return Trial(untested=f"{lost[0]}: no answer")
    stopped = sorted((name for name in group if not states[name].broadcast_s), key=lambda name: states[name].timed_out)
    if not stopped:
        return Trial(payload / max(states[name].broadcast_s or 0 for name in group))
    if allowed_s < _SHORTEST_FAIR_S and states[stopped[0]].timed_out:
        return Trial(untested="too little time was left; raise --timeout")
    return Trial(problems={name: _stopped(states[name]) for name in stopped})


def _stopped(state: RankState) -> str:
    return f"{state.problem}, at '{state.stage}'"


def _describe(group: Group, trial: Trial) -> str:
    problem = next((f"on {name}, {text}" for name, text in trial.problems.items()), trial.untested)
    return f"{label(group)}: {f'{size(trial.rate)}/s' if trial.rate else problem}"

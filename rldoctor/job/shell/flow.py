"""Follow a script's control flow, down both ways wherever only running could decide."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Any

from ..pieces import (
    HOLE,
    Extent,
    Piece,
    Text,
    Unknown,
    has_extent,
    unknown_text,
    why_unknown,
)
from . import nodes
from .conditions import any_true, double_brackets, matches, negate
from .expansion import Expander
from .fields import is_no_word
from .limits import MAX_DEPTH, MAX_ROUNDS, Budget, OutOfSteps
from .nodes import Node
from .programs import polls_for_an_end
from .state import ARGUMENTS, ExitStatus, State, Variable, merge
from .timeline import Timeline

Step = Callable[[], None]
_MOST_PASSES = 5
_SHORT_LIST = 8  # items that are followed one by one even when the loop may break off


@dataclass
class Loop:
    """The states that left by `break` and by `continue`."""

    broken: list[State] = field(default_factory=list)
    continued: list[State] = field(default_factory=list)


def _nothing() -> None:
    pass


class Flow(Expander):
    def __init__(self, state: State, budget: Budget) -> None:
        self.state = state
        self.budget = budget
        self.timeline = Timeline()
        self.loops: list[Loop] = []
        self._depth = 0

    @abstractmethod
    def run_simple(self, node: nodes.Simple) -> None: ...

    @abstractmethod
    def run_stage(self, node: nodes.Simple, piped: Text | None, *, last: bool) -> None:
        """A stage of a pipeline, given what the one before it printed."""

    def run(self, node: Node | None) -> None:
        if node is None or self.state.left:
            return
        self.budget.spend()
        if self._depth > MAX_DEPTH:
            raise OutOfSteps
        self._depth += 1
        _HANDLERS[type(node)](self, node)
        self._depth -= 1

    def may_stop_background(self) -> None:
        self.budget.spend(len(self.timeline.background) / 5)
        self.timeline.may_stop(self.timeline.background)

    def leave(self, destination: list[State]) -> None:
        """Jump: this path goes on where `destination` is rejoined."""
        destination.append(self._copy())
        self.state.left = True

    def rejoin(self, parked: list[State]) -> None:
        self.budget.spend(len(parked) * self._weight())
        self.state = reduce(merge, parked, self.state)
        parked.clear()

    @contextmanager
    def subshell(self) -> Iterator[None]:
        outer, loops = self.state, self.loops
        self.budget.spend(2)
        self.state, self.loops = self._copy(), []
        with self.timeline.subshell():
            yield
        inner, self.state, self.loops = self.state, outer, loops
        outer.files, outer.output = inner.files, inner.output
        outer.status = ExitStatus.UNKNOWN if inner.left else inner.status

    def branch(self, truth: bool | None, then: Step, otherwise: Step = _nothing) -> None:
        """A guard such as `[ -z "$1" ] && exit 1` is passed: the user will satisfy it, and wants the rest checked."""
        if truth is None:
            self._fork(then, otherwise)
            return
        before = self._copy()
        self._follow(then if truth else otherwise)
        if self.state.aborted and not before.left:
            self.state = before
            otherwise() if truth else self._fork(then, _nothing)

    def _fork(self, then: Step, otherwise: Step) -> None:
        self.budget.conditions += 1
        condition, start, outcomes = self.budget.conditions, self.state, []
        for way, step in ((True, then), (False, otherwise)):
            self.state = start.copy()
            self.state.branches |= {(condition, way)}
            self._follow(step)
            outcomes.append(self.state)
        self.budget.spend(3 * self._weight())
        guarded = any(outcome.aborted for outcome in outcomes)
        self.state = merge(*outcomes)
        if guarded:
            self.state.branches -= {(condition, True), (condition, False)}

    def _follow(self, step: Step) -> None:
        """What a path stops on its way to an error exit goes on running on every other path."""
        stopped = len(self.timeline.stops)
        step()
        if self.state.aborted:
            del self.timeline.stops[stopped:]

    def _copy(self) -> State:
        self.budget.spend(self._weight() / 4)
        return self.state.copy()

    def _weight(self) -> float:
        state = self.state
        return 1 + (len(state.variables) + len(state.functions) + len(state.branches) + len(state.files.written)) / 100

    def _block(self, node: nodes.Block) -> None:
        self.state.status = ExitStatus.SUCCESS if not node.statements else self.state.status
        for statement in node.statements:
            self.run(statement)

    def _subshell(self, node: nodes.Subshell) -> None:
        with self.subshell():
            self.run(node.body)

    def _background(self, node: nodes.Background) -> None:
        with self.timeline.job() as job, self.subshell():
            self.run(node.body)
        self.timeline.leave_running(job, self.state.branches)
        pid = Piece(HOLE, unknown=Unknown("$! is known only when the script runs", Extent.WORD, job.starts))
        self.state.variables["!"] = Variable({0: (pid,)})
        self.state.status = ExitStatus.SUCCESS

    def _pipeline(self, node: nodes.Pipeline) -> None:
        if len(node.stages) == 1:
            self.run(node.stages[0])
        else:
            self._stages(node.stages)
        if node.negated:
            self.state.status = ExitStatus.of(negate(self.state.status.truth))

    def _stages(self, stages: list[Node]) -> None:
        jobs, statuses, output = [], set(), self.state.output
        piped: Text | None = None
        for stage in stages:
            last = stage is stages[-1]
            self.state.output = output if last else ()
            stays = last and "lastpipe" in self.state.options
            with self.timeline.job() as job, nullcontext() if stays else self.subshell():
                if isinstance(stage, nodes.Simple):
                    self.run_stage(stage, piped, last=last)
                else:
                    self.run(stage)
            jobs.append(job)
            statuses.add(self.state.status)
            piped = self.state.output if isinstance(stage, nodes.Simple) else None
        for job in jobs:
            job.ends = self.timeline.step
        if "pipefail" in self.state.options and len(statuses) > 1:
            may_fail = statuses - {ExitStatus.SUCCESS, ExitStatus.EXPECTED}
            self.state.status = ExitStatus.UNKNOWN if may_fail else ExitStatus.EXPECTED

    def _and_or(self, node: nodes.AndOr) -> None:
        self.run(node.first)
        for operator, right in node.rest:
            status, goes_on = self.state.status, operator == "&&"
            if status is ExitStatus.EXPECTED and goes_on and not _jumps(right):
                self.run(right)
                if self.state.status is ExitStatus.SUCCESS:
                    self.state.status = ExitStatus.EXPECTED
            elif not self.state.left:
                truth = status.truth if goes_on else negate(status.truth)
                self.branch(
                    truth, partial(self._run_after, goes_on, right), partial(self._run_after, not goes_on, None)
                )

    def _run_after(self, succeeded: bool, node: Node | None) -> None:
        self.state.status = ExitStatus.of(succeeded)
        self.run(node)

    def _if(self, node: nodes.If) -> None:
        (condition, body), *others = node.arms
        self.run(condition)
        rest = nodes.If(others, node.otherwise) if others else node.otherwise
        if not self.state.left:
            self.branch(self.state.status.truth, partial(self.run, body), partial(self.run, rest))

    def _case(self, node: nodes.Case) -> None:
        subject = self.text(node.subject.parts)
        self.state.status = ExitStatus.SUCCESS
        for index, arm in enumerate(node.arms):
            truth = any_true([matches(self, pattern, subject) for pattern in arm.patterns])
            if truth is not False:
                rest = nodes.Case(node.subject, node.arms[index + 1 :]) if truth is None else None
                self.branch(truth, partial(self._case_arms, node, index), partial(self.run, rest))
                return

    def _case_arms(self, node: nodes.Case, first: int) -> None:
        for index, arm in enumerate(node.arms[first:], first):
            self.run(arm.body)
            if arm.terminator == ";;&":
                self.run(nodes.Case(node.subject, node.arms[index + 1 :]))
            if arm.terminator != ";&":
                return

    def _for(self, node: nodes.For) -> None:
        items = self.state.variables[ARGUMENTS].values() if node.words is None else self.fields(node.words)
        self.state.status = ExitStatus.SUCCESS
        with self._loop() as loop:
            for index, item in enumerate(items):
                if self.state.left:
                    break
                if has_extent(item, Extent.WORDS) or index >= MAX_ROUNDS or (loop.broken and len(items) > _SHORT_LIST):
                    value = unknown_text(why_unknown(item) or f"${node.name} changes with each round of its loop")
                    self._any_rounds(partial(self._for_round, node, value, loop))
                    break
                if not is_no_word(item):
                    self._for_round(node, item, loop)

    def _for_round(self, node: nodes.For, item: Text, loop: Loop) -> None:
        self.state.set(node.name, item, item[0] if item else None)
        self.run(node.body)
        self.rejoin(loop.continued)

    def _while(self, node: nodes.While) -> None:
        recorded = len(self.timeline.records)
        with self._loop() as loop:
            for _ in range(MAX_ROUNDS):
                before = self._copy()
                self.run(node.condition)
                truth = negate(self.state.status.truth) if node.until else self.state.status.truth
                if truth is False or self.state.left:
                    self.state.status = ExitStatus.SUCCESS
                    return
                if truth is None or loop.broken:
                    break
                self._while_round(node, loop)
                if self.state.same_variables(before):
                    break
            self._any_rounds(partial(self._while_round, node, loop, then=node.condition))
        if polls_for_an_end({command.words[0].basename for command, _ in self.timeline.records[recorded:]}):
            self.may_stop_background()

    def _while_round(self, node: nodes.While, loop: Loop, then: Node | None = None) -> None:
        self.run(node.body)
        self.rejoin(loop.continued)
        self.run(node.step)
        self.run(then)

    @contextmanager
    def _loop(self) -> Iterator[Loop]:
        self.loops.append(loop := Loop())
        yield loop
        self.loops.pop()
        self.rejoin(loop.broken)

    def _any_rounds(self, one_round: Step) -> None:
        """An unknown number of rounds: read one again and again, until all that it changes has become unknown."""
        recorded = len(self.timeline.records)
        branches = self.state.branches
        for _ in range(0 if self.state.left else _MOST_PASSES):
            before = self._copy()
            del self.timeline.records[recorded:]
            self._fork(one_round, _nothing)
            self.state.branches = branches
            if self.state.same_variables(before):
                break
        self.state.status = ExitStatus.UNKNOWN

    def _test(self, node: nodes.Test) -> None:
        self.state.status = ExitStatus.of(double_brackets(self, node.words))

    def _calculation(self, node: nodes.Calculation) -> None:
        result = self.integer(self.text((nodes.Quoted(node.parts),)))
        self.state.status = ExitStatus.of(None if result is None else result != 0)

    def _function(self, node: nodes.Function) -> None:
        self.state.functions[node.name] = node.body
        self.state.status = ExitStatus.SUCCESS


def _jumps(node: Node) -> bool:
    """Whether it ends in a jump, as `try && break` does, which expects `try` to fail at times."""
    last = node.statements[-1] if isinstance(node, nodes.Block) and node.statements else node
    return isinstance(last, nodes.Simple) and any(
        w.raw in ("break", "continue", "return", "exit") for w in last.words[:1]
    )


_HANDLERS: dict[type, Callable[[Flow, Any], None]] = {
    nodes.Simple: lambda flow, node: flow.run_simple(node),
    nodes.Block: Flow._block,
    nodes.Subshell: Flow._subshell,
    nodes.Background: Flow._background,
    nodes.Pipeline: Flow._pipeline,
    nodes.AndOr: Flow._and_or,
    nodes.If: Flow._if,
    nodes.Case: Flow._case,
    nodes.For: Flow._for,
    nodes.While: Flow._while,
    nodes.Test: Flow._test,
    nodes.Calculation: Flow._calculation,
    nodes.Function: Flow._function,
}

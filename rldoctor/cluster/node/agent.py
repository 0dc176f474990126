"""What a node does when the coordinator asks."""

import contextlib
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ...checking.runner import Progress, run_in
from ...children.probe import Probe
from ...core.deadline import Deadline, call_within
from ...core.options import Level
from ...core.results import CheckReport
from ...core.text import one_line
from ...host import Host
from ...judging.check import Context
from ...probing.collective import start_rank
from ...report.check_json import from_document, to_document
from .facts import main_process, read_facts
from .orders import (
    Broke,
    Called,
    CallPeers,
    Checked,
    Done,
    Listen,
    Listening,
    Order,
    PrepareRank,
    RankState,
    RunChecks,
    RunRank,
    StopListening,
)
from .traffic import Listener, call_all


def masked(report: CheckReport) -> CheckReport:
    """Copy a report as plain data with no secrets, fit to leave this node."""
    return from_document(to_document(report))


def broke(error: Exception) -> Broke:
    return Broke(one_line(f"{type(error).__name__}: {error}"))


class Agent:
    """Carries out the coordinator's orders on one node. Each order has one reply, and brings its own time limit."""

    def __init__(self, context: Context, progress: Progress | None = None) -> None:
        self._context, self._progress = context, progress
        self._checked: Checked | None = None
        self._listeners: list[Listener] = []
        self._rank: Probe | None = None

    def answer(self, order: Order[Any]) -> object:
        methods: dict[type, Callable[[Any], object]] = {
            RunChecks: lambda order: self.check(order.seconds),
            Listen: self._listen,
            CallPeers: lambda order: Called(call_all(order.calls, order.token, order.seconds)),
            StopListening: lambda order: self.stop_listening(),
            PrepareRank: self._prepare_rank,
            RunRank: self._run_rank,
        }
        try:
            return methods[type(order)](order)
        except Exception as error:
            return broke(error)

    def check(self, seconds: float) -> Checked:
        if self._checked is None:
            deadline, workspace = Deadline.after(seconds), self._context.workspace
            checking = deadline.within(seconds, share=0.85)  # the rest is for the facts, which the checks mostly read
            host = Host(self._context.host.environ, workspace, checking)
            self._context = context = replace(self._context, host=host, deadline=deadline)
            report = (
                run_in(replace(context, deadline=checking), self._progress) if context.options.only else CheckReport([])
            )
            try:
                facts = call_within(deadline, lambda: read_facts(context))
            except TimeoutError:
                facts = None
            self._checked = Checked(masked(report), facts)
        return self._checked

    def _listen(self, order: Listen) -> Listening:
        self.stop_listening()
        self._listeners = [Listener(0, order.token, order.name)]
        if order.master_port:
            with contextlib.suppress(OSError):  # the `ports` check says who has it
                self._listeners.append(Listener(order.master_port, order.token, order.name))
        return Listening(self._listeners[0].port, len(self._listeners) > 1, time.time())

    def stop_listening(self) -> Done:
        while self._listeners:
            self._listeners.pop().close()
        return Done()

    def _prepare_rank(self, order: PrepareRank) -> RankState:
        context, deadline = self._context, Deadline.after(order.seconds)
        if not context.reaches(Level.FULL):
            return RankState("start", problem=f"it was started with --level {context.options.level}")
        if self._rank:
            self._rank.child.stop()
        gpus = [gpu for gpu in context.gpus() if gpu.usable][:1] if order.rank.backend == "nccl" else []
        self._rank = start_rank(context, order.rank, context.probe_env(gpus, main_process(context.job)))
        while event := self._rank.next_event(deadline):
            if event["event"] == "listening" or (order.rank.rank and event.get("name") == "rendezvous"):
                return RankState("rendezvous", waiting=True, port=event.get("port", 0))
        return _outcome(self._rank, deadline)

    def _run_rank(self, order: RunRank) -> RankState:
        assert self._rank
        self._rank.send({"port": order.port})
        return _outcome(self._rank, Deadline.after(order.seconds))


def _outcome(rank: Probe, deadline: Deadline) -> RankState:
    result = rank.finish(deadline)
    return RankState(
        result.stage,
        broadcast_s=(result.last("verified") or {}).get("broadcast_s"),
        problem=(result.last("unavailable") or {}).get("message") or result.problem,
        timed_out=result.exit_status is None,
    )

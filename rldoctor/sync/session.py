"""One sync with one server, stage by stage. The throwaway server and the user's go through the same code."""

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict

from ..children.probe import Event, Probe, ProbeResult
from ..children.workspace import Workspace
from ..core.deadline import Deadline
from ..core.findings import Word
from ..core.text import one_line
from .blame import comes_from_the_transport
from .protocol import Call, Group, Protocol, Sample, Tensor, Transport
from .web import Client, NoReply, Trouble, knock

# Enough for the sender to finish the step under way, put the server right and release the group.
_GRACE_S = 25
_STAGE_S = 60
# A stage that is silent for less may just be slow: NCCL maps the machine, and a first completion compiles.
_FAIR_S = 30
_FAIR_RENDEZVOUS_S = 5
_COMPLETION_S = 240  # the first one may compile kernels
_PORT_CLOSES_S = 15


class Stage(Word):
    START = "start"
    HTTP = "HTTP"
    GROUP_PORT = "group port"
    SENDER = "sender"
    RENDEZVOUS = "rendezvous"
    COMMUNICATOR = "communicator"
    TRANSFER = "transfer"
    LOAD = "load"
    RELEASE = "release"


class Fault(Word):
    REFUSED = "the server answered with an error"
    TIMED_OUT = "it had a fair time, and did not end"
    HURRIED = "it did not end, but had too little time for that to show anything"
    NO_COMPLETION = "the server failed to generate"
    BROKEN_OFF = "the connection or the collective failed"
    OURS = "our own sender or request was at fault, or nothing shows whose fault it was"


class StageFailed(Exception):
    def __init__(self, stage: Stage, reason: str, fault: Fault = Fault.OURS, trace: str = "") -> None:
        super().__init__(reason)
        self.stage, self.fault, self.trace = stage, fault, trace


class Stopwatch:
    """The seconds that each stage took, in the order in which they came."""

    def __init__(self, progress: Callable[[str], None]) -> None:
        self.seconds: dict[Stage, float] = {}
        self.stage = Stage.START
        self._progress = progress
        self._since: float | None = None

    def enter(self, stage: Stage) -> None:
        self.stop()
        self.stage, self._since = stage, time.monotonic()
        self._progress(f"stage: {stage}")

    def stop(self) -> None:
        if self._since is not None:
            self.seconds[self.stage] = self.seconds.get(self.stage, 0) + time.monotonic() - self._since
        self._since = None


@contextlib.contextmanager
def start_sender(
    workspace: Workspace, python: str, transport: Transport, env: Mapping[str, str], *, careful: bool
) -> Iterator[Probe]:
    """Start the probe that sends weights; early, since its imports take seconds.

    A `careful` one is given time to tidy up. Raises OSError.
    """
    sender = Probe(workspace, python, "sync_sender", {"transport": transport}, env, grace_s=_GRACE_S * careful)
    try:
        yield sender
    finally:
        sender.child.stop()


class Session:
    """One transfer of weights to a server, stage by stage.

    Each method raises StageFailed. By then the server is put right and the group released, if that could be.
    """

    def __init__(self, protocol: Protocol, group: Group, client: Client, sender: Probe, watch: Stopwatch) -> None:
        self.protocol, self.group, self.watch = protocol, group, watch
        self._client, self._sender = client, sender
        self._undo: Sequence[Call] = ()
        self._patience = 0.0
        self.transport = ""
        self.asked_to_join = False

    def heard(self, kind: str) -> list[Event]:
        return [event for event in self._sender.events if event["event"] == kind]

    def obstacle(self) -> str | None:
        """Why our communicator would move nothing, found out before the server is asked anything."""
        self.watch.enter(Stage.SENDER)
        ready = self._await("ready", self._client.deadline.within(float("inf"), share=0.8))
        self.transport = ready["transport"]
        return str(ready["obstacle"]) if ready["obstacle"] else None

    def generate(self, stage: Stage) -> Sample:
        self.watch.enter(stage)
        call, time_left = self.protocol.completion(), self._client.deadline.remaining
        try:
            reply = self._client.post(call.path, call.body, _COMPLETION_S)
        except NoReply as failure:
            silent = failure.trouble in (Trouble.SILENT, Trouble.SLOW)
            hurried = silent and time_left / 2 < _FAIR_S
            raise StageFailed(stage, str(failure), Fault.HURRIED if hurried else Fault.NO_COMPLETION) from None
        if sample := self.protocol.sample(reply.json):
            return sample
        # Until it has once been answered, our request may be one that this server does not take.
        ours = stage is Stage.HTTP and reply.status < 500
        raise StageFailed(stage, str(reply), Fault.OURS if ours else Fault.NO_COMPLETION)

    def join(self, gpu_uuid: str) -> None:
        release, self.asked_to_join = self.protocol.release(self.group), True
        self._order(
            url=self._client.url,
            headers=self._client.headers,
            group=asdict(self.group),
            join=asdict(self.protocol.join(self.group, gpu_uuid)),
            release=release and asdict(release),
            barrier=self.protocol.server_leads,
            replies_when_done=not self.protocol.server_leads,
        )

    def send(self, tensors: Sequence[Tensor]) -> None:
        update = self.protocol.update(self.group, tensors)
        self._undo = update.recover
        self._order(update=asdict(update))
        self._undo = ()

    def release(self) -> bool:
        """Whether the server has let go of the group."""
        self.watch.enter(Stage.RELEASE)
        self._sender.send({})
        self._sender.finish(self._client.deadline.within(_STAGE_S + _GRACE_S, share=0.5))
        released = bool(self.heard("released")) and (self.group.we_listen or self._port_closes())
        self.watch.stop()
        return released

    def _port_closes(self) -> bool:
        deadline = self._client.deadline.within(_PORT_CLOSES_S, share=0.5)
        while not deadline.expired:
            try:
                knock(self.group.host, self.group.port, deadline)
            except NoReply as failure:
                return failure.trouble is Trouble.REFUSED
            time.sleep(0.05)
        return False

    def _order(self, **order: object) -> None:
        self._patience = min(_STAGE_S, self._client.deadline.remaining * 0.4)
        self._sender.send({**order, "patience": self._patience})
        try:
            self._await("idle", self._client.deadline.within(2 * self._patience + _GRACE_S, share=0.9))
        except StageFailed:
            if not self.heard("error"):
                self._tidy_up()
            raise

    def _await(self, kind: str, deadline: Deadline) -> Event:
        while event := self._sender.next_event(deadline):
            if event["event"] == kind:
                return event
            if event["event"] == "stage":
                self.watch.enter(Stage(event["name"]))
        self.watch.stop()
        raise self._failure(self._sender.finish(Deadline.after(1)))

    def _failure(self, result: ProbeResult) -> StageFailed:
        stage, error = self.watch.stage, result.last("error")
        trace = self._client.masked(f"{result.output}\n{(error or {}).get('traceback', '')}")
        if error is None:
            fault = Fault.HURRIED if result.exit_status is None else Fault.OURS
            return StageFailed(stage, f"the sender: {result.problem}", fault, trace)
        message = one_line(self._client.masked(error["message"]), 600)
        raised, _, reason = message.partition(": ")
        if raised == "TimeoutError":
            fair = self._patience >= (_FAIR_RENDEZVOUS_S if stage is Stage.RENDEZVOUS else _FAIR_S)
            return StageFailed(stage, reason, Fault.TIMED_OUT if fair else Fault.HURRIED, trace)
        if raised == "Refused":
            return StageFailed(stage, reason, Fault.REFUSED, trace)
        return StageFailed(stage, message, Fault.BROKEN_OFF if comes_from_the_transport(message) else Fault.OURS, trace)

    def _tidy_up(self) -> None:
        """The sender crashed, so what it would have done on its way out falls to us."""
        for call in filter(None, [*self._undo, self.protocol.release(self.group)]):
            with contextlib.suppress(NoReply):
                self._client.post(call.path, call.body, patience=10)

"""`--cluster env` on the other nodes: call the first node, do as it asks, and take its verdict."""

import contextlib
import socket
import threading
from collections.abc import Sequence
from dataclasses import replace

from .... import __version__
from ....core.deadline import Deadline
from ....core.results import CheckReport
from ....core.text import duration, one_line
from ....host.addresses import means_this_machine, resolve
from ...link.connection import Connection
from ...link.wire import decode, encode
from ...node.agent import Agent
from ...node.orders import Order, Verdict
from .handshake import Run, Stranger, Unmet, Welcome

_RETRY_S = 0.2
_CONNECT_S = 4
_VERDICT_SLACK_S = 20
_LONGEST_STAY_S = 3600
_LONGEST_VERDICT = 32 << 20


class Caller:
    def __init__(self, agent: Agent, rank: int, run: Run) -> None:
        self._agent, self._rank, self._run = agent, rank, run
        self._admitted: tuple[Connection, Welcome] | None = None
        self._problems: dict[int, str] = {}
        self._unresolved = False
        self._introducing, self._done = threading.Lock(), threading.Event()

    def attend(self, host: str, ports: Sequence[int], deadline: Deadline) -> CheckReport:
        """The merged report. Once admitted, it keeps to the first node's clock. Raises Unmet."""
        waited = deadline.remaining
        for port in ports:
            threading.Thread(target=self._keep_calling, args=[host, port], daemon=True).start()
        self._done.wait(waited)
        self._done.set()
        if self._admitted is None:
            raise self._never_met(host, waited)
        connection, welcome = self._admitted
        try:
            if welcome.refusal:
                raise Unmet(
                    "rendezvous-timeout" if welcome.version == __version__ else None,
                    f"The first node, {host}, turned this one away: {one_line(welcome.refusal)}.",
                    [f"this node has rank {self._rank}"],
                    "Give each node a rank of its own, and start them within --timeout of one another.",
                )
            stay = min(welcome.seconds, max(waited, _LONGEST_STAY_S))
            return _without_exports(self._serve(connection, Deadline.after(stay + _VERDICT_SLACK_S)))
        except ValueError as error:
            raise Unmet(None, one_line(f"the first node, {host}, was not understood: {error}")) from None
        except OSError as error:
            message = f"The first node, {host}, died or hung in the middle of the check."
            raise Unmet(
                "peer-died", message, [str(error)], "Read that node's own output, and have it looked at."
            ) from None
        finally:
            connection.close()

    def _serve(self, connection: Connection, deadline: Deadline) -> CheckReport:
        while not deadline.expired:
            message: object = decode(connection.read(deadline, _LONGEST_VERDICT), Order, Verdict)
            if isinstance(message, Verdict):
                return message.report
            assert isinstance(message, Order)
            with contextlib.suppress(OSError):  # a verdict may be waiting even so
                connection.write(encode(self._agent.answer(message)))
        raise TimeoutError("timed out")

    def _keep_calling(self, host: str, port: int) -> None:
        while not self._done.is_set():
            try:
                ips = resolve(host, Deadline.after(_CONNECT_S))
            except OSError as error:
                ips, self._problems[port] = [], error.strerror or str(error)
            self._unresolved = not ips
            for ip in ips:
                try:
                    self._call(ip, port)
                except (Stranger, ValueError) as error:
                    self._problems[port] = f"{ip}:{port}: {error}"
                    return  # it is someone else's port, and not to be pestered
                except OSError as error:  # a busy first node, or a proxy before one that is not up yet
                    self._problems[port] = f"{ip}:{port}: {error.strerror or error}"
            self._done.wait(_RETRY_S)

    def _call(self, ip: str, port: int) -> None:
        connection = Connection(socket.create_connection((ip, port), _CONNECT_S))
        try:
            challenge = self._run.await_greeting(connection)
            with self._introducing:
                if not self._done.is_set():
                    self._admitted = (connection, self._run.introduce(connection, challenge, self._rank))
                    self._done.set()
        finally:
            if not (self._admitted and self._admitted[0] is connection):
                connection.close()

    def _never_met(self, host: str, waited: float) -> Unmet:
        evidence = list(dict.fromkeys(self._problems.values()))
        if self._unresolved or means_this_machine(host):
            state = "does not resolve here" if self._unresolved else "is this node itself, where no first node answered"
            message = f"The master's address, {host}, {state}, so this node cannot join the rendezvous."
            cause = "hostname-resolution" if self._unresolved else "rendezvous-timeout"
            return Unmet(cause, message, evidence, "Set MASTER_ADDR on every node to an address of the first node.")
        return Unmet(
            "rendezvous-timeout",
            f"The first node, {host}, did not answer within {duration(waited)}. It is dead or late, or a firewall keeps"
            " this node from it.",
            evidence,
            "Start the same command on every node, and let all TCP pass between them. If it is late, raise --timeout.",
        )


def _without_exports(report: CheckReport) -> CheckReport:
    """Drop a report's exports: `rldoctor fix` prints them for `eval`, and no other node may set a variable here."""
    checks = [replace(one, findings=[replace(found, exports={}) for found in one.findings]) for one in report.checks]
    return replace(report, checks=checks)

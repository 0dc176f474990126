"""`--cluster env` on the first node: it admits the other nodes, and gives them their orders."""

import contextlib
import queue
import resource
import socket
import threading
from collections.abc import Sequence

from .... import __version__
from ....core.deadline import Deadline
from ....core.results import CheckReport
from ....core.text import duration, listing
from ...link.connection import Connection, TcpServer
from ...link.wire import decode, encode
from ...node.agent import Agent, masked
from ...node.orders import LONGEST_REPLY, Order, Verdict
from ...results.merge import Exclusion
from ...survey.fleet import Fleet, Loss, distinct_names
from .handshake import Introduction, Run, Unmet, Welcome

# A node that never came is known only by its rank.
UNNAMED = "node-rank-"
# Of the time that is left, the part for which late nodes are waited for.
_WAITING_SHARE = 0.6
_ANNOUNCING_S = 10


class EnvFleet(Fleet):
    def __init__(self, agent: Agent, nodes: int, run: Run, exclusion: Exclusion, deadline: Deadline) -> None:
        super().__init__([], exclusion)
        self._agent, self._nodes, self._run, self._deadline = agent, nodes, run, deadline
        self._callers: dict[int, tuple[str, Connection]] = {}
        self._connections: dict[str, Connection] = {}
        self._outboxes: dict[str, queue.SimpleQueue[str]] = {}
        self._arrivals = threading.Condition()
        self._open = True

    def gather(self, ports: Sequence[int]) -> None:
        """Listens on all the ports that are free, since a firewall may pass only some. Raises Unmet."""
        _allow_files(4 * self._nodes)
        servers = []
        for port in ports if self._nodes > 1 else ():
            with contextlib.suppress(OSError):
                servers.append(TcpServer(port, self._admit))
        if self._nodes > 1 and not servers:
            raise Unmet(None, f"the nodes could not meet: ports {listing(ports)} are all taken here")
        waited = self._deadline.remaining * _WAITING_SHARE
        with self._arrivals:
            self._arrivals.wait_for(lambda: len(self._callers) == self._nodes - 1, waited)
            self._open = False
        for server in servers:
            server.close()
        self._seat(Loss(f"is dead, late or cut off: it did not call the first node within {duration(waited)}"))

    def _admit(self, connection: Connection) -> bool:
        caller = self._run.hear(connection)
        with self._arrivals:
            refusal = self._refusal(caller)
            self._run.answer(connection, caller, Welcome(self._deadline.remaining, __version__, refusal))
            if not refusal:
                self._callers[caller.rank] = (caller.hostname, connection)
                self._arrivals.notify()
        return not refusal

    def _refusal(self, caller: Introduction) -> str | None:
        if caller.version != __version__:
            return f"it runs rldoctor {__version__}, and this node {caller.version}"
        if caller.rank in self._callers or caller.rank not in range(1, self._nodes):
            return f"rank {caller.rank} is another node's"
        return None if self._open else "it had stopped waiting"

    def _seat(self, absence: Loss) -> None:
        hostnames = [
            self._callers[rank][0] if rank in self._callers else f"{UNNAMED}{rank}" for rank in range(1, self._nodes)
        ]
        self.names = distinct_names([socket.gethostname(), *hostnames])
        for rank, name in enumerate(self.names):
            if rank and rank not in self._callers:
                self.lost[name] = absence
                continue
            self._outboxes[name] = queue.SimpleQueue()
            if rank:
                self._connections[name] = self._callers[rank][1]
            threading.Thread(target=self._relay if rank else self._obey, args=[name], daemon=True).start()

    def _obey(self, name: str) -> None:
        while True:
            self.deliver(name, encode(self._agent.answer(decode(self._outboxes[name].get(), Order))))

    def _relay(self, name: str) -> None:
        try:
            while True:
                self._connections[name].write(self._outboxes[name].get())
                self.deliver(name, self._connections[name].read(Deadline(self._deadline.at + 60), LONGEST_REPLY))
        except OSError as error:
            self.deliver(name, Loss("died in the middle of the check", error.strerror or str(error), "peer-died"))

    def send(self, name: str, line: str) -> None:
        self._outboxes[name].put(line)

    def announce(self, report: CheckReport) -> None:
        """Send the verdict to the other nodes.

        Nodes that were too slow get the verdict too. The others hang up first, which leaves our ports free.
        """
        verdict, deadline = encode(Verdict(masked(report))), Deadline.after(_ANNOUNCING_S)

        def tell(connection: Connection, listens: bool) -> None:
            with contextlib.suppress(OSError):
                connection.write(verdict)
                if listens:
                    connection.read(deadline, 1)

        threads = {
            name: threading.Thread(target=tell, args=[connection, name not in self.lost], daemon=True)
            for name, connection in self._connections.items()
        }
        for thread in threads.values():
            thread.start()
        briefly = deadline.within(1)
        for name, thread in threads.items():
            thread.join((briefly if name in self.lost else deadline).remaining)

    def close(self) -> None:
        for _, connection in self._callers.values():
            connection.close()


def _allow_files(more: int) -> None:
    """The usual 1,024 would turn away the nodes of a large job."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft != resource.RLIM_INFINITY and more > soft // 2:
        wanted = soft + more if hard == resource.RLIM_INFINITY else min(soft + more, hard)
        with contextlib.suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))

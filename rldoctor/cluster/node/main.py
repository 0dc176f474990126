"""The program that Slurm or Ray starts on a node. Orders come on its input, and it ends when that closes."""

import os
import queue
import sys
import threading
from collections.abc import Callable, Iterable, Iterator

from ...children.workspace import MARKER, Workspace
from ..link.wire import decode, encode
from .agent import Agent, broke
from .briefing import Briefing, context_from
from .orders import LONGEST_REPLY, Done, Order

_FRAME = "rldoctor-frame"
_FRAME_BYTES = 700


def serve(name: str | None = None) -> None:
    """Answer the orders that come on standard input.

    With a name, the node shares its input and output with others, and each line says whose it is.
    """
    os.environ.pop(MARKER, None)  # the coordinator's: its janitor would end ours before that had cleaned up
    orders: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    with open(os.dup(1), "wb") as output, Workspace() as workspace:
        os.dup2(2, 1)  # what a plug-in prints is no reply

        def reply(message: object) -> None:
            for line in frames(name, encode(message)) if name else [encode(message)]:
                output.write(f"{line}\n".encode())
                output.flush()

        threading.Thread(target=_obey, args=[orders.get, reply, workspace], daemon=True).start()
        address = f"{name} ".encode() if name else b""
        for line in sys.stdin.buffer:
            if line.startswith(address):
                orders.put(line[len(address) :])


def _obey(receive: Callable[[], bytes], reply: Callable[[object], None], workspace: Workspace) -> None:
    try:
        agent = Agent(context_from(decode(receive(), Briefing), workspace))
        reply(Done())
        while True:
            reply(agent.answer(decode(receive(), Order)))
    except Exception as error:  # silence would be taken for a hung node
        reply(broke(error))


def frames(name: str, line: str) -> list[str]:
    """Cut a reply into short lines that each name their node, since srun mixes its tasks' output in pieces of 1 KiB."""
    starts = range(0, len(line), _FRAME_BYTES)
    return [f"{_FRAME} {name} {'.' if at == starts[-1] else '+'} {line[at : at + _FRAME_BYTES]}" for at in starts]


def unframed(lines: Iterable[bytes], names: Iterable[str]) -> Iterator[tuple[str, bytes]]:
    """Join frames into each whole reply of these nodes. Other lines, such as a site's prolog prints, are dropped."""
    replies = {name.encode(): bytearray() for name in names}
    for line in lines:
        words = line.partition(f"{_FRAME} ".encode())[2].removesuffix(b"\n").split(b" ", 2)
        if len(words) == 3 and words[0] in replies:
            name, mark, piece = words
            replies[name] += piece[: LONGEST_REPLY - len(replies[name])]
            if mark == b".":
                yield name.decode(), bytes(replies[name])
                replies[name].clear()

"""Find the lines of a block that are worth keeping: alarms, which tell of trouble, and marks, which tell of the job."""

import bisect
import itertools
import re
from collections.abc import Iterable

from .scanner import Hit, Scanner

LONGEST_LINE = 4 << 10

# With a hit in every so many bytes, it is faster to drop repeated lines first.
_CROWDED = 400
_HEX = b"0123456789abcdef"
_PROCESS = re.compile(rb"(?:pid=|ank ?=?|ault)(\d+)")
_TASK = re.compile(rb" *\d+: ")

Process = tuple[bytes, ...]
_Span = tuple[int, int]


class Sieve:
    """Searches a block for both at once. A hit's index is into `literals`; of each mark only the first is reported."""

    def __init__(self, alarms: Iterable[str], marks: Iterable[str]) -> None:
        self.alarms = [text.encode() for text in dict.fromkeys(alarms)]
        self.literals = [*self.alarms, *(text.encode() for text in dict.fromkeys(marks))]
        self.marks_from = len(self.alarms)
        self._all = Scanner(self.literals, once_from=self.marks_from)
        self._firsts = Scanner(self.literals, once_from=0)

    def scan(self, data: bytes) -> list[Hit]:
        """Return the hits in order of position. In a flood of alarms, lines that only repeat others are left out."""
        most = len(data) // _CROWDED + len(self.literals)
        hits = self._all.scan(data, most)
        if len(hits) <= most:
            return hits
        firsts = self._firsts.scan(data)
        distinct = _scan_spans(self._all, data, _joined(_without_repeats(data)))
        return sorted({*firsts, *(hit for hit in distinct if hit[1] < self.marks_from)})


def _without_repeats(data: bytes) -> list[_Span]:
    """Find the first line of each shape, and each process's last line of each shape."""
    lines, shapes = data.split(b"\n"), shape_of(data).split(b"\n")
    kept = set(dict(zip(reversed(shapes), reversed(range(len(lines))), strict=True)).values())
    distinct = sorted(dict(zip(lines, itertools.count())).values())
    kept.update({(shapes[index], process_of(lines[index])): index for index in distinct}.values())
    starts = [length + index for index, length in enumerate(itertools.accumulate(map(len, lines), initial=0))]
    return [(starts[index], min(starts[index + 1], starts[index] + LONGEST_LINE)) for index in kept]


def shape_of(line: bytes) -> bytes:
    """Return what is the same in lines that differ only in their numbers."""
    return line.translate(None, _HEX)


def process_of(line: bytes) -> Process:
    """Return enough to tell one process's lines from another's; lines.py reads the prefixes in full."""
    return tuple(_PROCESS.findall(line, 0, 200)) or ((task[0],) if (task := _TASK.match(line)) else ())


def line_around(data: bytes, position: int) -> _Span:
    earliest = position - LONGEST_LINE if position > LONGEST_LINE else 0
    latest = position + LONGEST_LINE
    start = data.rfind(b"\n", earliest, position) + 1 or earliest
    return start, data.find(b"\n", position, latest) + 1 or min(latest, len(data))


def _joined(spans: Iterable[_Span]) -> list[_Span]:
    joined: list[_Span] = []
    for start, stop in sorted(spans):
        if joined and start <= joined[-1][1]:
            joined[-1] = (joined[-1][0], max(stop, joined[-1][1]))
        else:
            joined.append((start, stop))
    return joined


def _scan_spans(scanner: Scanner, data: bytes, spans: list[_Span]) -> list[Hit]:
    pieces = [data[start:stop] for start, stop in spans]
    offsets = list(itertools.accumulate((len(piece) + 1 for piece in pieces), initial=0))
    hits = scanner.scan(b"\n".join(pieces)) if pieces else []
    placed = ((end, index, bisect.bisect_left(offsets, end) - 1) for end, index in hits)
    return [(end - offsets[piece] + spans[piece][0], index) for end, index, piece in placed]

"""After a collective timed out, compare the ranks: who never arrived, and who called something else."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ..core.text import listing
from .events import Event
from .lines import Line
from .logfile import LogFile
from .whereabouts import rank_by_file

_WORK = re.compile(r"WorkNCCL\(SeqNum=(?P<number>\d{1,12}), OpType=(?P<operation>\w+)(?:, NumelIn=(?P<size>\d+))?")
_ENQUEUED = re.compile(r"[Ll]ast enqueued (?:NCCL )?work: (?P<number>-?\d{1,12})")
_RANK = re.compile(r"\b[Rr]ank ?(\d{1,6})\]")
_WORLD_SIZE = re.compile(r"(?:\bn[rR]anks|(?i:world[_ ]size)['\"]?) ?[=: ] ?(\d{1,6})\b")
_MOST_RUNS = 8


class Comparison(NamedTuple):
    sentence: str
    # The ranks that are out of step, as text; empty if the log doesn't tell.
    suspects: str
    lines: list[tuple[LogFile, Line]]


class _Call(NamedTuple):
    number: int
    operation: str
    size: str

    def __str__(self) -> str:
        return f"{self.operation} #{self.number}" + (f" of {self.size} elements" if self.size else "")


def compare_ranks(files: Sequence[LogFile], timeouts: Sequence[Event]) -> Comparison | None:
    earliest = {event.file: event.line.index for event in sorted(timeouts, key=lambda event: -event.line.index)}
    waiting: defaultdict[_Call, dict[int, tuple[LogFile, Line]]] = defaultdict(dict)
    enqueued: dict[int, int] = {}
    present: set[int] = set()
    folded = 0
    for file in files:
        for line in file.lines[earliest.get(file, 0) :]:
            if "ork" not in line.message or (rank := _rank(line)) is None:
                continue
            if (work := _WORK.search(line.message)) and rank not in present:
                present.add(rank)
                waiting[_Call(int(work["number"]), work["operation"], work["size"] or "")][rank] = (file, line)
                folded += line.repeats
            elif last := _ENQUEUED.search(line.message):
                enqueued.setdefault(rank, int(last["number"]))
    # gloo and barriers don't say which call they waited in.
    for event in () if waiting else timeouts:
        if event.line.rank is not None:
            present.add(event.line.rank)
            waiting[_Call(0, "", "")].setdefault(event.line.rank, (event.file, event.line))
    if not waiting:
        return None
    calls = sorted(waiting, key=lambda call: -len(waiting[call]))
    usual, odd = calls[0], calls[1:4]
    parts = [f"{_ranks(waiting[usual]).capitalize()} waited" + (f" in {usual}" if usual.operation else "")]
    parts += [f"{_ranks(waiting[call])} called {call} instead" for call in odd]
    behind = {rank for rank, number in enqueued.items() if number < usual.number} - present
    # Ray folds equal lines of different ranks into one, so there a rank's silence means nothing.
    absent = behind or (set() if folded else set(range(_world_size(files, present))) - present - set(enqueued))
    if not behind and len(absent) > len(present):
        # More likely the launcher stopped them before they could report, or the log is an excerpt.
        parts.append(f"the logs have no word from {_ranks(absent)}")
        absent = set()
    elif absent:
        parts.append(f"{_ranks(absent)} never arrived" + ("" if behind else ", as far as these logs show"))
    suspects = absent or {rank for call in odd for rank in waiting[call]}
    lines = [next(iter(waiting[call].values())) for call in (usual, *odd)]
    return Comparison("; ".join(parts) + ".", _ranks(suspects) if suspects else "", lines)


def _rank(line: Line) -> int | None:
    """Return the global rank of the prefix, or else the rank within its group that the message gives."""
    if line.rank is not None:
        return line.rank
    found = _RANK.search(line.message, 0, 300)
    return int(found[1]) if found else None


def _world_size(files: Sequence[LogFile], present: set[int]) -> int:
    sizes = [max(present) + 1]
    for file in files:
        if rank := rank_by_file(file):
            sizes.append(int(rank[:9]) + 1)
        for line in file.lines:
            if line.rank is not None and line.rank < 1 << 20:
                sizes.append(line.rank + 1)
            if ("anks" in line.message or "ize" in line.message or "IZE" in line.message) and (
                found := _WORLD_SIZE.search(line.message, 0, 1000)
            ):
                sizes.append(int(found[1]))
    return min(max(sizes), 1 << 20)


def _ranks(ranks: Iterable[int]) -> str:
    """List ranks in runs, as in `ranks 0-2 and 5`."""
    ordered = sorted(ranks)
    groups = itertools.groupby(enumerate(ordered), key=lambda pair: pair[1] - pair[0])
    runs = [[rank for _, rank in group] for _, group in groups]
    names = [name for run in runs[:_MOST_RUNS] for name in ([f"{run[0]}-{run[-1]}"] if len(run) > 2 else map(str, run))]
    if len(runs) > _MOST_RUNS:
        names.append(f"{sum(map(len, runs[_MOST_RUNS:]))} more")
    return f"{'rank' if len(ordered) == 1 else 'ranks'} {listing(names)}"

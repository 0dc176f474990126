"""Boil a log of any size down to a bounded set of excerpts, without decoding it.

Kept are its head and tail, the surroundings of alarming lines, and each process's latest signs of progress. Lines that
differ only in their numbers have one shape: a shape keeps the surroundings of its first and last line, and the bare
last line of each process that printed it.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from .blocks import STRETCH, Block
from .metrics import MetricReader, anchors, first_anchors
from .sieve import LONGEST_LINE, Process, Sieve, line_around, process_of, shape_of

MAX_TAIL = 256 << 10
MIN_TAIL = 2 << 10

# A log that is not read whole keeps only this much of its end.
_CUT_TAIL = 64 << 10
# Enough for a printed config.
_HEAD = 96 << 10
_BEFORE = 16 << 10
_AFTER = 6 << 10
# A shape keeps less of its surroundings if this many files have shown it, or if it is not among the first of its kind.
_FAMILIAR = 32

_FIRST_SHAPES, _LAST_SHAPES = 8, 16  # for each set of literals
_MOST_SHAPES = 600
_MOST_ECHOES = 16_384
_MARKS_PER_PROCESS = 5
_FEWEST_MARKS, _MARKS_PER_BLOCK = 24, 400
_MOST_MARK_KEYS = 4096

_Literals = frozenset[int]


class Excerpt(NamedTuple):
    offset: int
    first_line: int
    data: bytes
    # Single lines, without their surroundings.
    is_bare: bool = False


@dataclass
class _Shape:
    first: Excerpt
    last: Excerpt
    echoes: dict[Process, Excerpt] = field(default_factory=dict)


class _Sighting(NamedTuple):
    """Where in a block a shape is first seen, and where each process last prints it."""

    first: int
    last: dict[Process, int]


class _Held(NamedTuple):
    offset: int
    first_line: int
    block: Block

    @property
    def end(self) -> int:
        return self.offset + len(self.block.data)


class Condenser:
    def __init__(self, sieve: Sieve, tail: int, files_with: Counter[bytes]) -> None:
        """`files_with` counts the files that have each shape, and this one is added to it."""
        self._files_with = files_with
        self._sieve = sieve
        self._tail = tail
        self._held: deque[_Held] = deque()
        self._shapes_of: dict[_Literals, dict[bytes, _Shape]] = {}
        self._marks: dict[tuple[int, Process], deque[Excerpt]] = {}
        self._echoes = 0
        self._last_news = -MAX_TAIL
        self.metrics = MetricReader()
        self.size = 0
        self.line_feeds = 0

    def condense(self, blocks: Iterable[Block]) -> list[Excerpt]:
        """Return the excerpts in order, with no overlaps."""
        waiting: deque[_Held] = deque()
        ends = []
        for block in blocks:
            waiting.append(_Held(self.size, self.line_feeds + 1, block))
            self._held.append(waiting[-1])
            self.size += len(block.data)
            self.line_feeds += block.line_feeds[-1]
            while waiting and waiting[0].end + self._tail <= self.size:
                if waiting[0].offset == 0:
                    ends.append(self._cut(0, min(_HEAD, self._tail // 2)))
                self._read_metrics(waiting[0], is_last=False)
                self._read(waiting.popleft())
                while self._held[0].end < waiting[0].offset - _BEFORE:
                    self._held.popleft()
        for held in waiting:
            self._read_metrics(held, is_last=True)
            if held.offset == 0:
                ends.append(self._cut(0, min(_HEAD, self._tail // 2)))
            if self.size > self._tail:
                self._last_news = held.offset
                self._read(held)
        if self.size:
            tail = self._tail if self.size <= self._tail else min(self._tail, _CUT_TAIL)
            ends.append(self._cut(self.size - tail, self.size))
        self._files_with.update({key for shapes in self._shapes_of.values() for key in shapes})
        return _merged([*ends, *self._kept()])

    def _read_metrics(self, held: _Held, is_last: bool) -> None:
        data, hits = held.block.data, held.block.hits
        marks = ((end, self._sieve.literals[index]) for end, index in hits if index >= self._sieve.marks_from)
        firsts = [(end - len(text), text) for end, text in marks if text.decode() in anchors()]
        # A short log was not scanned.
        self.metrics.read(
            data, partial(_line_number, held), firsts if self.size > self._tail else first_anchors(data), is_last
        )

    def _kept(self) -> Iterator[Excerpt]:
        for shapes in self._shapes_of.values():
            for shape in shapes.values():
                yield from (shape.first, shape.last, *shape.echoes.values())
        for marks in self._marks.values():
            yield from marks

    def _read(self, held: _Held) -> None:
        marks_from = self._sieve.marks_from
        for literals, sightings in _alarms(held.block, marks_from).items():
            # The rest would be forgotten again within this block.
            shapes = sorted(sightings, key=lambda shape: max(sightings[shape].last.values()))
            room = max(0, _FIRST_SHAPES - len(self._shapes_of.get(literals, ())))
            for shape in dict.fromkeys(shapes[:room] + shapes[-_LAST_SHAPES:]):
                self._keep_shape(held, literals, shape, sightings[shape])
        thorough = held.offset - self._last_news < MAX_TAIL
        for end, literal in held.block.hits:
            if literal >= marks_from:
                self._keep_marks(held, end, literal, thorough)

    def _keep_shape(self, held: _Held, literals: _Literals, key: bytes, sighting: _Sighting) -> None:
        shapes = self._shapes_of.setdefault(literals, {})
        is_late = len(shapes) >= _FIRST_SHAPES and key not in list(shapes)[:_FIRST_SHAPES]
        share = 8 if self._files_with[key] >= _FAMILIAR else 4 if is_late else 1
        last = self._window(held.offset + max(sighting.last.values()), share)
        if key not in shapes:
            shapes[key] = _Shape(self._window(held.offset + sighting.first, share), last)
        elif is_late:
            shapes[key] = shapes.pop(key)
        shape = shapes[key]
        shape.last = last
        for process, end in sighting.last.items():
            if process not in shape.echoes and self._echoes < _MOST_ECHOES:
                self._echoes += 1
                self._last_news = held.end if len(shapes) <= _FIRST_SHAPES else self._last_news
            elif process not in shape.echoes:
                continue
            shape.echoes[process] = self._line(held, end)
        if len(shapes) > _FIRST_SHAPES + _LAST_SHAPES:
            self._forget(literals, _FIRST_SHAPES)
        if sum(map(len, self._shapes_of.values())) > _MOST_SHAPES:
            fullest = max(self._shapes_of, key=lambda each: len(self._shapes_of[each]))
            self._forget(fullest, (len(self._shapes_of[fullest]) - 1) // 2)

    def _forget(self, literals: _Literals, index: int) -> None:
        shapes = self._shapes_of[literals]
        self._echoes -= len(shapes.pop(list(shapes)[index]).echoes)
        if not shapes:
            del self._shapes_of[literals]

    def _keep_marks(self, held: _Held, first: int, literal: int, thorough: bool) -> None:
        """Keep a mark's first line in the block; after a new alarm and at the end, its last lines too."""
        data, text = held.block.data, self._sieve.literals[literal]
        ends = defaultdict(list)
        limit = len(data)
        for _ in range(max(_FEWEST_MARKS, _MARKS_PER_BLOCK * self._tail // MAX_TAIL) if thorough else 0):
            if (position := data.rfind(text, first, limit)) < 0:
                break
            limit, stop = line_around(data, position + len(text))
            ends[process_of(data[limit:stop])].append(position + len(text))
        start, stop = line_around(data, first)
        ends[process_of(data[start:stop])].append(first)
        for process, positions in ends.items():
            if (literal, process) in self._marks or len(self._marks) < _MOST_MARK_KEYS:
                marks = self._marks.setdefault((literal, process), deque(maxlen=_MARKS_PER_PROCESS))
                marks.extend(self._line(held, end) for end in reversed(positions[:_MARKS_PER_PROCESS]))

    def _line(self, held: _Held, end: int) -> Excerpt:
        start, stop = line_around(held.block.data, end)
        return Excerpt(held.offset + start, _line_number(held, start), held.block.data[start:stop], is_bare=True)

    def _window(self, position: int, share: int) -> Excerpt:
        return self._cut(position - _BEFORE // share, position + _AFTER // share)

    def _cut(self, start: int, stop: int) -> Excerpt:
        """Take the text between these offsets, less the broken lines at its edges unless they are very long."""
        start, stop = max(start, 0), min(stop, self.size)
        parts = [held for held in self._held if held.offset < stop and held.end > start]
        data = b"".join(held.block.data[max(start - held.offset, 0) : stop - held.offset] for held in parts)
        number = _line_number(parts[0], start - parts[0].offset)
        skipped = data.find(b"\n", 0, min(LONGEST_LINE, len(data) // 2)) + 1 if start else 0
        end = (
            data.rfind(b"\n", max(skipped, len(data) - min(LONGEST_LINE, len(data) // 4) // 2)) + 1
            if stop < self.size
            else 0
        )
        return Excerpt(start + skipped, number + bool(skipped), data[skipped : end or len(data)])


def _alarms(block: Block, marks_from: int) -> dict[_Literals, dict[bytes, _Sighting]]:
    """Group the block's alarming lines, by the literals in them and then by shape."""
    lines: list[tuple[bytes, int, list[int]]] = []
    stop = -1
    for end, literal in block.hits:
        if literal >= marks_from:
            continue
        if end > stop:
            start, stop = line_around(block.data, end)
            lines.append((block.data[start:stop], end, []))
        lines[-1][2].append(literal)
    found: defaultdict[_Literals, dict[bytes, _Sighting]] = defaultdict(dict)
    for line, end, literals in lines:
        sightings = found[frozenset(literals)]
        shape = shape_of(line)[:400]
        (sightings.get(shape) or sightings.setdefault(shape, _Sighting(end, {}))).last[process_of(line)] = end
    return found


def _line_number(held: _Held, position: int) -> int:
    stretch = position // STRETCH
    return held.first_line + held.block.line_feeds[stretch] + held.block.data.count(b"\n", stretch * STRETCH, position)


def _merged(excerpts: list[Excerpt]) -> list[Excerpt]:
    runs: list[list[Excerpt]] = []
    end = -1
    for excerpt in sorted(excerpts):
        if excerpt.offset > end:
            runs.append([excerpt])
        else:
            runs[-1].append(excerpt._replace(data=excerpt.data[end - excerpt.offset :]))
        end = max(end, excerpt.offset + len(excerpt.data))
    return [
        run[0]._replace(data=b"".join(each.data for each in run), is_bare=all(each.is_bare for each in run))
        for run in runs
    ]

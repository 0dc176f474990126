"""Read the metrics that a trainer prints at each step, and those in a trainer_state.json."""

import functools
import math
import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from ..causes import Measure, load_log_data

# The names of transformers' Trainer, on which many frameworks build.
_COMMON: dict[str, tuple[str, ...]] = {
    Measure.STEP: ("step", "global_step", "global_step/max_steps"),
    Measure.GRAD_NORM: ("grad_norm",),
}
# Other lines hold these too, so they don't make a line a step's metrics.
_UNSPECIFIC = (Measure.STEP, Measure.REWARD, Measure.CLIPPED, Measure.CRITIC_LOSS, Measure.STALENESS)
_VALUE = re.compile(rb"""['"]?: ?['"]?(?:np\.\w+\(|tensor\()?(-?\d+\.?\d*(?:[eE][-+]?\d+)?|nan|NaN|None|null)""")
_BOUNDARIES = (b"'", b'"', b" ", b"'train/", b'"train/', b" train/")
_BAR = re.compile(rb"\| *(\d{1,12})/\d+ \[")
_ONE_FIELD = re.compile(rb' +"[^"]+": \S+\s*$')
_OF_A_TEACHER = (b"distill", b"teacher", b"opd/")
_LONGEST_RECORD = 32 << 10
# After this many rows only the last few of each block are read, and then more of the log's last block.
_MOST_ROWS, _SAMPLE, _LAST_SAMPLE = 2000, 2, 200


class Row(NamedTuple):
    """One step's metrics. A reward that was printed as None is NaN."""

    values: dict[Measure, float]
    # The metric that gave each value.
    names: dict[Measure, str]
    line: int
    step: int | None
    # Where the progress bar stood just before it.
    bar: int | None
    # The policy learns from a teacher too, so rewards may rightly be flat.
    is_distilling: bool


@functools.cache
def _names() -> dict[bytes, Measure]:
    tables = [*(data.metrics for data in load_log_data()), _COMMON]
    return {name.encode(): Measure(measure) for table in tables for measure, names in table.items() for name in names}


@functools.cache
def anchors() -> tuple[str, ...]:
    """Return the names of which every row of metrics holds one."""
    return tuple(name.decode() for name, measure in _names().items() if measure not in _UNSPECIFIC)


def _records_in(data: bytes, firsts: Iterable[tuple[int, bytes]], most: int) -> list[tuple[int, int]]:
    """Find the last spans that hold a step's metrics, given where each anchor first stands."""
    spans: dict[int, int] = {}
    # Anchors that first stand in one record stand together in the others too.
    for name in {_record_around(data, position)[0]: name for position, name in firsts}.values():
        start = len(data)
        for _ in range(most):
            if (position := data.rfind(name, 0, start)) < 0:
                break
            start, stop = _record_around(data, position)
            spans[start] = stop
    return sorted(spans.items())


def first_anchors(data: bytes) -> Iterator[tuple[int, bytes]]:
    found = ((data.find(name), name) for name in map(str.encode, anchors()))
    return (each for each in found if each[0] >= 0)


def _record_around(data: bytes, position: int) -> tuple[int, int]:
    """Find the line around a position; in JSON with one field to a line, the object."""
    earliest, latest = max(position - _LONGEST_RECORD, 0), min(position + _LONGEST_RECORD, len(data))
    start = data.rfind(b"\n", earliest, position) + 1 or earliest
    stop = data.find(b"\n", position, latest) + 1 or latest
    if _ONE_FIELD.match(data, start, stop):
        return max(data.rfind(b"{", earliest, position), earliest), data.find(b"}", position, latest) + 1 or latest
    return start, stop


def read_row(record: bytes, line: int, before: bytes) -> Row | None:
    """Read one record. The text `before` it may hold the progress bar, which tells a step that the record does not."""
    record = b" " + record
    values: dict[Measure, float] = {}
    names: dict[Measure, str] = {}
    for name, measure in _names().items():
        if measure not in values and (value := _value_of(name, measure, record)) is not None:
            values[measure], names[measure] = value, name.decode()
    if all(measure in _UNSPECIFIC for measure in values):
        return None
    step = values.pop(Measure.STEP, math.nan)
    counts = _BAR.findall(before + record[: record.find(b"{")])
    bar = int(counts[-1]) if counts else None
    is_distilling = any(word in record for word in _OF_A_TEACHER)
    return Row(values, names, line, int(step) if math.isfinite(step) else None, bar, is_distilling)


def _value_of(name: bytes, measure: Measure, record: bytes) -> float | None:
    position = record.find(name)
    while position >= 0:
        if record.endswith(_BOUNDARIES, 0, position) and (found := _VALUE.match(record, position + len(name))):
            if found[1] in (b"None", b"null"):
                return math.nan if measure is Measure.REWARD else None
            return float(found[1])
        position = record.find(name, position + 1)
    return None


class MetricReader:
    """Gathers the rows of a file's last run, from its blocks in order."""

    def __init__(self) -> None:
        self.rows: list[Row] = []
        self._count = 0

    def read(
        self, data: bytes, line_at: Callable[[int], int], firsts: Iterable[tuple[int, bytes]], is_last: bool
    ) -> None:
        """Read a block, given what numbers its lines and where each anchor first stands in it."""
        most = len(data) if self._count < _MOST_ROWS else _LAST_SAMPLE if is_last else _SAMPLE
        for start, stop in _records_in(data, firsts, most):
            self._count += 1
            if row := read_row(data[start:stop], line_at(start), data[max(start - 300, 0) : start]):
                self._add(row)

    def _add(self, row: Row) -> None:
        last = self.rows[-1] if self.rows else None
        if last and row.step is not None and last.step is not None:
            if row.step < last.step and row.step <= (self.rows[0].step or 0):
                self.rows = []  # a new run
            elif row.step == last.step and row.names == last.names:
                return  # printed twice
        self.rows.append(row)

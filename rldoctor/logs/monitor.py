"""Follow a running job's output: notice its progress, and the troubles that its metrics show."""

from collections.abc import Sequence
from dataclasses import dataclass

from .cleaning import clean_rows
from .condense import Excerpt
from .explanation import Diagnosis
from .facts import Facts
from .lines import Line, parse_lines
from .metrics import MetricReader, first_anchors
from .milestones import PROGRESS, MilestoneReader
from .silent import find_troubles
from .silent_diagnosis import diagnose_trouble

_LONGEST_LINE = 64 << 10
# A job's start shows its frameworks and settings.
_FIRST_LINES = 3000
# Of a burst of output only the end is parsed, which is enough to see progress.
_PARSED_BYTES, _PARSED_AT_FIRST = 8 << 10, 128 << 10


@dataclass(frozen=True)
class News:
    # A step, a moving bar or generated tokens; not an idle heartbeat.
    progressed: bool = False
    troubles: Sequence[Diagnosis] = ()


class Monitor:
    """Reads one stream as it is written. It reports each cause at most once."""

    def __init__(self, cause_folders: Sequence[str] = (), name: str = "job output") -> None:
        self._cause_folders = cause_folders
        self._name = name
        self._rest = b""
        self._line = 1
        self._first_lines: list[Line] = []
        self._milestones = MilestoneReader()
        self._metrics = MetricReader()
        self._reported: set[str] = set()

    def feed(self, data: bytes) -> News:
        """Take the stream's next bytes, which may be cut anywhere."""
        data = self._rest + data
        end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        data, self._rest = data[:end], data[end:][-_LONGEST_LINE:]
        if not data:
            return News()
        parsed = data[-_PARSED_BYTES if len(self._first_lines) == _FIRST_LINES else -_PARSED_AT_FIRST :]
        lines = parse_lines([clean_rows(Excerpt(0, self._line, parsed))])
        self._first_lines += lines[: _FIRST_LINES - len(self._first_lines)]
        kinds = {milestone.kind for milestone in map(self._milestones.read, lines) if milestone}
        last_row = self._metrics.rows[-1:]
        self._metrics.read(data, lambda at: self._line + data.count(b"\n", 0, at), first_anchors(data), is_last=True)
        self._line += data.count(b"\n")
        has_new_row = self._metrics.rows[-1:] != last_row
        return News(has_new_row or bool(kinds.intersection(PROGRESS)), self._new_troubles() if has_new_row else ())

    def _new_troubles(self) -> list[Diagnosis]:
        new = [each for each in find_troubles(self._metrics.rows, is_over=False) if each.cause not in self._reported]
        self._reported.update(trouble.cause for trouble in new)
        return [diagnose_trouble(each, self._name, Facts(self._first_lines), self._cause_folders) for each in new]

"""Rewrite IPython's tracebacks as Python prints them. Their source lines quote errors that were never raised."""

import re
from collections.abc import Iterable, Iterator

from .wrapping import Row

# IPython/core/ultratb.py, in 8.x and in 7.34, which Colab has. The older form gives no number with the file.
_RULE = "-" * 75
_HEADING = re.compile(r"[\w.]+ +(?=Traceback \(most recent call last\)$)")
_FRAME = re.compile(
    r"(?:(?:Cell|Input) In ?\[(?P<cell>\d+)\](?:, line (?P<cell_number>\d+))?|File (?P<file>[^\"].*?):(?P<number>\d+)"
    r"|<ipython-input-(?P<old_cell>\d+)-\w+>(?= in )|(?P<old_file>\S+\.py)(?= in ))"
    r"(?:,? in (?:<cell line: \d+>|(?:[\w<>.]+\.)?(?P<function>[\w<>]+))(?:\(.*\))?)?$"
)
_SOURCE = re.compile(r"(?:-+> *| *)(?P<number>\d+)(?: +(?P<code>.*))?$| *(?:\(\.\.\.\)|\[\.\.\. skipping)")


def as_python_prints(rows: Iterable[Row]) -> Iterator[Row]:
    """Keep of each frame only its place and the line that was running."""
    frame: re.Match[str] | None = None
    start, marked = 0, None
    for number, text in (*rows, (0, "")):
        if frame and (source := _SOURCE.match(text)):
            marked = (number, source) if text.startswith("-") else marked
            continue
        if frame:
            yield start, _frame_line(frame, marked[1]["number"] if marked else "0")
            if marked:
                yield marked[0], f"    {marked[1]['code'] or ''}"
        frame, start, marked = _FRAME.match(text), number, None
        if number and not frame and text != _RULE:
            yield number, "Traceback (most recent call last):" if _HEADING.match(text) else text


def _frame_line(frame: re.Match[str], marked_number: str) -> str:
    file = frame["file"] or frame["old_file"] or f"In[{frame['cell'] or frame['old_cell']}]"
    number = frame["number"] or frame["cell_number"] or marked_number
    return f'  File "{file}", line {number}, in {frame["function"] or "<module>"}'

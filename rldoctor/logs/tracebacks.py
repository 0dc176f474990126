"""Gather each process's tracebacks out of interleaved lines, chained exceptions and Ray's remote ones included."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from .lines import Line, Writer

_FRAME = re.compile(
    r"File \"(?P<file>[^\"]+)\", line (?P<number>\d+)(?:, in (?P<function>\S+))?$"
    r"|│ (?P<boxed_file>\S+\.py):(?P<boxed_number>\d+) in (?P<boxed_function>\S+)"
)
_NAMED_EXCEPTION = re.compile(
    r"(?:[\w<>]+\.)*(?:[A-Z]\w*)?(?:Error|Exception|Interrupt|Exit|Timeout|Empty|NotFound)(?:\(\w+\))?(?::(?: |$)|$)"
)
_ANY_EXCEPTION = re.compile(r"(?:(?:[\w<>]+\.)+\w+|[A-Z][a-z]+[A-Z]\w*)(?::(?: |$)|$)")
_REMOTE_CALL = re.compile(r"ray::[\w.]+\(\) \(pid=")
_HEADING = "Traceback (most recent call last)"
_LINKS = ("During handling of the above exception", "The above exception was the direct cause")
_NEW_MATTER = ("wandb:", "Exception ignored")
_PATH_END = re.compile(r"\.py:\d")
_LONGEST_MESSAGE, _LONGEST_PATH = 12, 500


class Frame(NamedTuple):
    file: str
    number: str
    function: str
    # The line of the log that shows it.
    line: Line


@dataclass(eq=False)
class Raised:
    """One exception of a chain."""

    frames: list[Frame]
    # Its first line, and the further lines of its message.
    lines: list[Line]
    # It came from code that was handling the one before.
    while_handling: bool = False

    @property
    def name(self) -> str:
        return re.split(r"[:(]", self.lines[0].message, maxsplit=1)[0].rpartition(".")[2]


@dataclass(eq=False)
class Traceback:
    """A chain of exceptions with their frames. Any part may be missing: logs are cut, and loggers drop frames."""

    lines: list[Line] = field(default_factory=list)
    frames: list[Frame] = field(default_factory=list)
    chain: list[Raised] = field(default_factory=list)
    # The frames, and the source lines that they quote.
    code: set[Line] = field(default_factory=set)

    @property
    def reached_the_top(self) -> bool:
        """Whether one of its exceptions rose to a program's top level, where nothing is left to catch it."""
        starts = (frames[0] for frames in (self.frames, *(raised.frames for raised in self.chain)) if frames)
        return any(frame.function in ("<module>", "_run_module_as_main") for frame in starts)

    def raised_at(self, line: Line) -> Raised | None:
        return next((raised for raised in self.chain if line in raised.lines), None)


class _Collector:
    """Follows the lines of one process."""

    def __init__(self, found: list[Traceback]) -> None:
        self._found = found
        self._open: Traceback | None = None
        self._frames: list[Frame] = []
        self._frame_line: Line | None = None
        self._raised: Raised | None = None
        self._while_handling = False
        self._goes_on = False
        self._strays = 0
        self._boxed_start = ""

    def feed(self, line: Line) -> None:
        message = line.message
        if self._open and self._open.lines[-1].excerpt != line.excerpt:
            self._close()
        if message.startswith(_LINKS):
            self._while_handling, self._goes_on, self._raised = message.startswith(_LINKS[0]), True, None
            self._add(line)
        elif frame := self._match_frame(message):
            self._feed_frame(line, frame)
        elif self._is_source(line):
            self._add(line).code.add(line)
        elif _NAMED_EXCEPTION.match(message) or (self._frames and not line.indent and _ANY_EXCEPTION.match(message)):
            self._feed_exception(line)
        elif _HEADING in message or _REMOTE_CALL.search(message):
            self._feed_heading(line)
        elif self._open and message:
            self._feed_other(line)

    def _match_frame(self, message: str) -> re.Match[str] | None:
        """Match a frame. rich wraps a long one over the lines of its box, inside the path or at a space."""
        start, self._boxed_start = self._boxed_start or ("│ " if message.startswith("│ /") else ""), ""
        if not start or not (part := message.strip("│ ")) or len(start) > _LONGEST_PATH:
            return _FRAME.match(message)
        is_in_path = not _PATH_END.search(start) or part[0].isdigit()
        whole = f"{start}{part}" if is_in_path else f"{start} {part}"
        frame = _FRAME.match(whole)
        self._boxed_start = "" if frame else whole
        return frame

    def _feed_frame(self, line: Line, frame: re.Match[str]) -> None:
        if self._raised and not self._goes_on:
            self._close()
        file, number, function = (
            frame[part] or frame[f"boxed_{part}"] or "" for part in ("file", "number", "function")
        )
        self._frames.append(Frame(file, number, function, line))
        traceback = self._add(line)
        traceback.frames.append(self._frames[-1])
        traceback.code.add(line)
        self._frame_line, self._raised = line, None

    def _is_source(self, line: Line) -> bool:
        frame = self._frame_line
        if not frame or not self._open or not line.message:
            return False
        if line.indent > frame.indent or line.message[0] in "│╰^~":
            return True
        # Pasting often loses the indentation.
        follows_frame = self._open.lines[-1] is frame and not frame.indent and line.level == frame.level
        return follows_frame and not (_NAMED_EXCEPTION.match(line.message) or _ANY_EXCEPTION.match(line.message))

    def _feed_exception(self, line: Line) -> None:
        if self._raised and not self._goes_on and not self._raised.lines[-1].message.endswith(":"):
            self._close()
        self._raised = Raised(self._frames, [line], self._while_handling)
        self._add(line).chain.append(self._raised)
        self._frames, self._frame_line, self._while_handling = [], None, False
        self._goes_on = bool(_REMOTE_CALL.search(line.message)) or _HEADING in line.message

    def _feed_heading(self, line: Line) -> None:
        nested = line.message.startswith(("Original ", "ray::")) or (
            self._raised is not None and self._raised.lines[-1].message.endswith(":")
        )
        if self._open and self._open.chain and not (self._goes_on or nested):
            self._close()
        self._add(line)
        self._raised, self._frame_line, self._goes_on = None, None, True

    def _feed_other(self, line: Line) -> None:
        if not self._raised:
            # Processes with no prefix write into each other's tracebacks.
            self._strays += 1
            if self._strays > _LONGEST_MESSAGE:
                self._close()
            return
        first = self._raised.lines[0]
        is_new_record = line.level != first.level or (line.is_stamped and not first.is_stamped)
        if is_new_record or line.message.startswith(_NEW_MATTER) or len(self._raised.lines) > _LONGEST_MESSAGE:
            self._close()
        else:
            self._raised.lines.append(line)
            self._add(line)

    def _add(self, line: Line) -> Traceback:
        if not self._open:
            self._open = Traceback()
            self._found.append(self._open)
        self._open.lines.append(line)
        self._strays = 0
        return self._open

    def _close(self) -> None:
        self._open = self._raised = self._frame_line = None
        self._frames, self._while_handling, self._goes_on = [], False, False

    def interrupt(self) -> None:
        """End the exception's message, since its process has gone on to something else."""
        if self._raised and not self._goes_on:
            self._close()


def find_tracebacks(lines: Iterable[Line], milestones: set[Line]) -> list[Traceback]:
    found: list[Traceback] = []
    collectors: dict[str, _Collector] = {}
    for line in lines:
        if line.writer in (Writer.LAUNCHER, Writer.KERNEL):
            continue
        collector = collectors.get(line.process) or collectors.setdefault(line.process, _Collector(found))
        if line in milestones:
            collector.interrupt()
        else:
            collector.feed(line)
    return found

"""What a process runs, and when."""

import math
from dataclasses import dataclass, field

from ..host.interpreter import Lock
from .pieces import HOLE, Extent, Piece, Text, Unknown, has_extent, why_unknown, with_holes, without_unset


@dataclass(frozen=True)
class Argument:
    """One word after expansion. With `why_unknown` set, `text` holds only the part before the unknown, as `--port=`."""

    text: str
    file: str | None = None
    line: int | None = None
    why_unknown: str = ""
    # An unquoted unknown, which may become any number of words and so may set any flag.
    may_split: bool = False
    # The text after the last unknown, as `/train.py`.
    suffix: str = ""
    # It is nothing but variables that are not set here, so it may be no word at all.
    unset: bool = False
    pieces: Text = field(default=(), compare=False, repr=False)

    @classmethod
    def of(cls, text: Text) -> "Argument":
        file, line = next(((piece.file, piece.line) for piece in text if piece.line or piece.file), (None, None))
        joined = with_holes(text)
        if HOLE not in joined:
            return cls(joined, file, line, pieces=text)
        may_split = not joined.strip(HOLE) and has_extent(text, Extent.WORDS)
        prefix, suffix = joined.partition(HOLE)[0], joined.rpartition(HOLE)[2]
        return cls(prefix, file, line, why_unknown(text), may_split, suffix, not with_holes(without_unset(text)), text)

    def as_text(self) -> Text:
        hole = (Piece(HOLE, self.file, self.line, Unknown(self.why_unknown)),) if self.why_unknown else ()
        return self.pieces or (Piece(self.text, self.file, self.line), *hole)

    @property
    def basename(self) -> str:
        """The last part of the path, also of `$UNKNOWN/bin/python`. Empty if that is unknown."""
        if self.why_unknown:
            return self.suffix.rpartition("/")[2] if "/" in self.suffix else ""
        return self.text.rpartition("/")[2]


@dataclass(frozen=True)
class Span:
    """The steps of a script during which something runs."""

    starts: int
    ends: int | None  # it is over by then; None if it is left in the background
    may_end: int | None = None  # the first of the steps before that which may stop it

    def last_step(self, *, surely: bool) -> float:
        steps = (self.ends, self.may_end if surely else None)
        return min((step for step in steps if step is not None), default=math.inf)


@dataclass(frozen=True)
class Lifetime:
    """When a command runs within its script."""

    # The span of the background job or called script that it is in, and so on inwards to its own.
    spans: tuple[Span, ...] = (Span(0, 0),)
    # For each condition that only running could decide, the way that it must go for this command to run.
    branches: frozenset[tuple[int, bool]] = frozenset()

    @property
    def starts(self) -> int:
        return self.spans[0].starts

    @property
    def in_background(self) -> bool:
        return self.spans[0].ends != self.starts

    def overlaps(self, other: "Lifetime", *, surely: bool = False) -> bool:
        """Whether the two can be running at the same time; with `surely`, with no step that may stop the first."""
        if any((condition, not way) in other.branches for condition, way in self.branches):
            return False
        for mine, theirs in zip(self.spans, other.spans, strict=False):
            if mine.starts != theirs.starts:
                earlier, later = (mine, theirs) if mine.starts < theirs.starts else (theirs, mine)
                return later.starts <= earlier.last_step(surely=surely)
        return True


@dataclass(frozen=True)
class Extras:
    """The optional dependencies that a launcher is to install, and those that the project's file defines."""

    file: str
    asked: tuple[str, ...]
    defined: tuple[str, ...]


@dataclass(frozen=True)
class Program:
    """The command of a process, with its launchers peeled off."""

    # "module" for `python -m X`, "script" for a Python file, "program" for anything else, such as `vllm` or `ray`.
    kind: str
    target: Argument
    arguments: tuple[Argument, ...] = ()
    launchers: tuple[str, ...] = ()  # outermost first
    python: str | None = None
    container: str | None = None
    # Where srun places it, if not on the script's own node. Programs on different nodes share no port or GPU.
    node: str | None = None
    lifetime: Lifetime = Lifetime()
    # Set where its launcher makes or changes its environment first, so that no Python here has its packages yet.
    lock: Lock | None = None
    extras: Extras | None = None

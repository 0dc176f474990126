"""One file, parsed: its kept lines, their tracebacks and milestones, and what each line matches."""

import os
import re
from collections.abc import Iterator, Sequence
from functools import cached_property, partial

from ..causes import Code, Strength
from .cleaning import clean_rows
from .condense import Excerpt
from .lines import Line, parse_lines
from .metrics import Row
from .milestones import PROGRESS, Kind, Milestone, find_milestones
from .origins import raised_in
from .quoting import is_talked_about, quoted_lines
from .sieve import shape_of
from .signatures import Match, Signatures, best_match
from .tracebacks import Traceback, find_tracebacks
from .wrapping import unwrap

_NEIGHBOURS = 12
_GRAVE = (Strength.CERTAIN, Strength.LIKELY, Strength.SYMPTOM)
_LONGEST_IN_CONTEXT = 4000
_STREAM_NAME = re.compile(r"(?:[._-]?(?:std)?(?:out|err))?(?:\.log|\.txt)?(?:\.(?:gz|zst|xz|bz2))?$")


class LogFile:
    def __init__(self, name: str, excerpts: Sequence[Excerpt], rows: Sequence[Row], signatures: Signatures) -> None:
        self.name = name
        self.metrics = rows
        self.lines = parse_lines(unwrap(clean_rows(excerpt), signatures.words) for excerpt in excerpts)
        self._bare = [line for line in self.lines if excerpts[line.excerpt].is_bare]
        self.quoted = quoted_lines(self.lines)
        self.quoted |= self.echoes_of(self.quoted)
        spoken = [line for line in self.lines if line not in self.quoted or line.message.startswith("+")]
        milestones = list(find_milestones(spoken))
        progress = {milestone.line for milestone in milestones if milestone.kind in PROGRESS}
        # Quoted code stays in, as the source lines of tracebacks.
        own = [line for line in self.lines if line not in self.quoted or line.indent or line.message[:1] in "│r"]
        self.tracebacks = find_tracebacks(own, progress)
        self.traceback_of = {line: traceback for traceback in self.tracebacks for line in traceback.lines}
        self._contexts: dict[Line, str] = {}
        self.matches: dict[Line, Match] = {}
        for index, rules in signatures.candidates([line.text for line in self.lines]).items():
            line = self.lines[index]
            if self.speaks(line) and (
                match := best_match(rules, line, partial(self.context, line), self.raised_in(line))
            ):
                self.matches[line] = match
        if progress:
            # In a job's log such talk is the model's; in a bug report it may be all there is.
            self.quoted |= {line for line in self.matches if self.is_talked_about(line)}
            self.matches = {line: match for line, match in self.matches.items() if line not in self.quoted}
        self.milestones = list(self._believed(milestones))

    def echoes_of(self, lines: set[Line]) -> set[Line]:
        """Find the lines that were kept without their surroundings, and whose like is seen only among these."""
        if not self._bare or not lines:
            return set()
        bare = set(self._bare)
        others = {_shape(line) for line in self.lines if line not in lines and line not in bare}
        shapes = {_shape(line) for line in lines - bare} - others
        return {line for line in bare if _shape(line) in shapes}

    def is_talked_about(self, line: Line) -> bool:
        """Whether the line only speaks of the error that it matches, as in "If you see ..."."""
        match = self.matches.get(line)
        return match is not None and line not in self.traceback_of and is_talked_about(line, match.matched)

    def raised_in(self, line: Line) -> Code:
        traceback = self.traceback_of.get(line)
        return raised_in(traceback.raised_at(line) if traceback else None)

    def reached(self, *kinds: Kind) -> list[Milestone]:
        return [milestone for milestone in self.milestones if milestone.kind in kinds]

    def _believed(self, milestones: list[Milestone]) -> Iterator[Milestone]:
        """Take words of success for the job's end only if nothing has gone badly wrong since its last step."""
        checked, has_crashed = 0, False
        for milestone in milestones:
            if milestone.kind in PROGRESS:
                checked, has_crashed = milestone.line.index, False
            elif milestone.kind is Kind.ABORT:
                has_crashed = True
            elif milestone.kind is Kind.SUCCESS_CLAIM:
                has_crashed = has_crashed or any(map(self._is_grave, self.lines[checked : milestone.line.index]))
                checked = milestone.line.index
            if milestone.kind is not Kind.SUCCESS_CLAIM:
                yield milestone
            elif not has_crashed:
                yield milestone._replace(kind=Kind.FINISH)

    def _is_grave(self, line: Line) -> bool:
        match = self.matches.get(line)
        is_known = match is not None and match.rule.strength in _GRAVE and not match.rule.signature.cleared_by
        is_uncaught = line in self.traceback_of and (line.rank is not None or line.message.endswith("in <module>"))
        return (is_uncaught or is_known) and line.level not in ("W", "WARNING", "INFO")

    @cached_property
    def stream(self) -> str:
        """A name that is the same for a job's standard output and error."""
        folder, name = os.path.split(self.name)
        return os.path.join(folder, _STREAM_NAME.sub("", name, count=1))

    def speaks(self, line: Line) -> bool:
        """Whether the line is the process's own word, and no quotation of code or of a model."""
        traceback = self.traceback_of.get(line)
        return line not in self.quoted and not (traceback and line in traceback.code)

    def context(self, line: Line) -> str:
        """Return the text of the line's traceback, then of its neighbours."""
        if line not in self._contexts:
            traceback = self.traceback_of.get(line, Traceback())
            lines = [*traceback.lines[-300:], *self.neighbours(line)]
            self._contexts[line] = "\n".join(each.message[:_LONGEST_IN_CONTEXT] for each in lines)
        return self._contexts[line]

    def neighbours(self, line: Line, reach: int = _NEIGHBOURS) -> list[Line]:
        return self.lines[max(line.index - reach, 0) : line.index + reach + 1]


def _shape(line: Line) -> bytes:
    return shape_of(line.message[:300].encode(errors="replace"))

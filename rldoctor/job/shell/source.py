"""Shell text with a cursor, which knows the file and line of every character."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate

from ...core.errors import InputError
from ..pieces import Piece, Text, with_holes
from .limits import MAX_NESTING, MAX_TOKENS


class ShellSyntaxError(InputError):
    """Shell text that we could not parse."""

    def __init__(self, message: str, text: str = "") -> None:
        super().__init__(message)
        self.text = text


class BeyondLimit(ShellSyntaxError):
    """Text that is too long, too deep or binary, and may be valid all the same."""


def numbered_lines(content: str, file: str | None) -> Text:
    return tuple(Piece(line, file, number) for number, line in enumerate(re.findall(r"[^\n]*\n|[^\n]+", content), 1))


class Cursor:
    def __init__(self, text: Text) -> None:
        self._pieces = [piece for piece in text if piece.text] or [Piece("")]
        self._starts = [0, *accumulate(len(piece.text) for piece in self._pieces[:-1])]
        self._depth = 0
        self._tokens = 0
        self.text = with_holes(text)
        self.at = 0

    @property
    def char(self) -> str:
        return self.text[self.at : self.at + 1]

    def peek(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        return pattern.match(self.text, self.at)

    def take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if match := pattern.match(self.text, self.at):
            self.at = match.end()
        return match

    def skip(self, expected: str) -> bool:
        found = self.text.startswith(expected, self.at)
        self.at += len(expected) if found else 0
        return found

    def place(self, offset: int) -> Piece:
        """An empty piece at that offset's file and line."""
        piece = self._pieces[bisect_right(self._starts, offset) - 1]
        return Piece("", piece.file, piece.line)

    def slice(self, start: int, end: int) -> Text:
        pieces = []
        index = bisect_right(self._starts, start) - 1
        while index < len(self._pieces) and (offset := self._starts[index]) < end:
            text, file, line, unknown = self._pieces[index]
            if part := text[max(start - offset, 0) : end - offset]:
                pieces.append(Piece(part, file, line, unknown))
            index += 1
        return tuple(pieces)

    def error(self, offset: int, problem: str) -> ShellSyntaxError:
        _, file, line, _ = self.place(offset)
        where = f"{file}:{line}: syntax error on line {line}" if file else "syntax error in the command"
        return ShellSyntaxError(f"{where}: {problem}", self.text)

    @contextmanager
    def nested(self) -> Iterator[None]:
        self.check_depth(1)
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1

    def count_token(self) -> None:
        self._tokens += 1
        if self._tokens > MAX_TOKENS:
            raise self._beyond_limit(f"longer than the limit of {MAX_TOKENS} words and operators")

    def _beyond_limit(self, problem: str) -> BeyondLimit:
        _, file, line, _ = self.place(self.at)
        return BeyondLimit(f"{file}:{line}: {problem}" if file else f"the command is {problem}")

    def check_depth(self, more: int) -> None:
        if self._depth + more > MAX_NESTING:
            raise self._beyond_limit(f"nested deeper than the limit of {MAX_NESTING} levels")

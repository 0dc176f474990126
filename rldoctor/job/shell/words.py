"""Scan one word into its literal, quoted and expanding parts."""

import re
from collections.abc import Callable
from functools import cache

from ..pieces import HOLE, literal
from .nodes import Arithmetic, ArrayLiteral, Literal, Parameter, Part, Parts, Quoted, Substitution, Word
from .source import Cursor

BLANKS_AND_LINES = re.compile(r"(?:[ \t\n]+|\\\n|#[^\n]*)*")
_METACHARACTERS = " \t\n;&|()<>"
_NAME = re.compile(r"[A-Za-z_]\w*|[\d@*#?$!-]", re.ASCII)
_BRACED_NAME = re.compile(r"([#!](?=[\w@*]))?([A-Za-z_]\w*|\d+|[@*#?$!-])", re.ASCII)
_OPERATOR = re.compile(r":?[-=+?]|##?|%%?|/[/#%]?|\^\^?|,,?|[:@]")
_ARRAY_START = re.compile(r"[A-Za-z_]\w*\+?=", re.ASCII)
_KEY = re.compile(r"""\w*\[[^][\n$`'"\\]+\]\+?=""", re.ASCII)
_BACKTICKS = re.compile(r"`((?:[^`\\]|\\.)*)`", re.DOTALL)
_ANSI_QUOTES = re.compile(r"\$'((?:[^'\\]|\\.)*)'", re.DOTALL)
_ANSI_ESCAPE = re.compile(r"\\(?:x([\da-fA-F]{1,2})|u([\da-fA-F]{1,4})|([0-7]{1,3})|([abeEfnrtv\\'\"?]))")
_CONTROLS = dict(zip("abeEfnrtv", "\a\b\x1b\x1b\f\n\r\t\v", strict=True))


@cache
def _plain_run(stops: str) -> re.Pattern[str]:
    return re.compile(f"[^{re.escape(stops)}\\\\$`'\"]+")


def unescape(text: str) -> str:
    """The escapes of `$'...'`."""

    def character(match: re.Match[str]) -> str:
        if match[4]:
            return _CONTROLS.get(match[4], match[4])
        code = int(match[3], 8) if match[3] else int(match[1] or match[2], 16)
        return "\ufffd" if 0xD800 <= code < 0xE000 else chr(code).strip(HOLE)  # a surrogate is no character

    return _ANSI_ESCAPE.sub(character, text)


class WordScanner:
    """Splits shell text into words and their parts.

    `skip_commands` moves the source past the `)` that closes a `$(`, given where that opened.
    """

    def __init__(self, source: Cursor, skip_commands: Callable[[int], None]) -> None:
        self._source = source
        self._skip_commands = skip_commands
        self._not_arithmetic: set[int] = set()

    def word(self, *, assigns: bool = False) -> Word | None:
        """Scan one word. `assigns`: it stands where `a[i + 1]=x` is one word."""
        source = self._source
        start = source.at
        key = source.take(_KEY) if assigns else None
        parts = ((Literal(source.slice(*key.span())),) if key else ()) + self.parts(_METACHARACTERS)
        while part := self._parenthesised(start):
            parts += (part, *self.parts(_METACHARACTERS))
        return Word(parts, source.text[start : source.at], source.place(start)) if source.at > start else None

    def regex(self) -> Word | None:
        """The right side of `=~`, where parentheses and bars are part of the word."""
        source = self._source
        start = source.at
        parts = self.parts(" \t\n;&()")
        while source.skip("("):
            parts += (Literal(literal("(")), *self._balanced("(", ")", start), Literal(literal(")")))
            parts += self.parts(" \t\n;&()")
        return Word(parts, source.text[start : source.at], source.place(start)) if parts else None

    def parts(self, stops: str, escapable: str | None = None) -> Parts:
        """Scan a word's parts up to one of `stops`.

        `escapable` is given between double quotes and in here-documents.
        """
        source = self._source
        parts: list[Part] = []
        while (char := source.char) and char not in stops:
            start = source.at
            source.count_token()
            if part := self._special(char, escapable, stops):
                parts.append(part)
            elif source.at == start:
                if not source.take(_plain_run(stops)):
                    source.at += 1
                parts.append(Literal(source.slice(start, source.at)))
        return tuple(parts)

    def arithmetic(self) -> Parts | None:
        """Scan `(( ... ))`; None, with the source unmoved, if these turn out to be two parentheses."""
        source = self._source
        start = source.at
        if start in self._not_arithmetic or not source.skip("(("):
            return None
        parts = self._balanced("(", ")", start)
        if source.skip(")"):
            return parts
        self._not_arithmetic.add(start)
        source.at = start
        return None

    def _special(self, char: str, escapable: str | None, stops: str) -> Part | None:
        if char == "\\":
            return self._escape(escapable)
        if char == "$":
            return self._dollar(escapable is not None)
        if char == "`":
            return self._backticks()
        if char == '"' and (escapable is None or "}" in stops):
            return self._double_quotes()
        return self._single_quotes() if char == "'" and escapable is None else None

    def _escape(self, escapable: str | None) -> Part | None:
        source = self._source
        following = source.text[source.at + 1 : source.at + 2]
        if source.skip("\\\n") or not following or (escapable is not None and following not in escapable):
            return None
        source.at += 2
        return Literal(source.slice(source.at - 1, source.at), quoted=True)

    def _single_quotes(self) -> Part:
        source = self._source
        start = source.at
        end = source.text.find("'", start + 1)
        if end < 0:
            raise source.error(start, "the quote ' is never closed")
        source.at = end + 1
        return Literal(source.slice(start + 1, end), quoted=True)

    def _double_quotes(self) -> Part:
        source = self._source
        start = source.at
        source.at += 1
        parts = self.parts('"', escapable='$`"\\')
        self._close('"', start, 'the quote "')
        return Quoted(parts)

    def _backticks(self) -> Part:
        source = self._source
        match = source.take(_BACKTICKS)
        if not match:
            raise source.error(source.at, "the quote ` is never closed")
        body = source.slice(*match.span(1))
        return Substitution(tuple(piece._replace(text=re.sub(r"\\([$`\\])", r"\1", piece.text)) for piece in body))

    def _dollar(self, quoted: bool) -> Part | None:
        source = self._source
        start = source.at
        if not quoted and (match := source.take(_ANSI_QUOTES)):
            pieces = source.slice(*match.span(1))
            return Literal(tuple(piece._replace(text=unescape(piece.text)) for piece in pieces), quoted=True)
        source.at += 1
        if name := source.take(_NAME):
            return Parameter(name[0])
        with source.nested():
            if source.skip("{"):
                return self._braced(start, quoted)
            if source.skip("["):
                return Arithmetic(self._balanced("[", "]", start))
            if (parts := self.arithmetic()) is not None:
                return Arithmetic(parts)
            if source.skip("("):
                self._skip_commands(start)
                return Substitution(source.slice(start + 2, source.at - 1))
        return self._double_quotes() if source.char == '"' and not quoted else Literal(source.slice(start, source.at))

    def _braced(self, start: int, quoted: bool) -> Part:
        source = self._source
        head = source.take(_BRACED_NAME)
        subscript = self._balanced("[", "]", start) if head and source.skip("[") else None
        operator = found[0] if (found := source.take(_OPERATOR)) else ""
        # Within double quotes, single quotes still quote in a pattern, but not in a default.
        escapable = '$`"\\}' if quoted and operator[-1:] in "-=+?" else None
        operand = self.parts("/}" if operator.startswith("/") else "}", escapable)
        replacement = self.parts("}") if source.skip("/") else ()
        self._close("}", start, "${")
        if not head or (operand and not operator):
            return Parameter("", operator="bad")
        return Parameter(head[2], head[1] or "", subscript, operator, operand, replacement)

    def _parenthesised(self, word_start: int) -> Part | None:
        """The parentheses that belong to a word: `<(...)`, `name=(...)` and the patterns `@(...)`."""
        source = self._source
        start = source.at
        if source.char not in ("(", "<", ">"):
            return None
        with source.nested():
            if source.skip("<(") or source.skip(">("):
                self._skip_commands(start)
                return Substitution(source.slice(start + 2, source.at - 1), is_process=True)
            if _ARRAY_START.fullmatch(source.text, word_start, start) and source.skip("("):
                return self._array(start)
            if start > word_start and source.text[start - 1] in "?*+@!" and source.skip("("):
                self._balanced("(", ")", start)
                return Literal(source.slice(start, source.at))
        return None

    def _array(self, start: int) -> Part:
        words = []
        while self._source.take(BLANKS_AND_LINES) and (word := self.word(assigns=True)):
            words.append(word)
        self._close(")", start, "the array's (")
        return ArrayLiteral(tuple(words))

    def _balanced(self, opener: str, closer: str, start: int) -> Parts:
        source = self._source
        parts: list[Part] = []
        depth = 0
        while True:
            parts += self.parts(opener + closer)
            depth += 1 if source.char == opener else -1
            if depth < 0 or not source.char:
                self._close(closer, start, opener)
                return tuple(parts)
            source.count_token()
            parts.append(Literal(source.slice(source.at, source.at + 1)))
            source.at += 1

    def _close(self, closer: str, start: int, what: str) -> None:
        if not self._source.skip(closer):
            raise self._source.error(start, f"{what} is never closed")

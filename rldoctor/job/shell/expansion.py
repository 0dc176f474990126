"""Expand words as bash would, leaving unknown what only running could tell."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable

from ..pieces import (
    Extent,
    Piece,
    Text,
    as_bash_sees,
    change_extent,
    cut,
    literal,
    unknown_text,
    why_unknown,
    with_holes,
)
from . import patterns
from .arithmetic import Calculator
from .braces import expand_braces
from .fields import Quoting, Stretch, split_fields
from .limits import MAX_TEXT, MAX_WORDS, Budget
from .nodes import Arithmetic, Document, Literal, Parameter, Part, Parts, Quoted, Substitution, Word
from .parameters import expand_parameter
from .source import Cursor, ShellSyntaxError
from .state import State
from .tokens import Tokenizer

_TILDE = re.compile(r"(?:[A-Za-z_]\w*=)?(~)(?=/|\Z)")


class Expander(ABC):
    state: State
    budget: Budget

    @abstractmethod
    def output_of(self, body: Text) -> Text:
        """What `$(body)` gives."""

    @abstractmethod
    def reads_unset(self, name: str) -> None:
        """Note that a variable is expanded while it is not set, with no default."""

    def fields(self, words: Iterable[Word]) -> list[Text]:
        fields: list[Text] = []
        for word in words:
            has_braces = "{" in word.raw and ("," in word.raw or ".." in word.raw) and len(word.raw) < MAX_WORDS
            for parts in expand_braces(word.parts) if has_braces else [word.parts]:
                stretches = self.stretches(self.with_home(parts))
                split = split_fields(stretches, self.separators())
                self.budget.spend(1 + len(split))
                if len(split) > MAX_WORDS:
                    split = [unknown_text(f"it makes over {MAX_WORDS} words", Extent.WORDS)]
                fields += (placed(field, word.place) for field in split)
        return fields

    def text(self, parts: Parts) -> Text:
        """Expand to one word, as in an assignment."""
        text = tuple(piece for stretch in self.stretches(self.with_home(parts)) for piece in stretch.text)
        return self.bounded(change_extent(text, Extent.WORDS, Extent.TEXT))

    def bounded(self, text: Text) -> Text:
        too_long = len(text) > MAX_WORDS or len(with_holes(text)) > MAX_TEXT
        return unknown_text("it is longer than the limit") if too_long else text

    def pattern(self, parts: Parts) -> str | None:
        """Expand to a pattern, with a backslash before each special character that was quoted."""
        texts = [(as_bash_sees(text), quoting) for text, quoting in self.stretches(self.with_home(parts))]
        if any(text is None for text, _ in texts):
            return None
        return "".join(patterns.escape(text) if quoting is Quoting.QUOTED else text for text, quoting in texts if text)

    def matcher(self, pattern: str | None, subject: str | None) -> patterns.Matcher:
        """Make a matcher, at the cost of its worst case. Raises Unmatchable."""
        if pattern is None or subject is None:
            raise patterns.Unmatchable
        matcher = patterns.Matcher(pattern, subject)
        self.budget.spend((1 + len(pattern)) * (5 + len(subject)) / 25)
        return matcher

    def calculate(self, expression: Text) -> Text:
        calculator = Calculator(self.state, self.budget)
        result = calculator.evaluate(with_holes(expression))
        for name in calculator.unset:
            self.reads_unset(name)
        why = why_unknown(expression) or calculator.why
        return unknown_text(why, Extent.WORD) if result is None else literal(str(result))

    def integer(self, expression: Text) -> int | None:
        result = as_bash_sees(self.calculate(expression))
        return None if result is None else int(result)

    def separators(self) -> str:
        variable = self.state.variables.get("IFS")
        found = as_bash_sees(variable.items[0]) if variable and 0 in variable.items else None
        return " \t\n" if found is None else found

    def stretches(self, parts: Parts, quoted: bool = False) -> list[Stretch]:
        stretches: list[Stretch] = []
        for part in parts:
            added = self._expand(part, quoted)
            self.budget.spend(0.3 + sum(len(text) / 10 + len(with_holes(text)) / 200 for text, _ in added))
            stretches += added
        return stretches

    def _expand(self, part: Part, quoted: bool) -> list[Stretch]:
        quoting = Quoting.QUOTED if quoted else Quoting.EXPANDED
        match part:
            case Literal():
                return [Stretch(part.text, Quoting.QUOTED if quoted or part.quoted else Quoting.BARE)]
            case Quoted():
                return self.stretches(part.parts, quoted=True) if part.parts else [Stretch((), Quoting.QUOTED)]
            case Parameter():
                return expand_parameter(self, part, quoted)
            case Arithmetic():
                return [Stretch(self.calculate(self.text((Quoted(part.parts),))), quoting)]
            case Substitution(is_process=False):
                return [Stretch(self.output_of(part.body), quoting)]
            case Document():
                return self._document(part)
        return [Stretch(unknown_text("it is made when the script runs", Extent.WORD), Quoting.QUOTED)]

    def _document(self, document: Document) -> list[Stretch]:
        self.budget.spend(len(with_holes(document.body)) / 20)
        try:
            parts = Tokenizer(Cursor(document.body)).read_document() if document.expands else (Literal(document.body),)
        except ShellSyntaxError:
            parts = (Literal(unknown_text("bash can't expand its here-document")),)
        return self.stretches(parts, quoted=True)

    def with_home(self, parts: Parts) -> Parts:
        first = parts[0] if parts else None
        if not isinstance(first, Literal) or first.quoted or not (tilde := _TILDE.match(with_holes(first.text))):
            return parts
        before, after = cut(first.text, 0, tilde.start(1)), cut(first.text, tilde.end())
        if not after and len(parts) > 1:
            return parts
        return (Literal(before), Quoted((Parameter("HOME"),)), Literal(after), *parts[1:])


def placed(text: Text, place: Piece) -> Text:
    """Give text that was written nowhere, such as an inherited value, the line that uses it."""
    return tuple(piece if piece.line else Piece(piece.text, place.file, place.line, piece.unknown) for piece in text)

"""Walk a YAML document whose shape is not to be trusted, and keep the line of every word."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from ..pieces import HOLE, Extent, Piece, Text, Unknown
from ..values import Origin, Value
from ..yamlfile import YamlFile, parse_yaml

_FARTHEST_WORD = 2000
# What Helm, Jinja or a reader of the README is to fill in.
_PLACEHOLDER = re.compile(r"\{\{[^{}\n]{1,200}\}\}|<[A-Z][\w -]{2,60}>")
_TO_FILL_IN = "it is a placeholder"


@dataclass(frozen=True)
class Node:
    """A part of a document. One that is absent, or of another type than was asked for, is empty."""

    document: YamlFile
    source: str
    path: tuple[str, ...]
    data: Any

    def __getitem__(self, key: str) -> "Node":
        return replace(self, path=(*self.path, key), data=self.data.get(key) if isinstance(self.data, dict) else None)

    def __iter__(self) -> Iterator["Node"]:
        """A list's items, or a mapping's values."""
        if isinstance(self.data, dict):
            yield from map(self.__getitem__, self.data)
        elif isinstance(self.data, list):
            yield from (replace(self, path=(*self.path, str(at)), data=item) for at, item in enumerate(self.data))

    def __bool__(self) -> bool:
        return self.data not in (None, "", [], {})

    @property
    def key(self) -> str:
        return self.path[-1]

    @property
    def text(self) -> str:
        if self.data is None or isinstance(self.data, dict | list):
            return ""
        return str(self.data).lower() if isinstance(self.data, bool) else str(self.data)

    @property
    def line(self) -> int | None:
        """The line of its key, or of the nearest one above it."""
        paths = (self.path[:length] for length in range(len(self.path), 0, -1))
        return next((self.document.lines[path] for path in paths if path in self.document.lines), None)

    def origin(self, setting: str = "") -> Origin:
        return Origin(setting or self.key, self.document.file, self.line)

    def integer(self) -> Value[int] | None:
        return Value(int(self.text), self.origin()) if re.fullmatch("[0-9]{1,6}", self.text) else None

    def variable(self, name: str, why_unknown: str = _TO_FILL_IN) -> Value[str]:
        """Take it as the value of that variable."""
        if self.data is None or isinstance(self.data, dict | list) or _PLACEHOLDER.search(self.text):
            return Value(None, self.origin(name), why_unknown)
        return Value(self.text, self.origin(name))

    def texts(self) -> list[Text]:
        """The text of each item of a list, or of itself, in pieces that know their lines."""
        line = self.line or 1
        at = sum(len(one) + 1 for one in self.source.split("\n")[: line - 1])
        texts = []
        for item in self if isinstance(self.data, list) else [self]:
            pieces = []
            # YAML folds and unquotes a scalar, so each word is looked up in the source.
            for word in re.findall(r"\s*\S+\s*|\s+", _PLACEHOLDER.sub(HOLE, item.text)):
                if (found := self.source.find(word.strip(), at, at + _FARTHEST_WORD)) >= 0:
                    line, at = line + self.source.count("\n", at, found), found + len(word.strip())
                pieces += with_unknowns(Piece(word, self.document.file, line), _TO_FILL_IN)
            texts.append(tuple(pieces) or (Piece("", self.document.file, line),))
        return texts


def with_unknowns(piece: Piece, why: str) -> list[Piece]:
    """The piece, cut up so that each HOLE in it is an unknown of its own."""
    parts = filter(None, re.split(f"({HOLE})", piece.text))
    return [piece._replace(text=part, unknown=Unknown(why, Extent.TEXT) if part == HOLE else None) for part in parts]


def documents(source: str, file: str, first_line: int = 1) -> list[Node]:
    """Parse each YAML document of a file. Raises InputError."""
    source = "\n" * (first_line - 1) + source
    starts = [0, *(found.start() for found in re.finditer(r"^---(?=\s|$)", source, re.MULTILINE))]
    parts = []
    for start, end in zip(starts, [*starts[1:], None], strict=True):
        parsed = parse_yaml("\n" * source.count("\n", 0, start) + source[start:end], file)
        parts += [Node(parsed, source, (), parsed.data)] if parsed.data else []
    return parts

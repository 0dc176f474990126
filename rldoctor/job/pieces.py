"""Text that remembers where each stretch of it was written, and which stretches only running could fill in."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import NamedTuple

HOLE = "\0"  # stands for an unknown stretch; no shell string can hold it


class Extent(Enum):
    TEXT = auto()  # any text, which is several words if it is left unquoted
    WORD = auto()  # a number or the like
    WORDS = auto()  # any number of words
    UNSET = auto()  # a variable that is not set here: empty to bash, but the user may yet supply it


@dataclass(frozen=True)
class Unknown:
    why: str
    extent: Extent = Extent.TEXT
    job: int | None = None  # for `$!`, the step at which that background job started


class Piece(NamedTuple):
    text: str
    file: str | None = None
    line: int | None = None
    unknown: Unknown | None = None


Text = tuple[Piece, ...]


def literal(text: str) -> Text:
    return (Piece(text),)


def unknown_text(why: str, extent: Extent = Extent.TEXT) -> Text:
    return (Piece(HOLE, unknown=Unknown(why, extent)),)


def with_holes(text: Iterable[Piece]) -> str:
    return "".join([piece.text for piece in text])


def why_unknown(text: Text) -> str:
    return next((piece.unknown.why for piece in text if piece.unknown), "")


def has_extent(text: Text, extent: Extent) -> bool:
    return any(piece.unknown and piece.unknown.extent is extent for piece in text)


def without_unset(text: Text) -> Text:
    return tuple(piece for piece in text if not (piece.unknown and piece.unknown.extent is Extent.UNSET))


def as_bash_sees(text: Text) -> str | None:
    """The text as bash has it, with unset variables as empty; None if any of it is unknown."""
    joined = with_holes(text)
    if HOLE in joined:
        joined = with_holes(without_unset(text))
    return None if HOLE in joined else joined


def change_extent(text: Text, old: Extent, new: Extent) -> Text:
    return tuple(
        piece._replace(unknown=replace(piece.unknown, extent=new))
        if piece.unknown and piece.unknown.extent is old
        else piece
        for piece in text
    )


def join(texts: Iterable[Text], separator: str = " ") -> Text:
    joined: list[Piece] = []
    for index, text in enumerate(texts):
        joined += (Piece(separator), *text) if index else text
    return tuple(joined)


def cut(text: Text, start: int, end: int | None = None) -> Text:
    """Take `text[start:end]` by characters, where an unknown stretch counts as one."""
    kept = []
    offset = 0
    for piece in text:
        stop = len(piece.text) if end is None else max(end - offset, 0)
        if part := piece.text[max(start - offset, 0) : stop]:
            kept.append(piece._replace(text=part))
        offset += len(piece.text)
    return tuple(kept)

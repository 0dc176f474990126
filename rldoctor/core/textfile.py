"""Read the small text files that people edit: scripts, YAML, TOML, JSON."""

import codecs
import os
import stat
from dataclasses import dataclass
from pathlib import Path

from .errors import InputError
from .text import size

DEFAULT_LIMIT = 1 << 20
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


@dataclass(frozen=True)
class TextFile:
    """`text` has plain line feeds; the other fields say how the file was saved."""

    text: str
    encoding: str
    has_bom: bool
    has_cr: bool


def read_text_file(path: str | Path, limit: int = DEFAULT_LIMIT, *, allow_pipe: bool = False) -> TextFile:
    """Raises InputError. A pipe may never end, so it is read only where the user named it."""
    try:
        mode = os.stat(path).st_mode
        if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode) or allow_pipe):
            raise InputError(f"{path}: not a regular file")
        with open(path, "rb") as file:
            data = file.read(limit + 1)
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}") from None
    if len(data) > limit:
        raise InputError(f"{path}: larger than the limit of {size(limit)}")
    marked = next((encoding for mark, encoding in _MARKS if data.startswith(mark)), None)
    encoding = marked or _unmarked_encoding(data)
    text = data.decode(encoding, errors="replace")
    if "\0" in text:
        raise InputError(f"{path}: not a text file")
    return TextFile(text.replace("\r\n", "\n").replace("\r", "\n"), encoding, marked is not None, "\r" in text)


def _unmarked_encoding(data: bytes) -> str:
    for offset, encoding in ((1, "utf-16-le"), (0, "utf-16-be")):
        if data[offset:200:2].count(0) > len(data[:200]) * 0.4:
            return encoding
    try:
        data.decode("utf-8")
    except UnicodeDecodeError:
        return "cp1252"
    return "utf-8"

"""Read the small text files that people edit: scripts, YAML, TOML, JSON."""

import codecs
import contextlib
import json
import os
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from .errors import InputError
from .text import size

DEFAULT_LIMIT = 1 << 20
_ANY_BYTE = "rldoctor.any-byte"
_MARKED = ("utf-8-sig", "utf-16", "utf-32")


@dataclass(frozen=True)
class TextFile:
    """A file's text, with plain line feeds, and how the file was saved."""

    text: str
    encoding: str
    has_bom: bool
    has_cr: bool


def read_text_file(path: str | Path, limit: int = DEFAULT_LIMIT, *, allow_pipe: bool = False) -> TextFile:
    """Read a text file, however it was saved.

    Raises InputError. A pipe may never end, so it is read only where the user named it.
    """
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
    encoding = encoding_of(data)
    text = data.decode(encoding, errors=_ANY_BYTE)
    if "\0" in text:
        raise InputError(f"{path}: not a text file")
    return TextFile(text.replace("\r\n", "\n").replace("\r", "\n"), encoding, encoding in _MARKED, "\r" in text)


@contextlib.contextmanager
def readable_twice(path: str) -> Iterator[str]:
    """The path, or for a pipe, as `<(...)` gives, that of a nameless copy. Raises InputError."""
    if os.path.isfile(path) or os.path.isdir(path) or not os.path.exists(path):
        yield path
        return
    import tempfile

    with tempfile.TemporaryFile() as copy:
        try:
            with open(path, "rb") as pipe:
                copy.write(pipe.read(DEFAULT_LIMIT + 1))  # what is longer is refused when it is read
            copy.flush()
        except (OSError, ValueError) as error:
            raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}") from None
        os.set_inheritable(copy.fileno(), True)
        yield f"/dev/fd/{copy.fileno()}"


def encoding_of(start: bytes) -> str:
    """Tell UTF-8, UTF-16 or UTF-32, with or without a byte-order mark, from a file's first bytes."""
    return json.detect_encoding(start)


def _as_windows(error: UnicodeError) -> tuple[str, int]:
    """A byte that is not UTF-8 stands for the character that a Windows editor means by it."""
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", errors="replace"), error.end


codecs.register_error(_ANY_BYTE, _as_windows)

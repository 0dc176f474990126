"""Read a bounded sample of a JSON, JSON Lines or CSV file."""

import codecs
import csv
import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from rldoctor.plugin.inputs import Row

T = TypeVar("T")
LFS_POINTER = b"version https://git-lfs"
_WHOLE = 1 << 20  # a larger file is read at its start, its end, and places between
_WINDOWS = 4
_WINDOW = 128 << 10
_SPACE = re.compile(r"[ \t\r\n]*")


@dataclass
class FileSample:
    """`rows` are by their line, or for a file without lines by their number. Both are 0 where they are not known."""

    path: Path
    rows: list[tuple[int, Row]] = field(default_factory=list)
    has_lines: bool = True
    # All its rows. Unless `counted`, an estimate from its size.
    size: int = 0
    counted: bool = True
    # Why the loader will refuse it, as it follows the file's name, and the line.
    damage: str = ""
    line: int | None = None
    unjudged: str = ""


class _Damaged(Exception):
    def __init__(self, reason: str, line: int | None = None) -> None:
        self.reason, self.line = reason, line


def spread(items: Sequence[T], most: int) -> list[T]:
    """Evenly spaced, with the first and the last."""
    if len(items) <= most:
        return list(items)
    return [items[index * (len(items) - 1) // (most - 1)] for index in range(most)]


def first_look(path: Path) -> FileSample | None:
    """What shows in any format without parsing it; None for a file that is worth parsing."""
    try:
        if not path.is_file():
            return FileSample(path, unjudged="is not a regular file")
        with open(path, "rb") as file:
            start = file.read(len(LFS_POINTER))
    except OSError as error:
        return FileSample(path, unjudged=f"can't be read: {error.strerror}")
    if start == LFS_POINTER:
        return FileSample(path, damage="is a Git LFS pointer, and not the data")
    if start.startswith((b"\x28\xb5\x2f\xfd", b"BZh", b"\xfd7zXZ", b"PK\x03\x04", b"\x04\x22\x4d\x18")):
        return FileSample(path, unjudged="is compressed in a way that is not read")
    return None


def sample_text(path: Path, kind: str, options: Mapping[str, str], most: int) -> FileSample:
    sample = FileSample(path)
    try:
        with open(path, "rb") as file:
            is_packed = file.peek(2).startswith(b"\x1f\x8b")
            head = (gzip.GzipFile(fileobj=file) if is_packed else file).read(_WHOLE + 1)
            sample.counted = len(head) <= _WHOLE
            text = _decoded(head, whole=sample.counted)
            rows = list((_csv_rows if kind == "csv" else _json_rows)(text, options, whole=sample.counted))
            sample.size = max(len(rows), 0 if sample.counted else len(rows) * path.stat().st_size // len(head))
            is_by_line = kind == "json" and len(rows) > 1 and rows[1][0] == rows[0][0] + 1 and text.startswith("{")
            later = list(_later_lines(file)) if is_by_line and not (sample.counted or is_packed) else []
    except _Damaged as damaged:
        sample.damage, sample.line = damaged.reason, damaged.line
    except (OSError, EOFError, zlib.error, csv.Error, RecursionError, ValueError) as error:
        sample.unjudged = f"can't be read here: {error}"
    else:
        sample.rows = spread(rows, most // 2) + spread(later, most // 2) if later else spread(rows, most)
        sample.unjudged = "" if rows or sample.counted else "has rows that are too long to sample"
    return sample


def _decoded(head: bytes, *, whole: bool) -> str:
    if head.startswith(b"PAR1"):
        raise _Damaged("is a Parquet file, and the job reads it as text")
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise _Damaged("is saved as UTF-16, and the loader reads only UTF-8")
    try:
        return codecs.getincrementaldecoder("utf-8-sig")().decode(head, final=whole)
    except UnicodeDecodeError as error:
        raise _Damaged("is not UTF-8", head.count(b"\n", 0, error.start) + 1) from None


def _json_rows(text: str, options: Mapping[str, str], *, whole: bool) -> Iterator[tuple[int, Row]]:
    """Objects one after another, or an array of them, which datasets reads with a more lenient parser."""
    if "field" in options:
        rows = json.loads(text).get(options["field"]) if text.lstrip().startswith("{") and whole else None
        if not isinstance(rows, list):
            raise ValueError(f"its field {options['field']!r} was not found")
        yield from ((0, _as_row(row)) for row in rows)
        return
    at, line = _after_space(text, 0), 1
    in_array = text.startswith("[", at)
    decoder, counted_to = json.JSONDecoder(strict=not in_array), 0
    at = _after_space(text, at + in_array)
    try:
        while (in_array or at < len(text)) and not (in_array and text.startswith("]", at)):
            line, counted_to = line + text.count("\n", counted_to, at), at
            row, at = decoder.raw_decode(text, at)
            yield line, _as_row(row)
            at = _after_item(text, at) if in_array else _after_space(text, at)
    except json.JSONDecodeError as error:
        if not whole and ("\n" not in text[error.pos :] or error.pos > len(text) - 64):
            return  # it is only our sample that ends here
        if in_array and text.startswith("}", _after_space(text, error.pos + text.startswith(",", error.pos))):
            raise ValueError(f"line {error.lineno} has a comma before a `}}`, which only some loaders take") from None
        where = min(error.lineno, text.rstrip().count("\n") + 1) if in_array else _line_of(error, line)
        raise _Damaged(f"is not valid JSON: {error.msg.removesuffix(' at').lower()}", where) from None


def _line_of(error: json.JSONDecodeError, start: int) -> int:
    """A line that lacks its end is found wanting only on the next one."""
    return start if error.lineno == start + 1 and error.colno == 1 else error.lineno


def _after_space(text: str, at: int) -> int:
    found = _SPACE.match(text, at)
    return found.end() if found else at


def _after_item(text: str, at: int) -> int:
    at = _after_space(text, at)
    if text.startswith(",", at) and not text.startswith("]", following := _after_space(text, at + 1)):
        return following
    if not text.startswith("]", at):
        raise json.JSONDecodeError("Expecting another item or the array's end", text, at)
    return at


def _as_row(value: Any) -> Row:
    return value if isinstance(value, dict) else {"text": value}


def _later_lines(file: io.BufferedReader) -> Iterator[tuple[int, Row]]:
    end = file.seek(0, io.SEEK_END)
    for window in range(1, _WINDOWS + 1):
        start = file.seek((end - _WINDOW) * window // _WINDOWS)
        lines = file.read(_WINDOW).split(b"\n")
        for line in filter(bytes.strip, lines[1:] if window == _WINDOWS else lines[1:-1]):
            try:
                yield 0, _as_row(json.JSONDecoder().raw_decode(line.decode().strip())[0])
            except ValueError:
                where = "its last line" if line is lines[-1] else f"a line after byte {start:,}"
                raise _Damaged(f"is not valid JSON in {where}") from None


def _csv_rows(text: str, options: Mapping[str, str], *, whole: bool) -> Iterator[tuple[int, Row]]:
    """As pandas reads it: a row may be shorter than the first, and not longer."""
    delimiter = options.get("delimiter") or options.get("sep") or ","
    if len(delimiter) != 1:
        raise ValueError(f"its delimiter is {delimiter!r}")
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)
    records = [(reader.line_num, record) for record in reader if "".join(record).strip() or len(record) > 1]
    (_, names), *rest = (records if whole else records[:-1]) or [(0, [])]
    for line, record in rest:
        if len(record) > max(len(names), len(rest[0][1])):
            raise _Damaged(f"has a row of {len(record)} fields under a header of {len(names)}", line)
        yield line, dict.fromkeys(names) | {name: value or None for name, value in zip(names, record, strict=False)}

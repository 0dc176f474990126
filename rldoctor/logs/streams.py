"""Read a log, however it is packed and encoded, as blocks of bytes in which ASCII is ASCII."""

import codecs
import contextlib
import io
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any

from ..core.errors import InputError
from ..core.textfile import encoding_of
from .documents import unfolded
from .sources import BINARY, NOT_A_LOG, STANDARD_INPUT, ZIP_MAGIC, Source, not_a_log

_SAMPLE = 4096
# JSON records of prompts and rollouts.
_DATA = re.compile(
    rb'\s*\[?\s*\{(?![^\n]*"(?:log|msg|level\w*)":)[^\n]*"(?:prompt|input|question|completion|messages)":'
)
_CONTROLS = bytes(set(range(1, 32)) - set(b"\a\b\t\n\v\f\r\x1b"))


class Reader:
    """Iterates over one source's text. Raises InputError if it can't be opened, or was named and is binary."""

    def __init__(self, source: Source, block_size: int, on_read: Callable[[int], None]) -> None:
        self.source = source
        self._block_size = block_size
        self._on_read = on_read
        # Why a file that was found in a folder turned out not to be a log.
        self.passed_over = ""
        # Why reading stopped before the end, as it does in a packed log that was cut short.
        self.damage = ""

    def __iter__(self) -> Iterator[bytes]:
        with self._open() as file:
            chunks = _unpack(self._chunks(file))
            try:
                yield from self._as_text(chunks)
            except _Damaged as error:
                self.damage = str(error)

    def _open(self) -> contextlib.AbstractContextManager[IO[bytes]]:
        if self.source.path == STANDARD_INPUT:
            if sys.stdin is None:
                raise InputError("standard input is closed")
            return contextlib.nullcontext(sys.stdin.buffer)
        try:
            return self.source.open()
        except Exception as error:  # an archive's member may be encrypted, damaged, or packed in an unknown way
            raise InputError(f"{self.source.name}: {getattr(error, 'strerror', None) or error}") from None

    def _chunks(self, file: IO[bytes]) -> Iterator[bytes]:
        size = max(self._block_size, _SAMPLE)
        try:
            while chunk := file.read(size + _rest_of_line(file, size)):
                self._on_read(len(chunk))
                yield chunk
                size = self._block_size
        except Exception as error:  # each of zipfile's decompressors has its own errors
            raise _Damaged(getattr(error, "strerror", None) or str(error)) from None

    def _as_text(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        first = next(chunks, b"")
        # A log that was truncated under its writer starts with a hole, which reads as NULs.
        while first.startswith(bytes(4)):
            first = first.lstrip(b"\0") or next(chunks, b"")
        if first.startswith(ZIP_MAGIC) and self.source.named:
            raise InputError(f"{self.source.name}: a zip archive is read only from a file of its own; name that")
        encoding = encoding_of(first)
        is_binary = encoding not in ("utf-16", "utf-32") and _is_binary(first[:_SAMPLE])
        if is_binary and self.source.named:
            raise not_a_log(self.source.name)
        if not encoding.startswith("utf-8"):
            chunks = _transcode(_prepend(first, chunks), encoding)
            first = next(chunks, b"")
        if not self.source.named and (is_binary or _DATA.match(first, 0, _SAMPLE)):
            self.passed_over = BINARY if is_binary else NOT_A_LOG
        else:
            yield from unfolded(first.removeprefix(codecs.BOM_UTF8), chunks, self.source.name)


def _rest_of_line(file: IO[bytes], size: int) -> int:
    """A chunk that ends with its line need not be copied to make a block. A pipe can't be looked ahead in."""
    try:
        return os.pread(file.fileno(), _SAMPLE, file.tell() + size).find(b"\n") + 1
    except OSError:
        return 0


class _Damaged(Exception):
    pass


class _ChunkFile(io.RawIOBase):
    """Lets the decompressors read from a pipe whose first bytes were taken to tell the format."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self._chunks, b""))
        size = min(len(buffer), len(self._rest))
        buffer[:size], self._rest = self._rest[:size], self._rest[size:]
        return size


def _unpack(chunks: Iterator[bytes]) -> Iterator[bytes]:
    first = next(chunks, b"")
    chunks = _prepend(first, chunks)
    if first.startswith(b"\x1f\x8b\x08"):
        import gzip

        yield from _drain(gzip.GzipFile(fileobj=_ChunkFile(chunks)), "gzip")
    elif first.startswith(b"\xfd7zXZ\0"):
        import lzma

        with lzma.LZMAFile(io.BufferedReader(_ChunkFile(chunks))) as file:
            yield from _drain(file, "xz")
    elif first.startswith(b"BZh") and first[4:10] in (b"1AY&SY", b"\x17rE8P\x90"):
        import bz2

        yield from _drain(bz2.BZ2File(_ChunkFile(chunks)), "bz2")
    elif first.startswith((b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18")):
        yield from _unpack_zstd(chunks)
    else:
        yield from chunks


def _drain(file: io.BufferedIOBase, kind: str) -> Iterator[bytes]:
    """In small reads, so that little is lost before the point of damage."""
    pieces: list[bytes] = []
    size = 0
    try:
        while piece := file.read1(1 << 18):
            pieces.append(piece)
            size += len(piece)
            if size >= 1 << 20:
                yield b"".join(pieces)
                pieces, size = [], 0
    except Exception as error:  # each library has its own errors
        yield b"".join(pieces)
        raise _Damaged(f"damaged {kind} data: {error}") from None
    yield b"".join(pieces)


def _unpack_zstd(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """zstandard's own stream reader takes a file that was cut short for a whole one."""
    import zstandard

    decompressor = zstandard.ZstdDecompressor()
    frame = None
    file = _ChunkFile(chunks)
    data = b""
    try:
        # A step unpacks to at most 32768 times its size, so small steps bound the memory.
        while data := data or file.read(512):
            frame = frame or decompressor.decompressobj()
            if unpacked := frame.decompress(data):
                yield unpacked
            data, frame = (frame.unused_data, None) if frame.eof else (b"", frame)
    except zstandard.ZstdError as error:
        raise _Damaged(f"damaged zstd data: {error}") from None
    if frame:
        raise _Damaged("damaged zstd data: it ends in the middle of a frame")


def _prepend(first: bytes, rest: Iterable[bytes]) -> Iterator[bytes]:
    yield first
    del first
    yield from rest


def _transcode(chunks: Iterable[bytes], encoding: str) -> Iterator[bytes]:
    decoder = codecs.getincrementaldecoder(encoding)(errors="replace")
    for chunk in chunks:
        yield decoder.decode(chunk).encode(errors="replace")


def _is_binary(sample: bytes) -> bool:
    """NULs alone prove nothing: UTF-16 has them, and so has a log with a hole in it."""
    sample = sample.replace(b"\0", b"")
    return len(sample) - len(sample.translate(None, _CONTROLS)) > max(4, len(sample) // 20)

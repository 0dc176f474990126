"""Cut a log into blocks of whole lines, and scan them on every core."""

import itertools
import os
from collections import deque
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from .scanner import Hit
from .sieve import Sieve

if TYPE_CHECKING:
    from concurrent.futures import Future

BLOCK_SIZE = 2 << 20
# Line feeds are counted for each stretch of this size, so that numbering a line never means counting a whole block.
STRETCH = 1 << 14

# A longer line is cut, and its pieces overlap so that no message is lost at the cut.
_LONGEST_LINE = 1 << 20
_OVERLAP = 2048
_MOST_THREADS = 8


class Block(NamedTuple):
    data: bytes
    hits: list[Hit]
    # The line feeds before each stretch, and then in all.
    line_feeds: list[int]


def scanned_blocks(chunks: Iterable[bytes], sieve: Sieve, kept_whole: int) -> Iterator[Block]:
    """Yield the blocks in order, whatever the number of cores. A log that is `kept_whole` needs no scan."""
    pieces = _whole_lines(chunks)
    first = list(itertools.islice(pieces, 3))
    if len(first) == 3:
        yield from _scan_in_threads(itertools.chain(first, pieces), sieve)
    else:
        is_short = sum(map(len, first)) <= kept_whole
        yield from (_scan(piece, None if is_short else sieve) for piece in first)


def _scan_in_threads(pieces: Iterator[bytes], sieve: Sieve) -> Iterator[Block]:
    from concurrent.futures import ThreadPoolExecutor

    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    threads = min(cores, _MOST_THREADS)
    waiting: deque[Future[Block]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for piece in pieces:
            waiting.append(pool.submit(_scan, piece, sieve))
            if len(waiting) > 2 * threads:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()


def _scan(data: bytes, sieve: Sieve | None) -> Block:
    stretches = (data[start : start + STRETCH] for start in range(0, len(data), STRETCH))
    # `replace` finds line feeds with memchr, at twice the speed of `count`.
    counts = (len(stretch) - len(stretch.replace(b"\n", b"")) for stretch in stretches)
    return Block(data, sieve.scan(data) if sieve else [], list(itertools.accumulate(counts, initial=0)))


def _whole_lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    rest = b""
    for chunk in chunks:
        end = chunk.rfind(b"\n") + 1 or chunk.rfind(b"\r") + 1
        if end == len(chunk) > 0 and not rest:
            yield chunk
        elif end:
            yield b"".join((rest, memoryview(chunk)[:end]))
            rest = chunk[end:]
        elif len(rest := rest + chunk) > _LONGEST_LINE:
            yield rest
            rest = rest[-_OVERLAP:]
    if rest:
        yield rest

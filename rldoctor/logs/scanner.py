"""Find many fixed strings in raw bytes at once, with Hyperscan or, where it has no wheel, without."""

import contextlib
import sys
import threading
from collections.abc import Sequence
from typing import Any

# (where the literal ends, its index)
Hit = tuple[int, int]

# Below this, importing Hyperscan and compiling for it takes longer than searching without it.
_WORTH_COMPILING = 48 << 10
_DIGITS = b"0123456789"


class Scanner:
    """Finds every occurrence of the `literals`; but of those from index `once_from` on, only the first."""

    def __init__(self, literals: Sequence[bytes], once_from: int) -> None:
        self.literals = literals
        self.once_from = once_from
        self._scanned = 0
        self._lock = threading.Lock()
        self._hyperscan: HyperscanSearch | None = None
        self._tried = False

    def scan(self, data: bytes, most: int = sys.maxsize) -> list[Hit]:
        """Return the hits in order of position, or at least `most` of them. Safe to call from several threads."""
        with self._lock:
            self._scanned += len(data)
            if not self._tried and self._scanned > _WORTH_COMPILING:
                self._tried = True
                self._hyperscan = _compiled(self.literals, self.once_from)
        if self._hyperscan:
            return self._hyperscan.scan(data, most)
        return plain_scan(data, self.literals, self.once_from, most)


class HyperscanSearch:
    def __init__(self, literals: Sequence[bytes], once_from: int) -> None:
        import hyperscan

        indexes = range(len(literals))
        self._database = hyperscan.Database()
        self._database.compile(
            expressions=list(literals),
            ids=list(indexes),
            flags=[hyperscan.HS_FLAG_SINGLEMATCH if index >= once_from else 0 for index in indexes],
            literal=True,
        )
        self._new_scratch, self._stopped = hyperscan.Scratch, hyperscan.ScanTerminated
        self._per_thread = threading.local()

    def scan(self, data: bytes, most: int = sys.maxsize) -> list[Hit]:
        if not hasattr(self._per_thread, "scratch"):
            self._per_thread.scratch = self._new_scratch(self._database)
        hits: list[Hit] = []

        def note(index: int, start: int, end: int, flags: int, context: Any) -> bool:
            hits.append((end, index))
            return len(hits) > most

        with contextlib.suppress(self._stopped):
            self._database.scan(data, match_event_handler=note, scratch=self._per_thread.scratch)
        return sorted(hits)


def _compiled(literals: Sequence[bytes], once_from: int) -> HyperscanSearch | None:
    """Compile a search; None where Hyperscan has no wheel, or was built for another processor."""
    try:
        import hyperscan
    except ImportError:
        return None
    try:
        return HyperscanSearch(literals, once_from)
    except hyperscan.error:
        return None


def plain_scan(data: bytes, literals: Sequence[bytes], once_from: int, most: int = sys.maxsize) -> list[Hit]:
    """Search without Hyperscan."""
    # Without their digits a log's lines are few, so ruling literals out on those saves most of the searching.
    digest = b"\n".join(set(data.translate(None, _DIGITS).split(b"\n")))
    words = set(digest.split())
    hits: list[Hit] = []
    for index, literal in enumerate(literals):
        bare = literal.translate(None, _DIGITS)
        # Only its inner words are sure to be whole.
        start = data.find(literal) if words.issuperset(bare.split()[1:-1]) and bare in digest else -1
        while start >= 0 and len(hits) <= most:
            hits.append((start + len(literal), index))
            start = data.find(literal, start + 1) if index < once_from else -1
    return sorted(hits)

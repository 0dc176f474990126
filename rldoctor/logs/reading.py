"""From paths to an explanation: read, condense, parse, judge."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from ..core.errors import InputError
from ..core.text import count, listing, plain, size
from .blocks import BLOCK_SIZE, scanned_blocks
from .condense import MAX_TAIL, MIN_TAIL, Condenser
from .explanation import Explanation
from .index import load_signatures
from .jobs import several_jobs
from .judgement import judge
from .logfile import LogFile
from .sources import UNREADABLE, Source, find_sources
from .streams import Reader

# Called with the bytes read so far, and the bytes to read in all: 0 where a pipe hides that.
Progress = Callable[[int, int], None]

MAX_BYTES = 256 << 30
# What the tails of all the files may come to, while each keeps at least its least.
_ALL_TAILS = 8 * MAX_TAIL


class EmptyLogError(InputError):
    """The paths could be read, and hold no log text."""


def explain_paths(
    paths: Iterable[str | os.PathLike[str]], *, cause_folders: Sequence[str] = (), progress: Progress | None = None
) -> Explanation:
    """Explain files, folders and "-" as the logs of one job. Raises InputError."""
    paths = [os.fspath(path) for path in paths]
    if not paths:
        raise InputError("name a log file, a folder, or - for standard input")
    inventory = find_sources(paths)
    reading = _Reading(cause_folders, len(inventory.sources))
    on_read = _counter(inventory.sources, progress)
    damage = []
    for source in inventory.sources:
        reader = Reader(source, BLOCK_SIZE, on_read)
        try:
            reading.add(source.name, reader)
        except _TooLarge:
            raise
        except InputError:
            if source.is_needed:
                raise
            inventory.passed_over[UNREADABLE] += 1
        if reader.passed_over:
            inventory.passed_over[reader.passed_over] += 1
        if reader.damage:
            damage.append((source, f"{plain(source.name)}: {reader.damage}"))
    explanation = reading.explain()
    # What was lost may hold the failure, so a damaged log can't be called free of one.
    if not explanation.root_cause and (problem := next((text for source, text in damage if source.is_needed), None)):
        raise InputError(problem)
    if not explanation.files:
        raise EmptyLogError(_nothing_to_read(paths, inventory.passed_over.total()))
    notes = [*explanation.notes, *(f"{text}. It was read up to there." for _, text in damage[:5])]
    return replace(explanation, notes=notes, passed_over=dict(inventory.passed_over))


def explain_text(text: str, name: str = "log", *, cause_folders: Sequence[str] = ()) -> Explanation:
    """Explain a log that is already in memory. An empty one shows no failure, and has `files` 0."""
    data = text.encode(errors="replace")
    reading = _Reading(cause_folders, files=1)
    reading.add(name, (data[start : start + BLOCK_SIZE] for start in range(0, len(data), BLOCK_SIZE)))
    return reading.explain()


class _TooLarge(InputError):
    pass


class _Reading:
    def __init__(self, cause_folders: Sequence[str], files: int) -> None:
        self._cause_folders = tuple(cause_folders)
        self._signatures = load_signatures(self._cause_folders)
        self._tail = max(MIN_TAIL, min(MAX_TAIL, _ALL_TAILS // max(files, 1)))
        self._files: list[LogFile] = []
        self._files_with: Counter[bytes] = Counter()
        self._lines = self._size = 0

    def add(self, name: str, chunks: Iterable[bytes]) -> None:
        sieve = self._signatures.sieve
        condenser = Condenser(sieve, self._tail, self._files_with)
        blocks = scanned_blocks(self._within_limit(name, chunks), sieve, self._tail)
        excerpts = condenser.condense(blocks)
        if any(excerpt.data.strip(b" \t\r\n\f\0") for excerpt in excerpts):
            self._files.append(LogFile(name, excerpts, condenser.metrics.rows, self._signatures))
            self._lines += condenser.line_feeds + (not excerpts[-1].data.endswith(b"\n"))

    def _within_limit(self, name: str, chunks: Iterable[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            self._size += len(chunk)
            if self._size > MAX_BYTES:
                raise _TooLarge(f"{name}: the logs come to more than the limit of {size(MAX_BYTES)}")
            yield chunk

    def explain(self) -> Explanation:
        explanation = judge(self._files, self._signatures, self._cause_folders)
        notes = list(filter(None, [several_jobs(self._files)]))
        return replace(explanation, notes=notes, files=len(self._files), lines=self._lines, size=self._size)


def _counter(sources: Sequence[Source], progress: Progress | None) -> Callable[[int], None]:
    total = sum(source.size for source in sources)
    done = 0

    def on_read(number: int) -> None:
        nonlocal done
        done += number
        if progress:
            progress(done, total if done <= total else 0)

    return on_read


def _nothing_to_read(paths: Sequence[str], passed_over: int) -> str:
    names = listing(["standard input" if path == "-" else path for path in paths[:3]] + ["the rest"] * (len(paths) > 3))
    if passed_over:
        return f"{names}: no logs there, only {count(passed_over, 'file')} that can't be read as one"
    return f"{names}: the log is empty, which says nothing about the job"

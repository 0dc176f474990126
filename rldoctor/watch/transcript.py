"""Keep the job's output on disk for a post-mortem: all of it, or its start and its end if there is too much."""

import contextlib
import shutil
from pathlib import Path
from typing import BinaryIO

PART_BYTES = 48 << 20
_LONGEST_HELD_LINE = 1 << 16


class Transcript:
    """A copy of the job's output, of which the first part and the last two are kept.

    A disk that fills up ends the transcript and nothing else.
    """

    def __init__(self, folder: Path, part_bytes: int = PART_BYTES) -> None:
        self._folder = folder
        self._part_bytes = part_bytes
        self._part = 0
        self._file: BinaryIO = open(self._path(0), "wb", buffering=0)  # noqa: SIM115
        self._unfinished: dict[int, bytes] = {}

    @property
    def is_whole(self) -> bool:
        return self._part < 3

    def _path(self, part: int) -> Path:
        return self._folder / f"output-{part}.log"

    def add(self, stream: int, block: bytes) -> None:
        """Add a stream's output. Only whole lines are written, so that the two streams don't cut into each other's."""
        block = self._unfinished.pop(stream, b"") + block
        end = block.rfind(b"\n") + 1
        if len(block) - end < _LONGEST_HELD_LINE:
            block, self._unfinished[stream] = block[:end], block[end:]
        with contextlib.suppress(OSError, ValueError):
            self._file.write(block)
            if self._file.tell() >= self._part_bytes:
                self._next_part()

    def _next_part(self) -> None:
        self._file.close()
        self._part += 1
        if not self.is_whole:
            self._path(self._part - 2).unlink()
        self._file = open(self._path(self._part), "wb", buffering=0)  # noqa: SIM115

    def finish(self) -> Path:
        with contextlib.suppress(OSError, ValueError), self._file:
            self._file.write(b"\n".join(filter(None, self._unfinished.values())))
        with contextlib.suppress(OSError), open(self._path(0), "ab") as whole:
            for part in range(max(1, self._part - 1), self._part + 1):
                with open(self._path(part), "rb") as file:
                    shutil.copyfileobj(file, whole)
        return self._path(0)

"""All that the job has printed, to us and to its own log files, and what `explain` makes of it."""

import contextlib
import os
import shutil
import threading
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ..children.workspace import Workspace
from ..core.findings import Evidence
from ..job.files import shown
from ..logs import Diagnosis, EmptyLogError, Explanation, explain_paths
from .logfiles import LogFile, LogFiles
from .transcript import PART_BYTES, Transcript

_OUTPUT = "job output"
_RAY_LOGS = ("worker-*.err", "raylet.err", "raylet.out", "gcs_server.err")


class _Original(NamedTuple):
    """What a file in our scratch folder stands for."""

    name: str
    lines_before: int | None  # None where a part was left out, so that line numbers mean nothing


class Record:
    def __init__(self, workspace: Workspace, log_files: LogFiles, cause_folders: Sequence[str]) -> None:
        self._workspace, self._log_files, self._cause_folders = workspace, log_files, cause_folders
        self._lock = threading.Lock()
        self._transcript = None
        with contextlib.suppress(OSError):
            self._transcript = Transcript(workspace.folder("output"))

    def add(self, stream: int, block: bytes) -> None:
        with self._lock:
            if self._transcript:
                self._transcript.add(stream, block)

    def explain(self, started_at: float) -> Explanation:
        """End the record, and explain it. Where the cause stays open, Ray's logs since the start are read too."""
        if not self._transcript:
            return Explanation()
        # Within a folder, `explain` passes over what is not a log, such as the data of `prepare.py > train.jsonl`.
        folder = self._workspace.folder("logs")
        with self._lock:
            output = self._transcript.finish().rename(folder / "output.log")
        originals = {str(output): _Original(_OUTPUT, 0 if self._transcript.is_whole else None)}
        for number, file in enumerate(self._log_files.written()):
            with contextlib.suppress(OSError):
                (folder / str(number)).mkdir()
                place = folder / str(number) / os.path.basename(file.path)
                originals[str(place)] = _Original(shown(file.path), _bring(file, place))
        try:
            told = explain_paths([folder], cause_folders=self._cause_folders)
        except EmptyLogError:
            return Explanation()
        is_open = told.root_cause is None or told.root_cause.confidence != "high"
        if is_open and not told.finished and "ray" in told.frameworks and (ray_logs := _ray_logs(started_at)):
            told = explain_paths([str(folder), *ray_logs], cause_folders=self._cause_folders)
        return _with_original_names(told, originals)


def _bring(file: LogFile, place: Path) -> int | None:
    """Put this run's part of the file there. Returns the number of lines before that part, if it is known."""
    if not file.start:
        place.symlink_to(file.path)
        return 0
    with open(file.path, "rb") as source, open(place, "wb") as copy:
        start = max(file.start, os.path.getsize(file.path) - 3 * PART_BYTES)
        before = source.read(start).count(b"\n") if start <= PART_BYTES else None
        source.seek(start)
        shutil.copyfileobj(source, copy)
    return before


def _ray_logs(since: float) -> list[str]:
    """List this user's Ray logs that were written to since then."""
    root = os.environ.get("RAY_TMPDIR") or os.environ.get("TMPDIR") or "/tmp"
    found = []
    for pattern in _RAY_LOGS:
        for path in Path(root, "ray", "session_latest", "logs").glob(pattern):
            with contextlib.suppress(OSError):
                if (status := path.stat()).st_mtime >= since and status.st_uid == os.getuid():
                    found.append(str(path))
    return found


def _with_original_names(told: Explanation, originals: dict[str, _Original]) -> Explanation:
    def renamed(evidence: Evidence) -> Evidence:
        name, before = originals.get(evidence.file or "", (evidence.file, 0))
        return replace(evidence, file=name, line=None if before is None else evidence.line and evidence.line + before)

    def rename_all(diagnosis: Diagnosis) -> Diagnosis:
        return replace(diagnosis, evidence=list(map(renamed, diagnosis.evidence)))

    timeline = [replace(moment, evidence=renamed(moment.evidence)) for moment in told.timeline]
    return replace(
        told,
        root_cause=rename_all(told.root_cause) if told.root_cause else None,
        symptoms=list(map(rename_all, told.symptoms)),
        other=list(map(rename_all, told.other)),
        timeline=[moment for moment in timeline if moment.evidence.line],
    )

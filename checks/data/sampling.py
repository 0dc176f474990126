"""Sample each of a trainer's datasets once, and apply to its rows what the job does to them."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from rldoctor.plugin import Context, Evidence, Finding, Level, count, one_line, shown
from rldoctor.plugin.inputs import Dataset, MissingColumn, Reading, Row, Source

from .locating import Absent, Located, Unjudged, Unloadable, locate
from .reading import FileSample, first_look, sample_text, spread

CAUSE = "dataset-format"
_MOST_FILES = 4
_MOST_ROWS = {False: 256, True: 1024}  # by whether the level is `full`


class Sampled(NamedTuple):
    """A row as the trainer gets it."""

    file: FileSample
    number: int
    row: Row

    def evidence(self, text: str) -> Evidence:
        if self.file.has_lines or not self.number:
            return Evidence(text, shown(str(self.file.path)), self.number or None)
        return Evidence(f"row {self.number}: {text}", shown(str(self.file.path)))


@dataclass
class Sample:
    dataset: Dataset
    files: list[FileSample] = field(default_factory=list)
    rows: list[Sampled] = field(default_factory=list)
    # The rows of all its files; None where some files are out of sight. Unless `counted`, an estimate.
    size: int | None = 0
    counted: bool = True
    missing: list[tuple[MissingColumn, Sampled]] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    doubt: str = ""

    @property
    def name(self) -> str:
        paths = (source.path.value or "the data" for source in self.dataset.sources)
        first, *others = (shown(path) if os.path.isabs(path) else path for path in paths)
        return f"{first} (with {len(others)} more)" if others else first

    @property
    def taken(self) -> int:
        return sum(len(file.rows) for file in self.files)

    @property
    def is_whole(self) -> bool:
        return self.counted and self.taken == self.size

    @property
    def summary(self) -> str:
        if self.is_whole:
            return f"read all {count(self.taken, 'row')} of {self.name}"
        size = "the" if self.size is None else f"{'' if self.counted else 'about '}{self.size:,}"
        return f"sampled {self.taken} of {size} rows of {self.name}"

    @property
    def facts(self) -> dict[str, Any]:
        return {
            "purpose": self.dataset.purpose,
            "files": [str(file.path) for file in self.files],
            "rows": self.size,
            "rows_counted": self.counted,
            "rows_sampled": self.taken,
            "columns": list(map(str, self.rows[0].row)) if self.rows else [],
        }


def samples_of(context: Context, reading: Reading) -> list[Sample]:
    return context.host.once(("samples", id(reading)), lambda: _Sampler(context, reading).samples())


class _Wanted(NamedTuple):
    sample: Sample
    source: Source
    located: Located
    paths: list[Path]
    most: int


class _Sampler:
    def __init__(self, context: Context, reading: Reading) -> None:
        self._context, self._reading = context, reading
        self._most = _MOST_ROWS[context.reaches(Level.FULL)]

    def samples(self) -> list[Sample]:
        samples = [Sample(dataset, doubt=dataset.doubt) for dataset in self._reading.inputs.datasets if dataset.sources]
        wanted = [one for sample in samples for one in self._wanted(sample)]
        read = self._read(wanted)
        for one in wanted:
            self._add(one, [read[path, one.located.format] for path in one.paths])
        for sample in samples:
            self._reshape(sample)
        return samples

    def _wanted(self, sample: Sample) -> list[_Wanted]:
        trace, sources = self._reading.trace, spread(sample.dataset.sources, 2 * _MOST_FILES)
        env = {name: text for name, text in trace.environ.items() if isinstance(text, str)}
        wanted = []
        for source in sources:
            try:
                located = locate(source, trace.cwd, env)
            except (Unjudged, Unloadable, OSError) as problem:
                self._not_located(sample, source, problem)
                continue
            paths = spread(located.files, max(_MOST_FILES // len(sources), 2))
            if any(trace.files.content(str(path)) or trace.files.may_remove(str(path)) for path in paths):
                sample.notes.append(f"the script writes {source.path.value} first")
            elif paths:
                wanted.append(_Wanted(sample, source, located, paths, max(self._most // len(sources) // len(paths), 8)))
        if len(wanted) < len(sample.dataset.sources):
            sample.size = None
        return wanted

    def _not_located(self, sample: Sample, source: Source, problem: Exception) -> None:
        reading, path = self._reading, source.path
        changes = reading.may_change(Path(reading.trace.resolve(path.value or "") or ""))
        if isinstance(problem, Unloadable):
            sample.notes.append(f"{path.value} can't be loaded")
            message, doubt = f"{path.value} {problem.problem}.", changes or sample.doubt
            sample.findings.append(reading.fault(CAUSE, message, [path.evidence()], problem.fix, doubt))
            return
        sample.notes.append(str(problem))
        is_known = any(named.path.value == path.value for named in reading.process.paths)  # `config` tells of those
        if isinstance(problem, Absent) and not (is_known or changes or sample.doubt):
            message = f"The data path {path.value} does not exist here; the job fails unless it exists where that runs."
            fix = "Correct the path, or put the data there."
            sample.findings.append(reading.risk("path-missing", message, [path.evidence()], fix))

    def _read(self, wanted: Sequence[_Wanted]) -> dict[tuple[Path, str], FileSample]:
        read: dict[tuple[Path, str], FileSample] = {}
        columnar: dict[str, tuple[str, str, int]] = {}
        for one in wanted:
            kind = one.located.format
            for path in (path for path in one.paths if (path, kind) not in read):
                if seen := first_look(path):
                    read[path, kind] = seen
                elif kind in ("json", "csv"):
                    read[path, kind] = sample_text(path, kind, one.source.options, one.most)
                else:
                    columnar.setdefault(str(path), (str(path), kind, one.most))
        return read | (self._read_columnar(list(columnar.values())) if columnar else {})

    def _read_columnar(self, files: list[tuple[str, str, int]]) -> dict[tuple[Path, str], FileSample]:
        context, events = self._context, {}
        why = f"{context.job.python} has no pyarrow"
        if context.python.package("pyarrow"):
            deadline = context.deadline.within(30, share=0.7)
            result = context.probe(Path(__file__).with_name("arrow_probe.py"), {"files": files}, deadline)
            events, why = {event["path"]: event for event in result.events if "path" in event}, result.problem or ""
        read = {}
        for path, kind, _ in files:
            event = events.get(path, {"unjudged": why})
            sample = read[Path(path), kind] = FileSample(Path(path), event.get("rows", []), has_lines=False)
            sample.size, sample.counted = event.get("size", 0), event.get("counted", True)
            if "damage" in event:
                sample.damage = f"is not a whole {kind.title()} file: {one_line(event['damage'], 120).rstrip('.')}"
            elif "unjudged" in event:
                sample.unjudged = f"was not read: {one_line(event['unjudged'], 120)}"
        return read

    def _add(self, wanted: _Wanted, files: list[FileSample]) -> None:
        sample, located = wanted.sample, wanted.located
        changes = next(filter(None, (self._reading.may_change(file.path) for file in files)), "")
        sample.doubt = sample.doubt or changes
        for file in files:
            if file.damage:
                sample.findings.append(self._damaged(sample, wanted.source, file, changes))
            if file.damage or file.unjudged:
                sample.notes.append(f"{shown(str(file.path))} {file.unjudged or 'does not parse'}")
        whole = [file for file in files if not (file.damage or file.unjudged)]
        sample.files += whole
        if sample.size is None or len(whole) < len(files):
            sample.size = None
            return
        sample.size += located.rows or sum(file.size for file in files) * len(located.files) // len(files)
        sample.counted &= bool(located.rows) or (len(files) == len(located.files) and all(one.counted for one in files))

    def _damaged(self, sample: Sample, source: Source, file: FileSample, changes: str) -> Finding:
        name = shown(str(file.path))
        if "LFS" in file.damage:
            fix = "Fetch its content, in the clone that holds it:\n  git lfs pull"
        else:
            fix = (
                "Save it as UTF-8."
                if "UTF" in file.damage
                else "Mend that line."
                if file.line
                else "Write the file again."
            )
        evidence = [Evidence(f"it {file.damage}", name, file.line), source.path.evidence()]
        message = f"{name} {file.damage}{f', at line {file.line}' if file.line else ''}. Loading it will fail."
        # Whatever else a job does with its data, it reads the file first.
        doubt = sample.doubt if sample.dataset.may_be_rewritten else changes
        return self._reading.fault(CAUSE, message, evidence, fix, doubt)

    def _reshape(self, sample: Sample) -> None:
        """The loader gives every row the columns of all, with None for those that it lacks."""
        columns = dict.fromkeys(name for file in sample.files for _, row in file.rows for name in row)
        for raw in (Sampled(file, number, columns | row) for file in sample.files for number, row in file.rows):
            try:
                row = sample.dataset.reshape(raw.row)
            except MissingColumn as missing:
                sample.missing.append((missing, raw))
                continue
            if row is None or self._context.deadline.expired:
                sample.rows, sample.missing = [], []
                sample.notes.append("what the script does to the rows can't be told, so their columns are not judged")
                return
            sample.rows.append(raw._replace(row=row))

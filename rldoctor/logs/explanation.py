"""What `explain` has to say. All text in it is already masked and free of terminal escapes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ..core.findings import Evidence, Word


class Confidence(Word):
    HIGH = "high"
    MEDIUM = "medium"
    LOW = "low"


class Ending(Word):
    FINISHED = "finished"
    CRASHED = "crashed"
    KILLED = "killed"
    INTERRUPTED = "interrupted"
    # Cut off, hung or still running.
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class Diagnosis:
    cause: str
    confidence: Confidence
    message: str
    evidence: Sequence[Evidence] = ()
    fix: str = ""
    title: str = ""
    variant: str | None = None
    # The process that it befell first, and how many it befell in all.
    process: str | None = None
    host: str | None = None
    phase: str | None = None
    processes: int = 1
    # The checks that would have caught it.
    checks: Sequence[str] = ()
    # For a symptom: the ids of the causes that may be behind it.
    likely_causes: Sequence[str] = ()
    # False for a harmless warning, and for an error that the process lived through; true for an earlier attempt's.
    is_failure: bool = True
    # The patterns of the signatures that matched.
    patterns: Sequence[str] = ()
    # FILE:LINE of the user's own innermost frame.
    location: str | None = None
    # The metric that shows it, drawn over the whole run.
    sparkline: str | None = None


@dataclass(frozen=True)
class Moment:
    """One line of the timeline."""

    what: str
    evidence: Evidence
    time: str | None = None
    cause: str | None = None


@dataclass(frozen=True, repr=False)
class Explanation:
    root_cause: Diagnosis | None = None
    symptoms: Sequence[Diagnosis] = ()
    other: Sequence[Diagnosis] = ()
    timeline: Sequence[Moment] = ()
    # What the reader should know about the input, such as that it holds several jobs.
    notes: Sequence[str] = ()
    frameworks: Sequence[str] = ()
    # The log shows the job reaching its end.
    finished: bool = False
    files: int = 0
    lines: int = 0
    size: int = 0
    # How many files were left out, by reason.
    passed_over: Mapping[str, int] = field(default_factory=dict)
    ending: Ending = Ending.UNKNOWN
    # For a job that was interrupted: what it was doing.
    interruption: Moment | None = None

    @property
    def exit_code(self) -> int:
        return 1 if self.root_cause else 0

    def __repr__(self) -> str:
        """The explanation as the command prints it."""
        from ..report.explanation_text import render
        from ..report.markup import width

        return render(self, width=width())

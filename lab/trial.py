"""What a trial is: a scenario, and what is claimed about it before it runs."""

from dataclasses import dataclass

from rldoctor.core.findings import Word

from .scenario import Scenario


class Foresight(Word):
    """The least that `check` must say of a fault."""

    FAIL = "fail"  # the script and the machine show that the job will fail
    WARN = "warn"  # they show a risk, and only running tells
    NONE = "no"  # nothing shows before the job runs


@dataclass(frozen=True)
class Evaluate:
    """Start the job after `eval "$(rldoctor fix)"`."""


@dataclass(frozen=True)
class Paste:
    """Put a flag, a Hydra override or a variable into the script, with the value that rldoctor printed for it."""

    setting: str
    instead_of: str | None = None  # the flag that it renames; that keeps its value


@dataclass(frozen=True)
class Remove:
    """Take this flag out of the script, if rldoctor says so."""

    flag: str


@dataclass(frozen=True)
class Run:
    """Before the job, run the printed command that has these words. If it `serves`, leave it running."""

    words: str
    serves: bool = False


@dataclass(frozen=True)
class Act:
    """The printed fix cannot be applied by a program, so the trial says what a user would do, and what results."""

    action: str
    result: Scenario


Remedy = Evaluate | Paste | Remove | Run | Act


@dataclass(frozen=True)
class Healthy:
    """A job that works, however it looks. Any `fail` is a bug, and so is a cause found in its log."""

    name: str
    about: str
    scenario: Scenario
    level: str = "quick"
    rehearse: bool = False


@dataclass(frozen=True)
class Fault:
    name: str
    about: str
    scenario: Scenario
    cause: str
    foresight: Foresight
    remedy: Remedy
    level: str = "quick"
    # Where the cause leaves no trace in the log: the symptom that does, which counts if it is named below `high`.
    symptom: str | None = None
    # For a job that ends well: what its metrics show. That is all that `explain` can know, at any confidence.
    effect: str | None = None
    rehearse: bool = False  # `check` gets --rehearse


Trial = Healthy | Fault

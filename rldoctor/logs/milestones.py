"""Recognise the lines which show that a job is getting on: steps, served requests, its end, a new attempt."""

import functools
import itertools
import re
from collections.abc import Iterator, Sequence
from enum import Enum, auto
from typing import NamedTuple

from ..causes import load_log_data
from ..causes.literals import required_literals
from .lines import Line, Writer


class Kind(Enum):
    # The start of an attempt, and a line that any new process prints.
    LAUNCH = auto()
    IMPORT = auto()
    # An ordinary line after a long silence, as where a later run was appended to the file.
    AFTER_SILENCE = auto()
    RESUME = auto()
    # The training bar appears, before any step.
    LOOP = auto()
    STEP = auto()
    SERVING = auto()
    RECOVERY = auto()
    FINISH = auto()
    # Words of success, which a script without `set -e` prints after a crash too.
    SUCCESS_CLAIM = auto()
    # A tracker signs off, as it does whenever Python exits in good order.
    EXIT = auto()
    # The launcher gave up.
    ABORT = auto()


PROGRESS = (Kind.STEP, Kind.SERVING, Kind.RECOVERY, Kind.FINISH)


class Milestone(NamedTuple):
    kind: Kind
    line: Line
    # The progress was made after this line. A bar is redrawn when its process dies, so it takes two to show any.
    since: Line
    is_bar: bool = False


# Each line that the patterns below are meant for has one of these in it.
_LITERALS = (
    *("loss", "step", "Step", "STEP", "iter", "Iter", "poch", "pisode", "it/s", "s/it", '" 200'),
    *("generation throughput", "gen throughput"),
    *("train_runtime", "raining complete", "raining finished", "raining done", "inished training", "Find logs at"),
    *("ucceeded", "uccessfully", "onnected to", "ecovered", "startup complete", "fired up and ready"),
    *("Setting OMP_NUM", "local Ray instance", "existing Ray cluster", "estart", "equeue", "ttempt ", "WORLD INFO"),
    *("+ torchrun", "+ accelerate", "+ deepspeed", "+ python", "+ ray job", "+ srun", "API server version"),
    *("detected platform", "ds_accelerator", "ChildFailedError", "' failed", "CANCELLED AT", "with return code"),
    *("Exited with exit code", "HYDRA_FULL_ERROR=1 for", "non-zero exit status", "failed (exitcode"),
    "Continuing training from",
)

_BAR = re.compile(
    r"^(?P<title>[^|]{0,80}?):? *\d+%\|[^|]*\| *(?P<done>\d{1,12})/(?P<total>\d+) \[[\d:]+<[^\]]*(?:it/s|s/it)"
)
_TRAINING_BAR = re.compile(r"$|(?:.*\b)?(?:train(?:ing)?|epoch|episode|steps?)\b(?! split| dataset)", re.IGNORECASE)
_PATTERNS = {
    Kind.ABORT: r"ChildFailedError|^Job '[^']+' failed|CANCELLED AT|exits with return code|Exited with exit code"
    r"|HYDRA_FULL_ERROR=1 for|returned non-zero exit status|failed \(exitcode",
    Kind.IMPORT: r"Automatically detected platform|Setting ds_accelerator to",
    Kind.FINISH: r"['\"]train_runtime['\"]:|train_runtime +=",
    Kind.RESUME: r"Continuing training from (?:checkpoint|global step)",
    Kind.EXIT: r"^wandb: Find logs at",
    Kind.SUCCESS_CLAIM: r"\bJob '[^']+' succeeded|\b[Tt]raining (?:complete|finished|done)|\b[Ff]inished training"
    r"|^(?:[Jj]ob|[Rr]un) (?:finished|completed) succ",
    Kind.LAUNCH: r"^Setting OMP_NUM_THREADS env|^Started a local Ray instance|^Connecting to existing Ray cluster"
    r"|will restart worker group|Restarting worker group|^vLLM API server version|^Job '[^']+' submitted successfully"
    r"|WORLD INFO DICT: "
    r"|^\++ (?:srun .{0,200})?(?:torchrun|accelerate launch|deepspeed|ray job submit"
    r"|python3? (?:-\w+ )*\S*(?:distributed\.run|train))"
    r"|^\W*(?:(?:[Ss]tarting|[Ll]aunch(?:ing)?|[Jj]ob|[Rr]un) )?(?:[Aa]ttempt|[Rr]estart) #?\d+\b(?!.*(?:fail|rror))"
    r"|^\W*(?:[Rr]estarting|[Rr]equeued)\b|\b[Jj]ob (?:\d+ )?(?:was )?(?:requeued|restarted)",
    Kind.STEP: r"['\"](?:train/)?loss['\"]: |\bloss[:=] ?-?\d"
    r"|(?i:^\W*(?:train\w* |global[ _])?(?:step|iter(?:ation)?|epoch|episode)[ :=]+\d+"
    r"(?: ?/ ?\d+)?\W*(?:$|done|ok|complete|finished))"
    r"|(?i:(?:\b|_)(?:step|iter(?:ation)?|epoch|episode)['\"]?[ :=]+\d+\b.{0,200}?"
    r"(?:[:=] ?-?\d*\.\d|(?:loss|reward) -?\d))",
    Kind.SERVING: r"POST /(?:generate|chat|v1/)\S* HTTP/[\d.]+\" 200|Avg generation throughput: (?!0\.0 )\d"
    r"|gen throughput \(token/s\): (?!0\.00)\d|Application startup complete|fired up and ready",
    Kind.RECOVERY: r"(?:[Rr]etry|[Aa]ttempt|[Rr]equest|[Cc]onnect|[Dd]ownload|[Uu]pload|[Ss]ave).{0,40} succeeded"
    r"|[Ss]ucceeded (?:on|after)|^(?:[Rr]ec|[Cc])onnected to|^[Rr]ecovered|[Ss]uccessfully (?:re)?connected",
}
_BAD_NEWS = re.compile(r"(?i)\b(?:fail(?:ed|ure)|(?<!/)error[: ]|exception\b|timed out)|\wError\b")
_LONG_SILENCE_S = 3600


def _of_frameworks() -> Iterator[tuple[Kind, str]]:
    for data in load_log_data():
        for name, patterns in data.milestones.items():
            yield from ((Kind[name.upper()], pattern) for pattern in patterns)


@functools.cache
def literals() -> tuple[str, ...]:
    """Return texts of which every milestone holds one."""
    return (*_LITERALS, *(text for _, pattern in _of_frameworks() for text in required_literals(pattern)))


@functools.cache
def _searches() -> tuple[re.Pattern[str], list[tuple[Kind, re.Pattern[str]]]]:
    patterns = [*_of_frameworks(), *_PATTERNS.items()]
    return re.compile("|".join(map(re.escape, literals()))), [(kind, re.compile(text)) for kind, text in patterns]


class MilestoneReader:
    """Follows one file's lines, and remembers where each of its progress bars stands."""

    def __init__(self) -> None:
        self._bars: dict[tuple[str, str, str], tuple[int, Line]] = {}

    def read(self, line: Line) -> Milestone | None:
        message = line.message[:1000]
        hint, patterns = _searches()
        if not hint.search(message):
            return None
        bar = _BAR.match(message) if "%|" in message else None
        for kind, pattern in patterns:
            if (not bar or kind is Kind.FINISH) and pattern.search(message):
                return Milestone(kind, line, line) if _is_meant(kind, line) else None
        return self._read_bar(bar, line) if bar and _TRAINING_BAR.match(bar["title"]) else None

    def _read_bar(self, bar: re.Match[str], line: Line) -> Milestone | None:
        key, done = (line.process, bar["title"], bar["total"]), int(bar["done"])
        done_before, previous = self._bars.get(key, (done, None))
        self._bars[key] = (done, line)
        is_full = bar["done"] == bar["total"] and not bar["title"]
        if done == 0 or (previous is None and not is_full):
            return Milestone(Kind.LOOP, line, line, is_bar=True)
        if previous and done == done_before:
            return None
        has_leapt = previous is not None and previous.excerpt == line.excerpt and done > done_before + 1
        return Milestone(Kind.STEP, line, previous if previous and not (has_leapt or is_full) else line, is_bar=True)


def find_milestones(lines: Sequence[Line]) -> Iterator[Milestone]:
    after_silence = _after_long_silences(lines)
    reader = MilestoneReader()
    for line in lines:
        if line in after_silence:
            yield Milestone(Kind.AFTER_SILENCE, line, line)
        if milestone := reader.read(line):
            yield milestone


def _after_long_silences(lines: Sequence[Line]) -> set[Line]:
    """Find the lines that are much later than all before them, with no earlier stamp to come.

    Loggers in different zones leap to and fro, so neighbouring stamps alone prove nothing.
    """
    stamped = [line for line in lines if line.is_stamped]
    times = [line.time or 0.0 for line in stamped]
    earliest_after = list(itertools.accumulate(reversed(times), min))[::-1]
    steps = zip(itertools.pairwise(stamped), itertools.accumulate(times, max), earliest_after[1:], strict=False)
    return {
        line
        for (previous, line), before, after in steps
        if after - before > _LONG_SILENCE_S and line.level == "INFO" and line.excerpt == previous.excerpt
    }


def _is_meant(kind: Kind, line: Line) -> bool:
    if kind in PROGRESS or kind is Kind.SUCCESS_CLAIM:
        is_echo = line.message.startswith(("+", "wandb: "))
        return not (is_echo or line.level in ("ERROR", "FATAL") or _BAD_NEWS.search(line.message, 0, 200))
    # Workers connect to Ray, retry and run subprocesses too.
    is_workers = line.writer is Writer.WORKER or bool(line.rank)
    return kind not in (Kind.LAUNCH, Kind.ABORT) or not is_workers or "API server" in line.message

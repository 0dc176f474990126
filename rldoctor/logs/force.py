"""Tell from the way in which each event was printed whether it is a death, an error or only a warning."""

import functools
import re
from collections.abc import Sequence

from ..causes import Role, load_log_data
from .events import Event, Force, Grade
from .lines import Line, Writer, parse_line
from .logfile import LogFile
from .milestones import Kind
from .signatures import Rule
from .tracebacks import Traceback

_CARRIES_ON = re.compile(
    r"(?i)(?:^|[.,;:!(\[\]-] ?|\b(?:and|so|will|automatically) )(?:retrying|retry(?: attempt)? #?\d|(?<=will )retry"
    r"|trying again|fall(?:ing)?[ -]back to|skipping|ignoring|continuing|proceeding|non-fatal"
    r"|exception ignored|logging error ---)"
)
_WARNING = re.compile(r"(?:\S+:\d+: \w+|\w+: |[A-Z]\w+(?=Warning: ))?(?:Warning|WARNING)\b")
_DEATHS = {Role.CRASH, Role.KILL, Role.REPORT, Role.INTERRUPT}
_QUIET_LEVELS = ("WARNING", "INFO", "DEBUG")
# wandb's own logs tell of its retries and of its helper processes, and not of the job.
_TRACKER_LOG = re.compile(r"(?:^|/)(?:wandb/(?:.*/)?debug[\w.-]*|debug-(?:internal|core))\.log")
# A shell's report that a command given with -c died, unless that command is a part of the job.
_ONE_LINER_DIED = re.compile(
    r"(?:/\S*/)?(?:ba)?sh: line \d+: +\d+ [A-Z](?!.*(?i:train|vllm|sglang|torch|accel|deepspeed|ray| -m ))"
)
_SCRATCH_FILE = re.compile(r"<string>|<stdin>|/tmp/tmp")
_CELL = re.compile(r"In\[|/tmp/ipy")
# Workers that run the model's programs and call its tools, all of which fail routinely.
_SAMPLE_PROCESSES = ("Reward", "reward", "Sandbox", "Tool", "Agent", "Verif", "Judge")


def mark_force(file: LogFile, events: Sequence[Event]) -> None:
    """Set the force of each of one file's events."""
    for event in events:
        event.force = _force(event)
    echoes = file.echoes_of({event.line for event in events if event.force is Force.WARNING})
    for event in events:
        if event.line in echoes or _TRACKER_LOG.search(file.name):
            event.force = Force.WARNING


def _force(event: Event) -> Force:
    if event.grade >= Grade.CLUE or event.file.is_talked_about(event.line):
        return Force.WARNING
    if event.is_wait:
        return Force.ERROR
    if event.traceback and (event.traceback.frames or len(event.traceback.lines) > 1):
        force = _force_of_traceback(event, event.traceback)
    else:
        force = Force.WARNING if _is_warning(event) else Force.ERROR
    if is_side_work(event):
        return Force.WARNING if force is Force.WARNING else Force.ERROR
    roles = {event.role, *(match.rule.role for match in event.related)}
    has_died = roles & _DEATHS or event.line.message.startswith("Fatal Python error")
    return Force.FATAL if force is Force.ERROR and has_died else force


def _force_of_traceback(event: Event, traceback: Traceback) -> Force:
    first = traceback.lines[0]
    # torch marks an uncaught exception with its rank, and a wrapper may relay that at a level of its own.
    is_relayed = first.level == "INFO" and first.rank is not None
    is_quiet = first.level in ("W", *_QUIET_LEVELS) and event.line.level == first.level and not is_relayed
    if is_quiet or (not traceback.frames and _is_warning(event)):
        return Force.WARNING
    if traceback.reached_the_top or ended_hydra(event):
        return Force.FATAL
    before = _said_before(event)
    last = event.last_line
    after = _said_by(last.process, event.file.lines[last.index + 1 : last.index + 4])[:1]
    # "Exception ignored in" speaks of the traceback under it.
    after = [line for line in after if not line.message.startswith("Exception ignored")]
    remarks = [line for line in (*before, first, *after) if line not in event.file.matches and line is not last]
    if any(map(_opens_a_warning, before)) or any(map(says_it_carries_on, remarks)):
        return Force.WARNING
    is_marked_uncaught = first.writer is Writer.RANK and first.rank is not None and (is_relayed or not first.level)
    return Force.FATAL if is_marked_uncaught else Force.ERROR


def ended_hydra(event: Event) -> bool:
    """Whether it is the exception that ended a Hydra program, whose outer frames Hydra leaves out."""
    last = event.last_line
    after = _said_by(last.process, event.file.lines[last.index + 1 : last.index + 4])
    has_heading = any(line.message.startswith("Error executing job with overrides") for line in _said_before(event))
    return has_heading or any("HYDRA_FULL_ERROR=1 for" in line.message for line in after)


def _said_before(event: Event) -> list[Line]:
    first = event.first_line
    return _said_by(first.process, event.file.lines[max(first.index - 3, 0) : first.index])[-1:]


def _said_by(process: str, lines: Sequence[Line]) -> list[Line]:
    return [line for line in lines if line.process == process]


def _is_warning(event: Event) -> bool:
    line = event.line
    if event.match and _counts_at_any_level(event.match.rule):
        return False
    continues_warning = line.index > 0 and _opens_a_warning(event.file.lines[line.index - 1])
    # torch's C++ code and NCCL call it a warning even when it is fatal, so there only the signature can tell.
    is_native = line.level == "W" or "NCCL WARN" in line.message
    is_doubtful = is_native and event.grade is not Grade.CERTAIN and event.role not in _DEATHS
    return is_doubtful or continues_warning or _sounds_mild(line)


def _counts_at_any_level(rule: Rule) -> bool:
    if rule.signature.any_level is not None:
        return rule.signature.any_level
    shown = (text for text in rule.signature.example.splitlines() if any(each in text for each in rule.literals))
    return any(_sounds_mild(parse_line(text)) for text in shown)


def _sounds_mild(line: Line) -> bool:
    return line.level in _QUIET_LEVELS or bool(_WARNING.match(line.message)) or says_it_carries_on(line)


def _opens_a_warning(line: Line) -> bool:
    return line.message.endswith(":") and bool(_WARNING.match(line.message))


def says_it_carries_on(line: Line) -> bool:
    return bool(_CARRIES_ON.search(line.message, 0, 500))


def is_in_training(event: Event) -> bool:
    return any(each.line.index < event.line.index for each in event.file.reached(Kind.LOOP, Kind.STEP))


def is_side_work(event: Event) -> bool:
    """Whether it befell work that a job can lose and go on: one sample, or a program that the model wrote."""
    if any(word in event.line.name for word in _sample_processes()):
        return True
    if event.traceback:
        # A notebook's cell that fails outside the trainer did not end the training. Sandboxes run such cells too.
        rest = [frame.file for frame in event.traceback.frames if not _SCRATCH_FILE.match(frame.file)]
        is_scratch = not rest or (all(map(_CELL.match, rest)) and is_in_training(event))
        return event.traceback.reached_the_top and is_scratch
    return bool(_ONE_LINER_DIED.match(event.line.message))


@functools.cache
def _sample_processes() -> tuple[str, ...]:
    return (*_SAMPLE_PROCESSES, *(word for data in load_log_data() for word in data.sample_processes))

"""Find what went wrong in one file: an event for each traceback, and for each alarming line outside one."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from enum import Enum, IntEnum, auto
from functools import partial
from itertools import takewhile

from ..causes import Code, Role, Strength
from .lines import Line, Writer
from .logfile import LogFile
from .origins import is_users_fault, raised_in, users_frame
from .signatures import Match, Signatures, best_match
from .tracebacks import Raised, Traceback

UNKNOWN = "unknown"
USER_CODE = "user-code"


class Grade(IntEnum):
    """How much an event says of its cause: a signature's strengths, and two more for what no signature knows."""

    CERTAIN = 0
    LIKELY = 1
    GENERIC = 2
    # An exception or a crash.
    UNMATCHED = 3
    SYMPTOM = 4
    # A line at level ERROR, or a bare timeout: it tells little, and may not even be a failure.
    FAINT = 5
    CLUE = 6
    HARMLESS = 7


class Force(Enum):
    """What an event did to its process, as far as the way in which it was printed shows."""

    # A process died.
    FATAL = auto()
    # An error, which its process may have caught.
    ERROR = auto()
    WARNING = auto()


class Excuse(Enum):
    """Why an event did not end the job. Each value ends the sentence "Not the cause, since"."""

    PROGRESS = "the job went on"
    OTHERS_PROGRESS = "the other processes went on"
    WAIT_ENDED = "the wait ended"
    FINISHED = "the job ran to its end"
    STOPPING = "the job was being stopped"
    EARLIER_ATTEMPT = "it belongs to an earlier attempt"
    OTHER_DAY = "it is from another day than the job's logs"
    OTHER_PROGRAM = "the process that was killed is not the job's"


@dataclass(eq=False)
class Event:
    file: LogFile
    line: Line
    grade: Grade
    cause: str = UNKNOWN
    match: Match | None = None
    traceback: Traceback | None = None
    # Other lines of the same traceback that matched.
    related: list[Match] = field(default_factory=list)
    force: Force = Force.ERROR
    excuse: Excuse | None = None

    @property
    def symptom_of(self) -> tuple[str, ...]:
        return self.match.rule.symptom_of if self.match else ()

    @property
    def role(self) -> Role:
        if self.match:
            return self.match.rule.role
        return Role.INTERRUPT if _INTERRUPT.match(self.line.message) else Role.ORIGIN

    @property
    def is_wait(self) -> bool:
        return bool(self.match and self.match.rule.signature.cleared_by)

    @property
    def is_known(self) -> bool:
        return self.grade <= Grade.LIKELY

    @property
    def is_own_error(self) -> bool:
        """Whether it is a process's own trouble, and not what another's death or a kill would bring about."""
        return self.grade < Grade.SYMPTOM and self.role in (Role.ORIGIN, Role.MISSING) and not self.is_wait

    @property
    def has_frames(self) -> bool:
        return bool(self.traceback and self.traceback.frames)

    @property
    def is_plain(self) -> bool:
        """Whether it is a traceback as Python prints one, and not a worker's or a logger's."""
        return self.has_frames and self.line.writer is not Writer.WORKER and not self.first_line.level

    @property
    def raised(self) -> Raised | None:
        return self.traceback.raised_at(self.line) if self.traceback else None

    @property
    def first_line(self) -> Line:
        return self.traceback.lines[0] if self.traceback else self.line

    @property
    def last_line(self) -> Line:
        """Its own line, or that of the last exception of its chain."""
        return self.traceback.chain[-1].lines[0] if self.traceback and self.traceback.chain else self.line

    @property
    def error_in_full(self) -> str:
        """The exception's line; if it has no words, with the next line or the code that raised it."""
        line, traceback = self.line, self.traceback
        if not traceback or " " in line.message:
            return line.message
        following = [each for each in traceback.lines if each.index > line.index]
        if line.message.endswith(":") and following:
            return f"{line.message} {following[0].message}"
        code = [each for each in traceback.lines if each.index < line.index and each.message.strip("^~ ")][-1:]
        is_source = bool(code) and code[0] in traceback.code and not code[0].message.startswith(("File ", "│", "╰"))
        return f"{line.message}, at: {code[0].message}" if is_source else line.message


_INTERRUPT = re.compile(r"(?:KeyboardInterrupt|(?:bdb\.)?BdbQuit)(?::|$)|\^C")
_RAISES = re.compile(r"raise (?!KeyboardInterrupt)|assert ")
_CRASH = re.compile(
    r"what\(\): |Fatal Python error|.{0,200}(?:\(core dumped\)|Check failed: |panicked at"
    r"|line \d+: \S+: command not found)"
    r"|[\w./-]+\.py: error: |(?:FATAL|Fatal error)\b"
)
# An abort is how native code gives up after some other error.
_COMPLAINT = re.compile(
    r"(?:Error|error|ERROR)(?::(?! ?[\d.]+$)| in | while | during )|terminate called|\S+: error: "
    r"|.{0,200}(?:error: Aborted|Aborted +\(core)|\^C"
)
# On their own these say only that some other process did not answer, or that somebody stopped this one.
_SAYS_LITTLE = re.compile(
    r"(?:EOF|BrokenPipe|Connection\w*|\w*Timeout|Cancelled|ZMQ|Protocol|MaxRetry|NewConnection|CalledProcess|RayTask"
    r"|ClientConnector|ServerDisconnected)Error|\w*Timeout|Empty|RemoteDisconnected|KeyboardInterrupt|SystemExit"
    r"|\w*ExceptionGroup"
)


def find_events(file: LogFile, signatures: Signatures) -> Iterator[Event]:
    for traceback in file.tracebacks:
        if event := _traceback_event(file, traceback, signatures):
            yield event
    for line in file.lines:
        match = file.matches.get(line)
        is_aside = match is not None and match.rule.strength in (Strength.CLUE, Strength.HARMLESS)
        if (is_aside or line not in file.traceback_of) and (event := _line_event(file, line, match)):
            yield event


def _grade(match: Match) -> Grade:
    return Grade[match.rule.strength.name]


def _line_event(file: LogFile, line: Line, match: Match | None) -> Event | None:
    if match:
        return Event(file, line, _grade(match), match.rule.cause.id, match)
    if not line.message or line in file.quoted:
        return None
    if line.level in ("FATAL", "CRITICAL") or (_CRASH.match(line.message) and "Aborted" not in line.message):
        return Event(file, line, Grade.UNMATCHED)
    if line.level == "ERROR" or _COMPLAINT.match(line.message):
        return Event(file, line, Grade.FAINT)
    return None


def _traceback_event(file: LogFile, traceback: Traceback, signatures: Signatures) -> Event | None:
    """Choose the line that speaks for a traceback: a known cause, else an exception of its own, else a symptom."""
    matches = _matches_in(file, traceback, signatures)
    failures = [match for match in matches if _grade(match) <= Grade.SYMPTOM]
    best = _strongest(failures)
    if best and _grade(best) < Grade.SYMPTOM and not _wraps_users_error(best, traceback):
        related = [match for match in failures if match is not best]
        return Event(file, best.line, _grade(best), best.rule.cause.id, best, traceback, related)
    if interrupt := next((each for each in traceback.chain if each.name in ("KeyboardInterrupt", "BdbQuit")), None):
        return Event(file, interrupt.lines[0], Grade.FAINT, traceback=traceback)
    # What a launcher prints just after an exception can pass for a part of its message.
    firsts = {raised.lines[0] for raised in traceback.chain}
    known = {
        match.line
        for match in matches
        if _grade(match) != Grade.CLUE and (match.rule.role is not Role.REPORT or match.line in firsts)
    }
    if raised := _first_unexplained(traceback.chain, known):
        raised = _as_the_user_met_it(raised, traceback.chain)
        cause = USER_CODE if is_users_fault(raised) else UNKNOWN
        return Event(file, raised.lines[0], Grade.UNMATCHED, cause, None, traceback, failures)
    if best:
        return Event(file, best.line, _grade(best), best.rule.cause.id, best, traceback)
    return None if known else _faint_event(file, traceback)


def _wraps_users_error(match: Match, traceback: Traceback) -> bool:
    """Whether a broad match is only on the exception in which a library wrapped one of the user's."""
    first = traceback.chain[0] if traceback.chain else None
    is_wrapper = (
        first is not None and match.line.index > first.lines[-1].index and not traceback.chain[-1].while_handling
    )
    return _grade(match) is Grade.GENERIC and is_wrapper and raised_in(first) is Code.USER


def _faint_event(file: LogFile, traceback: Traceback) -> Event | None:
    """Make an event of a traceback that says little, or whose exception is cut off by the end of the log."""
    if traceback.chain:
        return Event(file, traceback.chain[0].lines[0], Grade.FAINT, traceback=traceback)
    # Without its exception it may be only Ctrl-C, unless the code shows otherwise.
    was_raising = any(_RAISES.match(line.message) for line in traceback.lines[-3:])
    is_cut_off = was_raising and traceback.lines[-1].excerpt == file.lines[-1].excerpt
    return Event(file, traceback.lines[-1], Grade.FAINT, traceback=traceback) if is_cut_off else None


def _matches_in(file: LogFile, traceback: Traceback, signatures: Signatures) -> list[Match]:
    matches = [file.matches[line] for line in traceback.lines if line in file.matches]
    if not any(_grade(match) < Grade.GENERIC for match in matches):
        matches += filter(None, (_match_rejoined(file, raised.lines[0], signatures) for raised in traceback.chain))
    return matches


def _match_rejoined(file: LogFile, first: Line, signatures: Signatures) -> Match | None:
    """Match an exception's message that rich or a logger has wrapped over several lines."""
    following = file.lines[first.index + 1 : first.index + 4]
    rest = list(takewhile(lambda line: line.process in (first.process, "") and line.message, following))
    if not rest or not 60 <= len(first.text) <= 260 or rest[0].level not in (first.level, ""):
        return None
    for glue in (" ", ""):
        joined = replace(first, message=glue.join(line.message[:400] for line in (first, *rest)))
        rules = signatures.candidates([joined.message]).get(0, ())
        match = best_match(rules, joined, partial(file.context, first), file.raised_in(first))
        if match and _grade(match) < Grade.GENERIC and joined.message.find(match.matched) < len(first.message):
            return match._replace(line=first)
    return None


def _strongest(matches: list[Match]) -> Match | None:
    """Choose among a chain's matches. Its first exception led to the others, unless the catalogue knows better."""
    causes = {match.rule.cause.id for match in matches if _grade(match) < Grade.GENERIC}
    unexplained = [match for match in matches if not causes.intersection(match.rule.symptom_of) - {match.rule.cause.id}]
    return min(unexplained or matches, key=_grade, default=None)


def _first_unexplained(chain: list[Raised], known: set[Line]) -> Raised | None:
    after_symptom = False
    for raised in chain:
        if known.intersection(raised.lines) or _SAYS_LITTLE.fullmatch(raised.name):
            after_symptom = True
        elif not (after_symptom and raised.while_handling) and "ray::" not in raised.lines[0].message:
            return raised
    return None


def _as_the_user_met_it(raised: Raised, chain: list[Raised]) -> Raised:
    """Choose the rewording of an exception that a library caught and raised anew. Only that shows the callers."""
    if users_frame(raised):
        return raised
    alike = (each for each in chain[chain.index(raised) :] if each.name == raised.name)
    return next(filter(is_users_fault, alike), raised)

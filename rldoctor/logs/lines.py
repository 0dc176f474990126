"""Take a line apart: who wrote it, when, how loudly, and what it says."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto

from .wrapping import Row

_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_DAYS_BEFORE = (0, 0, *itertools.accumulate((31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30)))
_LEVEL = "DEBUG|INFO|WARNING|WARN|ERROR|CRITICAL|FATAL"
_CLOCK = r"\d\d:\d\d:\d\d(?:[.,]\d+)?"
_PREFIXES = {
    "rank": r"\[(?:rank|RANK) ?(?P<rank_number>\d+)\]:? ?",
    "tag": r"\((?P<tag_text>(?:[\w.:<>-]+ ){0,2}(?:rank=\d+ )?pid=\w*(?:, ip=[\w.:]+)?"
    r"|(?:raylet|autoscaler|gcs_server)[^()]{0,40})\) ?",
    "vllm": rf"(?P<vllm_level>{_LEVEL}) (?P<vllm_time>\d\d-\d\d {_CLOCK}) \[?[\w./-]+:\d+\] ?",
    "stamp": rf"(?P<open>\[)?(?:\d{{4}}[-/](?P<stamp_time>\d\d[-/]\d\d[ T]{_CLOCK})|{_CLOCK})"
    r"(?P<zone>Z|[+-]\d\d:?\d\d)?(?(open)(?P<stamp_rest>[^\]]{0,60})\]:? ?|(?::? - |:?[ \t]|:|$))",
    "glog": rf"\[?(?P<glog_level>[IWEF])(?P<glog_time>\d{{3,4}} {_CLOCK})"
    r"(?: +\d+)? [\w./+-]+:\d+\] ?(?:\[\d+/\d+\w*\] )?",
    "level": rf"(?:\[(?P<boxed_level>{_LEVEL})(?:[|:][^\]]{{0,60}})?\]:? ?(?:\[[\w./]+:\d+[\w:<>]{{0,40}}\] )?"
    rf"|(?:[\w.]+ - )?(?P<bare_level>{_LEVEL})(?: [\w./]+:\d+ -- | - (?:[\w.]+ - )?|:(?:[\w./]+:(?!//))? {{0,5}}| +))",
    "task": r"(?: {0,4}(?=\d+:(?: |$))|\[default|\[\d+,(?:mpirank:)?)(?P<task_number>\d{1,6})"
    r"(?:(?:,algo-\d+)?\](?:<std\w+>)?:|: ?)",
    "nccl": r"(?P<nccl_host>[\w.-]{1,80}):(?P<nccl_pid>\d+):\d+ \[\d+\] ",
    "kernel": rf"\[ *\d+\.\d{{6}}\] |(?:\[\w{{3}} )?(?P<kernel_time>(?:{'|'.join(_MONTHS)}) +\d+ {_CLOCK})"
    r"(?: \d{4}\] | (?P<kernel_host>\S+) kernel: )",
    "host": r"\[pod/(?P<pod>[\w.-]+)/[\w.-]+\] |\((?P<sky_node>[\w-]+), (?:rank=\d+, )?pid=\d+[^()]{0,50}\) "
    r"|(?P<host_name>\d+\.\d+\.\d+\.\d+|[a-z][a-z-]{0,40}\d[a-z\d_.-]{0,40})(?:: | +\| )",
}
_PREFIX = re.compile("|".join(f"(?P<{name}>{pattern})" for name, pattern in _PREFIXES.items()))
_TAG = re.compile(r"(?P<name>.*?) ?(?:pid=(?P<pid>\w*))?(?: \+\w+)?(?:, ip=(?P<ip>[\w.:]+))?$")
_BEFORE_PREFIX = re.compile(
    r"\s+(?=(?:ERROR|INFO|WARNING) \d|[IWEF]\d{4} |\[?\d{4}-\d\d-\d\d|\(pid=)"
    r"|[^\"'`]{1,100}?(?=\[rank\d+\]:|\(\w+ (?:rank=\d+ )?pid=\d)"
)
_PREFIXED_FRAME = re.compile(r'(.{0,150}?\S) {1,3}File "[^"]+", line \d+, in \S+$')
_WRITER = re.compile(r"(rank|worker|node|pid)[ _=:-]?(\d{1,9})", re.IGNORECASE)
# A progress bar doesn't end its line, so the next message is glued to it.
_AFTER_BAR = re.compile(r"(?:it/s|s/it)(?:, [^\]]{0,400})?\](?=\s*[^\s\]])(?! \[repeated)")
_LAUNCHER_SAYS = re.compile(
    r"(?:srun|slurmstepd|sbatch|salloc|mpirun)\b|error: \*\*\* (?:JOB|STEP)|(?:Killed|Terminated)\s*$"
    r"|\S+: line \d+: +\d+ \w|\[\d+\][+-]? +(?:\d+ )?[A-Z]|torch\.distributed\.elastic\S*: \[|Job '[^']+' failed"
)
_LAUNCHER_FILES = ("distributed/elastic/", "distributed/run.py", "[launch.py:")
_REPEATED = re.compile(r" ?\[repeated (\d{1,9})x across cluster\].*")
_LETTER_LEVELS = {"I": "INFO", "W": "W", "E": "ERROR", "F": "FATAL", "C": "FATAL"}


class Writer(Enum):
    """The kind of process that a line's prefix shows."""

    UNNAMED = auto()
    # A rank of torch, or a task of srun.
    RANK = auto()
    # A process that goes by its pid: an actor of Ray, a part of vLLM.
    WORKER = auto()
    # These are not processes of the job, but speak about them.
    LAUNCHER = auto()
    KERNEL = auto()
    RAY = auto()


@dataclass(slots=True, eq=False)
class Line:
    number: int
    text: str
    # `text` without prefixes, and then without indentation.
    message: str = ""
    indent: int = 0
    # The place among the file's kept lines, and which of its excerpts it is from.
    index: int = 0
    excerpt: int = 0
    # The same for all the lines of one process; empty if the line doesn't say.
    process: str = ""
    writer: Writer = Writer.UNNAMED
    # How a report names the process, and the name and numbers that its prefixes give.
    label: str = ""
    name: str = ""
    rank: int | None = None
    pid: int | None = None
    host: str = ""
    # "W" is a warning of C++ code, which torch also uses for what is fatal.
    level: str = ""
    # Seconds into the year: many loggers leave the year out. A line with no stamp has that of the last one before it.
    time: float | None = None
    is_stamped: bool = False
    # How many more processes printed the same, as Ray counts them.
    repeats: int = 0


def parse_lines(excerpts: Iterable[list[Row]]) -> list[Line]:
    lines: list[Line] = []
    for excerpt, rows in enumerate(excerpts):
        for number, row in rows:
            bar = _AFTER_BAR.search(row) if "%|" in row else None
            for text in (row[: bar.end()], row[bar.end() :].lstrip()) if bar else (row,):
                lines.append(parse_line(text, number))
                lines[-1].index, lines[-1].excerpt = len(lines) - 1, excerpt
    _remove_own_prefixes(lines)
    time = None
    for line in lines:
        # A stamp in whole seconds is not earlier than a finer one of the same second.
        if line.time is None or (time is not None and line.time == int(time)):
            line.time = time
        time = line.time
    return lines


def parse_line(text: str, number: int = 1) -> Line:
    line = Line(number, text.rstrip())
    skipped = _BEFORE_PREFIX.match(text) if not _PREFIX.match(text) else None
    _read_prefixes(line, line.text, skipped.end() if skipped else 0)
    return line


def _read_prefixes(line: Line, text: str, position: int) -> None:
    text += " "
    for _ in range(10):
        prefix = _PREFIX.match(text, position)
        if not prefix:
            break
        _READERS[prefix.lastgroup or ""](line, prefix)
        position = prefix.end()
    message = text[position:].rstrip()
    if "[repeated " in message and (repeated := _REPEATED.search(message)):
        line.repeats, message = int(repeated[1]), message[: repeated.start()]
    line.message = message.lstrip()
    line.indent = len(message) - len(line.message)
    if _LAUNCHER_SAYS.match(line.message) or (line.level and any(name in text[:position] for name in _LAUNCHER_FILES)):
        line.writer, line.process, line.label, line.rank = Writer.LAUNCHER, "launcher", "", None


def _remove_own_prefixes(lines: list[Line]) -> None:
    """Remove the prefixes of a site's own logger, which show as what stands before a traceback's frames."""
    frames = (_PREFIXED_FRAME.match(line.message) for line in lines if 'File "' in line.message[1:160])
    shapes = Counter(re.sub(r"(?:\\ )*\d+", r" *\\d+", re.escape(frame[1])) for frame in frames if frame)
    if not shapes:
        return
    own = re.compile("|".join(f"{shape}(?: |$)" for shape, _ in shapes.most_common(8)))
    for line in lines:
        if prefix := own.match(line.message):
            if not line.label and (writer := _WRITER.search(prefix[0])):
                line.process = line.label = f"{writer[1].lower()} {writer[2]}"
                line.writer = Writer.RANK
            _read_prefixes(line, line.message, prefix.end())


def clock(line: Line) -> str | None:
    """Return the time of day, as the line itself gives it."""
    found = re.search(r"(?<![\d:])\d\d:\d\d:\d\d", line.text[:300]) if line.is_stamped else None
    return found[0] if found else None


def _read_rank(line: Line, prefix: re.Match[str]) -> None:
    line.rank = int(prefix["rank_number"][:9])
    if line.writer is not Writer.WORKER:
        line.process = line.label = f"rank {line.rank}"
        line.writer = Writer.RANK


def _read_task(line: Line, prefix: re.Match[str]) -> None:
    if not line.label:
        number = int(prefix["task_number"])
        line.process, line.label = f"rank {number}", f"{'task' if '[' not in prefix[0] else 'rank'} {number}"
        line.writer = Writer.RANK


def _read_tag(line: Line, prefix: re.Match[str]) -> None:
    tag = _TAG.match(prefix["tag_text"])
    if tag and (tag["pid"] or "").isdigit():
        line.host = tag["ip"] or line.host
        line.writer, line.name, line.pid = Writer.WORKER, tag["name"], int(tag["pid"][:9])
        pid = f"pid {line.pid}"
        # Containers hand out the same pids.
        line.process = f"{pid} on {line.host}" if line.host else pid
        line.label = f"{tag['name']} ({pid})" if tag["name"] else pid
    elif tag and line.writer is not Writer.WORKER:
        line.host = tag["ip"] or line.host
        line.process = prefix["tag_text"]
        line.writer = Writer.RAY if tag["pid"] is None else Writer.WORKER


def _read_vllm(line: Line, prefix: re.Match[str]) -> None:
    line.level = prefix["vllm_level"]
    _stamp(line, prefix["vllm_time"][:2], prefix["vllm_time"][3:5], prefix["vllm_time"][6:])


def _read_stamp(line: Line, prefix: re.Match[str]) -> None:
    if time := prefix["stamp_time"]:
        _stamp(line, time[:2], time[3:5], time[6:], prefix["zone"] or "Z")
    words = (prefix["stamp_rest"] or "").split()
    if len(words) == 3 and words[0] in _LETTER_LEVELS:  # Ray's C++ code
        line.level = _LETTER_LEVELS[words[0]]
    elif words and words[0].startswith(("TP", "DP", "PP")) and not line.label:  # SGLang's schedulers
        line.label = " ".join(words)


def _read_glog(line: Line, prefix: re.Match[str]) -> None:
    day, clock = prefix["glog_time"].split()
    line.level = _LETTER_LEVELS[prefix["glog_level"]]
    _stamp(line, day[:-2], day[-2:], clock)


def _read_level(line: Line, prefix: re.Match[str]) -> None:
    level = prefix["boxed_level"] or prefix["bare_level"]
    line.level = line.level or level.replace("WARNING", "WARN").replace("WARN", "WARNING")


def _read_nccl(line: Line, prefix: re.Match[str]) -> None:
    line.host = prefix["nccl_host"]
    if not line.label:
        line.writer, line.pid = Writer.WORKER, int(prefix["nccl_pid"][:9])
        line.process = line.label = f"pid {line.pid}"


def _read_kernel(line: Line, prefix: re.Match[str]) -> None:
    line.writer, line.process, line.label = Writer.KERNEL, "kernel", ""
    line.host = prefix["kernel_host"] or line.host
    if prefix["kernel_time"]:
        month, day, clock = prefix["kernel_time"].split()
        _stamp(line, str(_MONTHS.index(month) + 1), day[:2], clock)


def _read_host(line: Line, prefix: re.Match[str]) -> None:
    if prefix.start() == 0:
        line.host = prefix["pod"] or prefix["sky_node"] or prefix["host_name"]
        line.process = f"on {line.host}"


def _stamp(line: Line, month: str, day: str, clock: str, zone: str = "Z") -> None:
    if line.is_stamped or not 1 <= int(month) <= 12:
        return
    minutes = ((_DAYS_BEFORE[int(month)] + int(day)) * 24 + int(clock[:2])) * 60 + int(clock[3:5])
    if zone != "Z":
        minutes -= int(zone[:3]) * 60 + int(zone[0] + zone[-2:])
    line.time, line.is_stamped = minutes * 60 + float(clock[6:].replace(",", ".")), True


_READERS = {
    "rank": _read_rank,
    "tag": _read_tag,
    "vllm": _read_vllm,
    "stamp": _read_stamp,
    "glog": _read_glog,
    "level": _read_level,
    "task": _read_task,
    "nccl": _read_nccl,
    "kernel": _read_kernel,
    "host": _read_host,
}

"""Say which process an event befell, on which host, and in which phase."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from ..causes import Phase, Role, load_log_data
from .events import Event, Grade
from .lines import Line, Writer
from .logfile import LogFile
from .milestones import Kind
from .tracebacks import Traceback

_REMOTE_CALL = re.compile(r"ray::(?P<name>\w+)[\w.]*\(\) \(pid=(?P<pid>\d+), ip=(?P<host>[\w.:]+)")
# How launchers, Ray and the kernel name the process that died.
_VICTIMS = (
    r"Killed process (?P<pid>\d+) \((?P<name>[^)]{1,40})\)",
    r"task=(?P<name>[^,]{1,40}),pid=(?P<pid>\d+)",
    r"\(IP: (?P<host>[\w.:]+),.{0,600}?pid=(?P<pid>\d+)",
    r"(?:Worker IP address: (?P<host>[\w.:]+) .{0,60})?Worker PID: (?P<pid>\d+)",
    r"(?:host +: (?P<host>\S+)\n)?rank +: (?P<rank>\d+) .*\nexitcode +: (?!-15)",
    r"local_rank: (?P<rank>\d+) \(pid: \d+\)",
    r"class_name: (?:\S*\.)?(?P<name>\w+)\n(?:.*\n){0,3}?pid: (?P<pid>\d+)(?:\n(?:.*\n){0,3}?ip: (?P<host>\S+))?",
    r"srun: error: (?P<host>[\w.-]+): tasks? (?P<task>\d+)",
    r"\*\*\* (?:JOB|STEP) \S+ ON (?P<host>\S+)",
    r"line \d+: +(?P<pid>\d+) (?:Killed|Segmentation|Aborted|Bus error)",
    r"[Ww]orker (?:proc )?(?P<name>[\w-]+) (?:pid (?P<pid>\d+) )?died",
)
_LAUNCHERS_PID = re.compile(r"\(pid: (\d+)\)|received by PID (\d+)")
_LONGEST_TABLE = 400
_SRUN_TASK = re.compile(r"srun: error: ([\w.-]+): task (\d+):")
_RANK_IN_TEXT = re.compile(r"\bRank (\d+)\]")
_FILE_NAMES = re.compile(
    r"attempt_\d+/(?P<rank>\d+)/[^/]+$|rank[_-]?(?P<rank_too>\d+)\D*$|worker-\w+-\w+-(?P<pid>\d+)\.(?:err|out)"
)
_HOST_OF_RANK = re.compile(r"comm \w+ rank (\d+) n[rR]anks")
# The first that is among a traceback's functions decides, since a training step can hold the rollout and the sync.
_PHASE_OF_CODE = {
    Phase.CHECKPOINT: r"(?:save|load|from)_(?:\w+_)?(?:checkpoint|ckpt)|save_model|save_pretrained|^_?save$",
    Phase.WAKE_UP: r"wake_up|resume_memory",
    Phase.WEIGHT_SYNC: r"init_communicator|update_(?:weight|named_param|params)|to_vllm|sync_\w*weights"
    r"|weight_transfer",
    Phase.START_UP: r"init_(?:model|worker|device|process_group|distributed)|from_pretrained|load_model"
    r"|engine_startup|rendezvous|^__post_init__$|parse_args|initialize_kv_cache|launch_server|_build_rollout",
    Phase.ROLLOUT: r"generate|execute_model|rollout$|^_?sample$|compute_score|_rewards?$",
    Phase.UPDATE: r"backward|compute_loss|training_step|optimizer_step|log_prob"
    r"|train_batch|_inner_training_loop",
}
_PHASE_OF_WORDS = {
    Phase.CHECKPOINT: r"(?i)saving (?:\w+ )?(?:checkpoint|model)|resuming from",
    Phase.WAKE_UP: r"(?i)wak(?:e|ing)[ _-]?up",
    Phase.WEIGHT_SYNC: r"(?i)(?:sync|broadcast|updat)\w* (?:\w+ )?weights\b|weight[ -](?:sync|update)",
    Phase.START_UP: r"(?i)loading (?:\w+ )?(?:checkpoint shards|model|weights)|initializ|failed to start|not up yet",
    Phase.ROLLOUT: r"Processed prompts|(?i:generating (?:rollouts|completions|sequences))",
}


@dataclass(frozen=True)
class Place:
    process: str | None = None
    host: str | None = None
    phase: Phase | None = None


class Whereabouts:
    def __init__(self, files: Sequence[LogFile]) -> None:
        self._files = files

    def place(self, event: Event) -> Place:
        process, host = identify(event)
        host = host or self._host_of(process)
        return Place(process, None if host in ("0.0.0.0", "127.0.0.1") else host, _phase(event, process))

    def _host_of(self, process: str | None) -> str | None:
        key = re.search(r"(?:pid|rank|task) \d+", process or "")
        return self._hosts.get(key[0]) if key else None

    @cached_property
    def _hosts(self) -> dict[str, str]:
        """The hosts by "rank N" and "pid N", from NCCL's lines, Ray's, and torchrun's table of failures."""
        hosts: dict[str, str] = {}
        for file in self._files:
            listed = ""
            for line in file.lines:
                if line.host:
                    hosts.setdefault(f"pid {line.pid}" if line.pid else line.label, line.host)
                    if rank := _HOST_OF_RANK.search(line.message):
                        hosts.setdefault(f"rank {rank[1]}", line.host)
                if "ray::" in line.message and (call := _REMOTE_CALL.search(line.message)):
                    hosts[f"pid {call['pid']}"] = call["host"]
                elif task := _SRUN_TASK.match(line.message):
                    hosts[f"task {task[2]}"] = task[1]
                elif line.message.startswith("host  "):
                    listed = line.message.rpartition(" ")[2]
                elif line.message.startswith("rank  ") and listed and (rank := re.search(r"\d+", line.message)):
                    hosts[f"rank {rank[0]}"] = listed
        return hosts


def identify(event: Event) -> tuple[str | None, str | None]:
    """Name the process, and its host if the event's own lines give it."""
    line, file = event.line, event.file
    own = [each.message[:4000] for each in (event.traceback.lines if event.traceback else [line])]
    calls = [call for text in own if "ray::" in text for call in _REMOTE_CALL.finditer(text)]
    is_report = line.writer in (Writer.LAUNCHER, Writer.KERNEL, Writer.RAY) or event.role is Role.KILL
    if is_report or (not line.label and event.grade is not Grade.SYMPTOM and not calls) or "died" in line.message:
        # A launcher names the process after its traceback; a name before it is that of an earlier command's.
        after = "\n".join(each.message[:4000] for each in file.lines[line.index : line.index + 13])
        around = file.context(line) if is_report else after if event.traceback else ""
        if victim := next(filter(None, map(_victim, (_table_entry(event), "\n".join(own), around))), None):
            return victim[0], victim[1] or line.host or None
    if calls:
        return _named(calls[-1].groupdict()), calls[-1]["host"]
    if event.traceback and not line.label:
        line = event.traceback.lines[0]  # SGLang names the process on the first line only
    if line.label:
        has_both = line.rank is not None and line.writer is Writer.WORKER
        return f"rank {line.rank}, {line.label}" if has_both else line.label, line.host or None
    if rank := _RANK_IN_TEXT.search(line.message, 0, 200):
        return f"rank {rank[1]}", line.host or None
    return named_by_file(file), line.host or None


def named_by_file(file: LogFile) -> str | None:
    found = _FILE_NAMES.search(file.name)
    return _named({"rank": found["rank"] or found["rank_too"], "pid": found["pid"]}) if found else None


def _table_entry(event: Event) -> str:
    """Find the process in torchrun's table of failures, which has its global rank and its host."""
    if found := _LAUNCHERS_PID.search(event.line.message, 0, 500):
        lines, ending = event.file.lines, f"(pid: {found[1] or found[2]})"
        for index in range(max(event.line.index - 3, 2), min(event.line.index + _LONGEST_TABLE, len(lines))):
            if lines[index].message.startswith("exitcode") and ending in lines[index].message:
                return "\n".join(line.message for line in lines[index - 2 : index + 1])
    return ""


def _victim(text: str) -> tuple[str | None, str | None] | None:
    for pattern in _VICTIMS if any(map(str.isdigit, text)) or "died" in text else ():
        if found := re.search(pattern, text):
            return _named(found.groupdict()), found.groupdict().get("host")
    return None


def _named(fields: dict[str, str | None]) -> str | None:
    for kind in ("rank", "task"):
        if number := fields.get(kind):
            return f"{kind} {int(number[:9])}"
    name, pid = fields.get("name"), fields.get("pid")
    return f"{name} (pid {pid})" if name and pid else name or (pid and f"pid {pid}")


def _phase(event: Event, process: str | None) -> Phase | None:
    file = event.file
    start = event.first_line.index
    steps = [each.line.index for each in file.milestones if each.kind in (Kind.STEP, Kind.SERVING)]
    last_step = max((index for index in steps if index < start), default=-1)
    # A message from native code comes just before the traceback that it causes.
    nearby = (file.traceback_of.get(line) for line in file.lines[start : start + 10])
    traceback = event.traceback or next(filter(None, nearby), None)
    phase = _phase_of_code(traceback, has_started=last_step >= 0) if traceback else None
    # Whoever reports the death, the phase is in the last words of the process that died.
    recent = [
        line
        for line in file.lines[max(start - 12, last_step, 0) : start]
        if line.label in ("", process, event.line.label)
    ]
    return phase or _phase_of_words([event.line, *reversed(recent)], has_started=last_step >= 0)


def _phase_of_code(traceback: Traceback, has_started: bool) -> Phase | None:
    functions = [frame.function for frame in traceback.frames]
    called = [name for line in traceback.code for name in re.findall(r"\.(\w+)\(", line.message[:300])]
    remote = [name for line in traceback.lines for name in re.findall(r"ray::\w+\.(\w+)\(\)", line.message[:1000])]
    names = "\n".join({*functions, *called, *remote})
    for phase, common in _PHASE_OF_CODE.items():
        patterns = (common, *(pattern for data in load_log_data() for pattern in data.phases.get(phase, ())))
        if any(re.search(pattern, names, re.MULTILINE) for pattern in patterns):
            # An engine loads its first weights with the code that later takes the trainer's.
            return Phase.WEIGHT_SYNC if phase is not Phase.START_UP and "load_weights" in names.split() else phase
    is_importing = "<module>" in functions[1:] or any(
        "Import" in each.name or "Module" in each.name for each in traceback.chain
    )
    return Phase.START_UP if not has_started and (is_importing or "__init__" in functions[:4] + remote) else None


def _phase_of_words(lines: list[Line], has_started: bool) -> Phase | None:
    for line in lines:
        has_started = has_started or "?it/s]" in line.message  # the training bar, before its first step
        for phase, pattern in _PHASE_OF_WORDS.items():
            if re.search(pattern, line.message[:500]) and not (phase is Phase.START_UP and has_started):
                return phase
    return None

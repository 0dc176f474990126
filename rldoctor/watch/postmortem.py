"""Add to the explanation of a job's death what only the live machine knows."""

import contextlib
import os
import signal
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..causes import load_catalogue
from ..core.findings import Evidence
from ..host.cgroup import read_cgroup
from ..host.kernel import recent_kernel_lines
from ..logs import Confidence, Diagnosis, Explanation, explain_text
from .supervisor import Exit

_BY_SIGNAL: dict[int, str] = {
    **dict.fromkeys((signal.SIGSEGV, signal.SIGILL, signal.SIGFPE, signal.SIGABRT), "native-crash"),
    signal.SIGKILL: "host-oom",
    signal.SIGBUS: "shm-exhausted",
    signal.SIGHUP: "terminal-hangup",
    signal.SIGTERM: "scheduler-kill",
    signal.SIGXCPU: "resource-limit",
    signal.SIGXFSZ: "resource-limit",
}


@dataclass(frozen=True)
class Baseline:
    """How things stood when the job started."""

    at: float
    oom_kills: int | None

    @classmethod
    def now(cls) -> "Baseline":
        return cls(time.time(), read_cgroup().oom_kills)


def with_machine_evidence(
    told: Explanation, ending: Exit, baseline: Baseline, log_files: Sequence[str], folders: Sequence[str]
) -> Explanation:
    """The machine is shared, so its records count only where the job's own output leaves the cause open."""
    said = told.root_cause
    if said and said.confidence == "high":
        return told
    left_open = said is None or said.cause == "unknown" or said.likely_causes or said.cause in _BY_SIGNAL.values()
    found = _from_the_kernel(ending, baseline, folders) if left_open or ending.signal else None
    if found is None and (said is None or said.cause == "unknown"):
        found = _from_a_full_disk(log_files, folders) or _from_the_signal(ending, baseline, folders)
        found = found or said or _unexplained(ending, folders)
    if found is None or found is said:
        return told
    return replace(told, root_cause=found, symptoms=[*([said] if said else []), *told.symptoms], timeline=())


def _new_oom_kills(baseline: Baseline) -> int | None:
    now = read_cgroup().oom_kills
    return None if now is None or baseline.oom_kills is None else now - baseline.oom_kills


def _from_the_kernel(ending: Exit, baseline: Baseline, folders: Sequence[str]) -> Diagnosis | None:
    lines = recent_kernel_lines(time.time() - baseline.at)
    logged = explain_text("\n".join(lines), "kernel log", cause_folders=folders).root_cause if lines else None
    if kills := _new_oom_kills(baseline):
        evidence = [Evidence(f"the cgroup's oom_kill counter rose by {kills} while the job ran")]
        if logged and logged.cause == "host-oom":
            return replace(logged, evidence=[*evidence, *logged.evidence])
        message = "The kernel killed a process in the job's control group for lack of host memory."
        return _diagnosis("host-oom", Confidence.HIGH, message, evidence, folders)
    may_be_ours = {"gpu-hardware", *(["host-oom"] if kills is None and ending.signal == signal.SIGKILL else [])}
    return replace(logged, confidence=Confidence.MEDIUM) if logged and logged.cause in may_be_ours else None


def _from_a_full_disk(log_files: Sequence[str], folders: Sequence[str]) -> Diagnosis | None:
    for path in log_files:
        with contextlib.suppress(OSError):
            if os.path.isfile(path) and not os.statvfs(path).f_bavail:
                message = "The disk under the job's log is full, so its last words may be lost."
                evidence = [Evidence(f"no space is left for {os.path.realpath(path)}")]
                return _diagnosis("disk-full", Confidence.MEDIUM, message, evidence, folders)
    return None


def _from_the_signal(ending: Exit, baseline: Baseline, folders: Sequence[str]) -> Diagnosis | None:
    if ending.signal not in _BY_SIGNAL:
        return None
    cause, evidence = _BY_SIGNAL[ending.signal], [Evidence(f"the job {ending.describe()}")]
    if cause == "host-oom" and _new_oom_kills(baseline) == 0:
        cause = "scheduler-kill"
        evidence.append(Evidence("the cgroup's oom_kill counter did not move, so it was not the kernel"))
    confidence = Confidence.MEDIUM if cause in ("native-crash", "terminal-hangup") else Confidence.LOW
    message = f"The job {ending.describe()}, and its output does not say why. This is the usual cause of that signal."
    return _diagnosis(cause, confidence, message, evidence, folders)


def _unexplained(ending: Exit, folders: Sequence[str]) -> Diagnosis:
    message = "The job failed, and its output shows no error. If it keeps other logs, run `rldoctor explain` on them."
    return _diagnosis("unknown", Confidence.LOW, message, [Evidence(f"the job {ending.describe()}")], folders)


def _diagnosis(
    cause_id: str, confidence: Confidence, message: str, evidence: Sequence[Evidence], folders: Sequence[str]
) -> Diagnosis:
    cause = load_catalogue(folders)[cause_id]
    return Diagnosis(cause_id, confidence, message, evidence, cause.fix, cause.title)

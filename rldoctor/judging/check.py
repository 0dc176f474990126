"""What a check is: what it is given, and what it returns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..children.probe import ProbeResult, run_probe
from ..children.workspace import Workspace
from ..core.deadline import Deadline
from ..core.findings import Finding, Severity, Status
from ..core.options import Level, Options
from ..host import Host
from ..host.gpus import Gpu
from ..host.interpreter import Interpreter
from ..host.visibility import VARIABLE
from ..job.allocation import allocated_gpus, job_gpus
from ..job.model import Job, Process
from ..job.rank_env import probed_process, rank_env
from ..job.values import known_variables


@dataclass(frozen=True)
class Outcome:
    """`summary` is one line: what was proven, or why nothing was."""

    summary: str
    findings: Sequence[Finding] = ()
    # Further keys for the check's JSON.
    data: Mapping[str, Any] = field(default_factory=dict)
    # Further lines for people, shown as they are, such as a chart.
    details: Sequence[str] = ()
    # What it comes to unless a finding says worse.
    baseline: Status = Status.PASS

    @classmethod
    def skip(cls, why: str, findings: Sequence[Finding] = ()) -> "Outcome":
        """Nothing was tested. Say why, and how to make the check run."""
        return cls(why, findings, baseline=Status.SKIP)

    @classmethod
    def error(cls, why: str, findings: Sequence[Finding] = ()) -> "Outcome":
        """The check itself broke or ran out of time, which says nothing of the job."""
        return cls(why, findings, baseline=Status.ERROR)

    @property
    def status(self) -> Status:
        raised = [Status(finding.severity) for finding in self.findings if finding.severity != Severity.INFO]
        return Status.worst([self.baseline, *raised])


@dataclass(frozen=True)
class Context:
    job: Job
    host: Host
    options: Options
    deadline: Deadline
    workspace: Workspace
    # Tells a waiting user what the check is doing now.
    progress: Callable[[str], None] = lambda text: None

    @property
    def python(self) -> Interpreter:
        return self.host.interpreter(self.job.python)

    def reaches(self, level: Level) -> bool:
        return self.options.level.includes(level)

    def gpus(self) -> list[Gpu]:
        """The job's GPUs within our own allocation. A probe may use those that are `usable`, and no others."""
        inventory = self.host.gpus()
        ours = allocated_gpus(inventory, self.host.environ)
        return [gpu for gpu in job_gpus(self.job, inventory) if gpu in ours]

    def probe_env(self, gpus: Sequence[Gpu] = (), process: Process | None = None) -> dict[str, str]:
        """The environment of that process's ranks (by default the trainer's), in which CUDA sees only these GPUs."""
        env = rank_env(self.job, process or probed_process(self.job))
        unknown = {name: text for name, text in self.host.environ.items() if name in env}
        return {**unknown, **known_variables(env), VARIABLE: ",".join(gpu.uuid for gpu in gpus)}

    def probe(
        self,
        name: str | Path,
        arguments: Mapping[str, Any],
        deadline: Deadline | None = None,
        env: Mapping[str, str] | None = None,
    ) -> ProbeResult:
        """Run a probe in the job's Python to its end. It sees no GPU unless `env` gives it some."""
        env = self.probe_env() if env is None else env
        return run_probe(self.workspace, self.job.python, name, arguments, env, deadline or self.deadline)


@dataclass(frozen=True)
class Check:
    id: str
    title: str
    run: Callable[[Context], Outcome]
    # The lowest level at which it runs.
    level: Level = Level.QUICK
    # It is skipped if one of these fails.
    needs: tuple[str, ...] = ()
    # It waits for these, whatever they find.
    after: tuple[str, ...] = ()

"""What a check is: what it is given, and what it returns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..children.probe import ProbeResult, run_probe
from ..children.workspace import Workspace
from ..core.deadline import Deadline
from ..core.findings import Finding, Severity, Status
from ..core.options import Level, Options
from ..host import Host
from ..host.gpus import Gpu
from ..host.interpreter import Interpreter
from ..host.visibility import VISIBLE_DEVICES
from ..job.allocation import allocated_gpus, job_gpus
from ..job.model import Job, Process
from ..job.rank_env import probed_process, rank_env
from ..job.values import known, known_variables

if TYPE_CHECKING:
    from ..models import Model
    from ..models.hub import Fetched

_HUB_S = 30


@dataclass(frozen=True)
class Outcome:
    """What a check returns. `summary` is one line: what was proven, or why nothing was."""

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
        """The outcome where nothing was tested. Say why, and how to make the check run."""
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

    def model(self, process: Process) -> "Model | None":
        """The model as the process will find it. None where it can't be read, or the script edits its config."""
        from ..models import is_edited

        model = self.model_named(process, known(process.model) or "")
        return None if model is None or is_edited(model, process) else model

    def model_named(self, process: Process, name: str) -> "Model | None":
        """Read a model from a folder or the hub's cache, as it is now; failing that, from the `hub_copy`."""
        from ..models.finder import model_for, read_model

        if model := model_for(process, name):
            return model
        copy = self.hub_copy(process, name)
        return read_model(name, copy.folder) if copy else None

    def hub_copy(self, process: Process, name: str) -> "Fetched | None":
        """Fetch a hub model's config and tokenizer into scratch, once for all checks.

        None below `full`, with `--skip model`, and where the process would not ask the hub.
        """
        if not self.reaches(Level.FULL) or "model" in self.options.skip:
            return None
        from ..models.hub import Fetched, fetch, will_ask_hub

        def probe(arguments: Mapping[str, Any], env: Mapping[str, str]) -> ProbeResult:
            self.progress(f"fetching the config and tokenizer of {name}")
            return self.probe("hub", arguments, self.deadline.within(_HUB_S, share=0.3), env)

        def get() -> Fetched:
            return fetch(name, self.workspace.folder("hub"), self.probe_env(process=process), probe)

        has_client = will_ask_hub(process, name) and self.python.package("huggingface-hub")
        return self.host.once(("hub", name), get) if has_client else None

    def probe_env(self, gpus: Sequence[Gpu] = (), process: Process | None = None) -> dict[str, str]:
        """The environment of that process's ranks (by default the trainer's), in which CUDA sees only these GPUs."""
        env = rank_env(self.job, process or probed_process(self.job))
        unknown = {name: text for name, text in self.host.environ.items() if name in env}
        return {**unknown, **known_variables(env), VISIBLE_DEVICES: ",".join(gpu.uuid for gpu in gpus)}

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

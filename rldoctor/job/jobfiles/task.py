"""What a job file starts, and how that becomes the launches that the frameworks' readers know."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from packaging.version import Version

from ...core.findings import Finding, Severity
from ..command import Command, Launch
from ..files import Files
from ..launchers import launches
from ..pieces import Text
from ..program import Argument, Span
from ..shell import Script
from ..values import Environment, Origin, Value

_UNSEEN = "the machine that runs the job may set it"
# Scripts take these for granted.
_EVERY_MACHINE_HAS = ("HOME", "USER", "PATH", "LD_LIBRARY_PATH", "PYTHONPATH", "CUDA_HOME")


@dataclass(frozen=True)
class Task:
    """One command, and the machines that it is given."""

    words: tuple[Argument, ...]
    env: Environment
    cwd: str
    # Completes "inside the container ...".
    container: str
    gpus: Value[int] | None = None  # on each node
    nodes: Value[int] | None = None
    files: Files = field(default_factory=Files)
    # Why variables that `env` lacks are likely to be set.
    env_uncertain: str = ""
    runtime_env: Environment = field(default_factory=dict)


@dataclass(frozen=True)
class JobFile:
    kind: str  # such as "a SkyPilot task"
    started_with: str  # the command that does start it
    tasks: Sequence[Task]
    findings: Sequence[Finding] = ()

    def launches(
        self, findings: list[Finding], installed: Callable[[str], Version | None], has_own_packages: bool
    ) -> list[Launch]:
        """The programs of all its tasks, which run side by side. What is noticed on the way is added to `findings`."""
        found: list[Launch] = []
        findings += self.findings
        for number, task in enumerate(self.tasks):
            script = Script([_command(task, number)])
            started = launches(
                script,
                installed,
                container=task.container if has_own_packages else None,
                remote=True,
                node=f"the machine of task {number}",
                gpus_per_node=task.gpus,
                allotted_nodes=task.nodes,
                runtime_env=task.runtime_env,
            )
            found += map(_in_unseen_environment, started)
            # What a script lacks here, such as a file or a variable, its machine may have.
            findings += [_at_most_a_warning(finding) for finding in script.findings if finding not in findings]
        return found


def in_bash(text: Text) -> tuple[Argument, ...]:
    """The command that runs this shell text."""
    script = Argument.of(text)
    return Argument("bash", script.file, script.line), Argument("-c"), script


def unknown_variables(why: str, *names: str) -> dict[str, Value[str]]:
    return {name: Value(None, Origin(name), why) for name in names}


def _command(task: Task, number: int) -> Command:
    env = {**unknown_variables(_UNSEEN, *_EVERY_MACHINE_HAS), **task.env}
    files = replace(task.files, anywhere=True)
    return Command(task.words, env, task.cwd, (Span(number, None),), files=files, env_uncertain=task.env_uncertain)


def _in_unseen_environment(launch: Launch) -> Launch:
    return replace(launch, command=replace(launch.command, env_uncertain=launch.command.env_uncertain or _UNSEEN))


def _at_most_a_warning(finding: Finding) -> Finding:
    return replace(finding, severity=Severity.WARN) if finding.severity is Severity.FAIL else finding

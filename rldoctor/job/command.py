"""The steps between a script and a Job: shell text becomes Commands, and launchers are peeled off to leave Launches."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from ..host.interpreter import Lock
from .files import Files, resolve
from .model import Endpoint, JobPath, Port
from .program import Argument, Extras, Lifetime, Span
from .values import Environment, Origin, Value


@dataclass(frozen=True)
class Command:
    """A simple command that the shell would run."""

    words: tuple[Argument, ...]
    env: Environment
    cwd: str | None  # None once it is unknown
    # When it runs: the span of the background job or called script that it is in, and so on inwards to its own.
    spans: tuple[Span, ...] = (Span(0, 0),)
    conditional: bool = False
    # For each condition that only running could decide, the way that it must go for this command to run.
    branches: frozenset[tuple[int, bool]] = frozenset()
    files: Files = field(default_factory=Files)
    stdin: Argument | None = None  # a here-document
    # Why variables that `env` lacks may be set after all, as after a `source` that could not be read.
    env_uncertain: str = ""

    @property
    def lifetime(self) -> Lifetime:
        return Lifetime(self.spans, self.branches)

    def resolve(self, path: str) -> str | None:
        return resolve(path, self.cwd)


@dataclass(frozen=True)
class Launch:
    """A program with its launchers peeled off, and what they add to it."""

    # "module" for `python -m X`, "script" for a Python file, "program" for anything else, such as `vllm` or `ray`.
    kind: str
    target: Argument
    arguments: tuple[Argument, ...]
    command: Command  # with the environment and folder that the program itself gets
    launchers: tuple[str, ...] = ()  # outermost first
    python: str | None = None
    ranks_per_node: Value[int] | None = None
    nodes: Value[int] | None = None
    master_addr: Value[str] | None = None
    ports: tuple[Port, ...] = ()
    calls: tuple[Endpoint, ...] = ()
    paths: tuple[JobPath, ...] = ()
    # From accelerate's config or flags; the names are those of `Training`.
    sharding: Value[str] | None = None
    offload_params: Value[bool] | None = None
    offload_optimizer: Value[bool] | None = None
    runtime_env: Environment = field(default_factory=dict)
    # What `ray job submit` reserves for the entry point itself, by "cpus" and "gpus".
    entrypoint_resources: Mapping[str, Value[str]] = field(default_factory=dict)
    container: str | None = None
    remote: bool = False
    # Where srun places it, if not on the script's own node. Launches on different nodes share no port or GPU.
    node: str | None = None
    gpus_per_node: Value[int] | None = None  # what Slurm or the job file is asked for
    allotted_nodes: Value[int] | None = None
    mixed_precision: Value[str] | None = None
    lock: Lock | None = None
    extras: Extras | None = None

    def runs_beside(self, other: "Launch") -> bool:
        """Whether the two are on the same node, and nothing stops one before the other starts."""
        return self.node == other.node and self.command.lifetime.overlaps(other.command.lifetime, surely=True)

    @property
    def has_own_packages(self) -> bool:
        """Those of this machine's Python, as they are now, may not be the ones that it loads."""
        return bool(self.container or self.command.files.reinstalled or self.lock)

    @property
    def origin(self) -> Origin:
        return Origin(self.target.text, self.target.file, self.target.line)

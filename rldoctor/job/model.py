"""The job that is about to start, as plain data."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from ..core.findings import Evidence, Finding, Word
from .files import Files
from .program import Program
from .settings import Settings
from .training import Training as Training
from .values import Environment, Origin, Value, known

if TYPE_CHECKING:
    from .command import Launch


class Role(Word):
    TRAINER = "trainer"
    SERVER = "server"
    RAY = "ray"
    OTHER = "other"


class PortUse(Word):
    HTTP = "HTTP"
    MASTER = "rendezvous"
    WEIGHT_GROUP = "weight-sync group"
    RAY = "Ray"
    OTHER = "listening"


class IfBusy(Word):
    FAILS = "fails"
    SHARES = "shares"  # it sets SO_REUSEPORT, so it splits the traffic with a holder that did too
    MOVES = "moves"  # it picks another port, or carries on without


@dataclass(frozen=True)
class Port:
    """A port that a process will listen on, on this node."""

    number: Value[int]
    use: PortUse
    # What to paste to move it, with `{port}` for the new number. Empty where this release has no way to.
    move: str = ""
    # The variable that moves it, where setting that alone is enough.
    variable: str | None = None
    host: str = "0.0.0.0"
    if_busy: IfBusy = IfBusy.FAILS
    # Other nodes dial it, so it must be the same on all, and only the first node binds it.
    agreed_by_nodes: bool = False
    guess: bool = False
    # `ray job submit` calls it.
    is_dashboard: bool = False


class Service(Word):
    ROLLOUT = "rollout server"
    RAY_DASHBOARD = "Ray dashboard"
    REWARD = "reward server"


@dataclass(frozen=True)
class Endpoint:
    """An HTTP address that a process will call."""

    url: Value[str]
    service: Service = Service.ROLLOUT
    client: str = "requests"
    started_by_job: bool = False
    guess: bool = False
    # The settings for its host and port, where it has such besides one for the whole address.
    host_setting: Origin | None = None
    port_setting: Origin | None = None
    # The port of the weight-sync group with this server, where a trainer has one for each of several.
    group_port: Port | None = None


class PathUse(Word):
    MODEL = "model"
    DATA = "data"
    SCRIPT = "script"
    CHECKPOINT = "checkpoint"  # one to resume from
    OUTPUT = "output"  # a folder that the job makes and writes to

    @property
    def cause_if_missing(self) -> str:
        """The one that `explain` would name from the job's log."""
        return "model-access" if self is PathUse.MODEL else "path-missing"


@dataclass(frozen=True)
class JobPath:
    """A local path, as written; relative ones start at the process's `cwd`."""

    path: Value[str]
    use: PathUse


@dataclass(frozen=True)
class Engine:
    """A rollout engine: a server of its own, or one inside a trainer."""

    kind: str = "vllm"  # or "sglang"
    tp: Value[int] | None = None
    pp: Value[int] | None = None
    dp: Value[int] | None = None
    executor: Value[str] | None = None
    memory_utilization: Value[float] | None = None
    max_model_len: Value[int] | None = None
    dtype: Value[str] | None = None
    quantization: Value[str] | None = None
    kv_cache_dtype: Value[str] | None = None
    sleep_mode: Value[bool] | None = None
    # It shares its GPUs with the training that the same process does.
    colocated: bool = False
    # Settings that change its memory or the model's shape in ways that no field here holds.
    unmodelled: tuple[Origin, ...] = ()
    # Whether it gives its memory up while training runs, where another setting than `sleep_mode` decides that.
    frees_memory: Value[bool] | None = None
    kv_cache_bytes: Value[str] | None = None  # as written, such as "512M"
    # The framework's own rules hold `max_model_len` against the model.
    has_own_length_rules: bool = False
    # The framework turns torch's expandable segments off for the engine, whatever the job's variables say.
    expandable_segments_off: bool = False


@dataclass(frozen=True)
class NoPipeline:
    """A framework's refusal of pipeline parallelism for rollouts, whichever engine is installed."""

    message: str  # with `{pp}` for the size
    certain: bool = True
    evidence: tuple[Evidence, ...] = ()
    # It has a setting for it, which must stay at 1.
    is_a_setting: bool = False
    # The setting can be forced in, and then nothing reads it.
    ignored: bool = False

    @classmethod
    def for_lack_of_an_option(cls, who: str) -> "NoPipeline":
        return cls(f"{who} has no pipeline-parallel option, so it can't start with PP {{pp}} on any vLLM release.")


class SyncProtocol(Word):
    """An engine's protocol, or with a framework's id as its value, that framework's own."""

    VLLM_NATIVE = "vllm-native"
    SGLANG = "sglang"

    @classmethod
    def _missing_(cls, value: object) -> "SyncProtocol":
        member = str.__new__(cls, value)
        member._name_, member._value_ = str(value).upper(), str(value)
        return member


@dataclass(frozen=True)
class WeightSync:
    """How a trainer sends weights to its engines, or how a server takes them."""

    protocol: SyncProtocol
    group_port: Port | None = None
    backend: Value[str] | None = None
    group_size: Value[int] | None = None
    cuda_ipc: bool = False
    # The group is vLLM's stateless one, and not torch's.
    vllm_group: bool = False
    # The server binds the group's port, which its trainer picks.
    server_binds: bool = False
    # The trainer turns torch's expandable segments off for the sync, whatever its variables say.
    expandable_segments_off: bool = False


@dataclass(frozen=True)
class Process:
    """One launched program, with all the ranks that its launcher starts."""

    name: str
    role: Role
    origin: Origin
    env: Environment
    cwd: str | None = None
    framework: str | None = None  # its id
    gpus: Value[int] | None = None  # on each node
    nodes: Value[int] | None = None
    master_addr: Value[str] | None = None
    ports: tuple[Port, ...] = ()
    calls: tuple[Endpoint, ...] = ()
    paths: tuple[JobPath, ...] = ()
    model: Value[str] | None = None
    engine: Engine | None = None
    training: Training | None = None
    sync: WeightSync | None = None
    # Ray's placement groups: for each, the GPUs of every bundle, which must fit on one node.
    placement_groups: tuple[tuple[float, ...], ...] = ()
    # Variables that the job hands to Ray's workers through its runtime environment.
    runtime_env: Environment = field(default_factory=dict)
    # It runs on other machines, as a Ray job sent to a remote head does, so this one's state says nothing of it.
    remote: bool = False
    # It may not run at all: it stands behind a condition that only running could decide.
    conditional: bool = False
    # How to write a field of the Engine that the job leaves out. One that is missing here can't be set.
    engine_keys: Mapping[str, str] = field(default_factory=dict)
    no_pipeline: NoPipeline | None = None
    # The distributions that it loads, besides its framework, its engine, torch and transformers.
    loads: tuple[str, ...] = ()
    # A server that its framework's examples list in one file with the trainer, to be started in another terminal.
    may_be_started_apart: bool = False
    # It looks names of models up on ModelScope, and not on the Hugging Face hub.
    uses_modelscope: bool = False
    # Why its settings could not be read.
    unread: str = ""
    # It takes its GPUs from Ray.
    uses_ray: bool = False
    # Its own settings name a Ray cluster that is up already.
    joins_ray: bool = False
    # What `ray job submit` reserves for the entry point itself, by "cpus" and "gpus".
    entrypoint_resources: Mapping[str, Value[str]] = field(default_factory=dict)
    # What Slurm or the job file is asked for on each node, and the nodes that a job file asks for.
    allotted_gpus: Value[int] | None = None
    allotted_nodes: Value[int] | None = None
    # Why variables that `env` lacks may be set after all, as after a `source` that could not be read.
    env_uncertain: str = ""
    # What earlier steps of the script do to the files that it will find.
    files: Files = field(default_factory=Files, repr=False)
    # What it runs, and the framework's own keys. A job that is described by flags alone has neither.
    program: Program | None = field(default=None, repr=False)
    settings: Settings | None = field(default=None, repr=False, compare=False)
    # The readers' working copy, kept for plug-ins of 0.1. It stays behind when the Job goes to another node.
    launch: "Launch | None" = field(default=None, repr=False, compare=False)

    @property
    def container(self) -> str | None:
        return self.program.container if self.program else None

    @property
    def has_own_packages(self) -> bool:
        """Whether it may load other packages than those that this machine's Python has now."""
        return bool(self.container or self.files.reinstalled or (self.program and self.program.lock))

    @property
    def doubt(self) -> str:
        """Why it may not run as it was read; empty if it will."""
        if self.conditional:
            return "it stands behind a condition that only running could decide"
        step = self.files.updated_by
        return step and f"the script first runs `{step}`, which may change the files that were read"

    @property
    def needs_ray(self) -> bool:
        """Whether it is a Ray node, or it or its engine takes GPUs from one."""
        executor = known(self.engine.executor) if self.engine else None
        return self.role is Role.RAY or self.uses_ray or executor == "ray"

    def launched_by(self, launcher: str) -> bool:
        return self.program is not None and launcher in self.program.launchers

    @property
    def spans_nodes(self) -> bool:
        return self.nodes is not None and known(self.nodes) != 1


@dataclass(frozen=True)
class Job:
    """The processes that a command or a script starts.

    Without a recognised command, `processes` holds one that stands for the flags and the environment.
    """

    processes: tuple[Process, ...]
    python: str
    recognised: bool = False
    # The image, where the command runs in a container, so that this machine's packages are not the job's.
    container: str | None = None
    # What the readers themselves noticed, such as line ends that bash will choke on.
    findings: tuple[Finding, ...] = ()
    # Numbers among the arguments of unknown background programs, any of which may be a port that they serve.
    other_ports: frozenset[int] = frozenset()
    # The script runs `ray get-auth-token`, or something else that names Ray's token.
    handles_ray_token: bool = False
    # It hands `ray start` to a program that we don't follow, such as ssh.
    adds_ray_nodes: bool = False
    # Set where our own reader broke or ran out of time on the command or script.
    unread_because: str | None = None
    # For a job file, whose job never runs on this machine, its kind: "a SkyPilot task".
    elsewhere: str = ""

    @property
    def local_processes(self) -> list[Process]:
        return [process for process in self.processes if not process.remote]

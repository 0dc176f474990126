"""What a rollout server is, as far as GET requests tell. Nothing that it says is taken on trust."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from packaging.version import InvalidVersion, Version

from ..core.text import count, one_line

if TYPE_CHECKING:
    from .protocol import Protocol
    from .web import Client

_MOST_WORKERS = 1 << 16


@dataclass(frozen=True)
class Kind:
    """A kind of rollout server. A framework with one of its own has a subclass as `SERVER` in its `sync` part."""

    title: str
    # How a `WeightSync` names its protocol, and the distribution that the server comes with.
    protocol: str
    package: str
    # Completes "the trainer calls ...".
    routes: str
    # It hosts the group's rendezvous and answers before it acts, so an error ends its worker behind a 200.
    leads: bool = False

    def __str__(self) -> str:
        return self.title

    def recognise(self, client: "Client") -> "Server | None":
        """Find out by GET requests whether the server is of this kind. Raises NoReply."""
        raise NotImplementedError

    def command(self, model: str, host: str | None, port: int) -> str:
        """Spell the command that starts one. `model` is quoted already."""
        raise NotImplementedError

    def speak(self, server: "Server", *, has_gpu: bool, is_local: bool) -> "Protocol | str":
        """Choose the protocol for sending weights to it, or say why there is none, as it follows its name."""
        raise NotImplementedError

    def clash(self, server: "Server", trainer: Version) -> tuple[int, str] | None:
        """Find why a trainer of that release can't talk to it: the HTTP status that it gets, and the evidence."""
        return None

    def throwaway_arguments(self, version: Version | None, tp: int, share: str, context: int) -> list[str] | None:
        """List what starts one in the job's Python, before `--model`, `--host`, `--port` and `--dtype`.

        None where plain vLLM stands in for it.
        """
        return None


def address_flags(host: str | None, port: int) -> str:
    return f"--host {host} --port {port}" if host else f"--port {port}"


@dataclass(frozen=True)
class Server:
    """What a running server tells of itself. None is unknown."""

    kind: Kind
    version: Version | None = None
    world_size: int | None = None
    model: str | None = None  # what it loaded
    served_name: str | None = None  # what a request calls it
    dtype: str | None = None
    quantization: str | None = None
    # The tokens of prompt and completion together, beyond which it refuses a request.
    context: int | None = None
    # vLLM's weight-transfer backend; empty where it has none.
    backend: str | None = None
    # The routes and request fields that it has, of those that only some releases or settings bring.
    features: frozenset[str] = frozenset()
    settings: Mapping[str, Any] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return f"{self.kind} {self.version}" if self.version else str(self.kind)

    def describe(self) -> str:
        return self.name + (f" with {count(self.world_size, 'worker')}" if self.world_size else "")

    def before(self, release: str) -> bool:
        """A release candidate counts as its release, and an unknown version as the newest."""
        return self.version is not None and Version(self.version.base_version) < Version(release)


def text_of(value: object) -> str | None:
    return one_line(value, 500) or None if isinstance(value, str) else None


def section_of(value: object, *path: str | int) -> Mapping[str, Any]:
    """The object at that path in a JSON value, or an empty one."""
    for step in path:
        if isinstance(step, int):
            value = value[step] if isinstance(value, list) and len(value) > step else None
        else:
            value = value.get(step) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def size_of(value: object, most: int = _MOST_WORKERS) -> int | None:
    return value if type(value) is int and 1 <= value <= most else None


def version_of(value: object) -> Version | None:
    """A build from a checkout without tags calls itself 0.0 or 0.1, which says nothing."""
    try:
        version = Version((text_of(value) or "").partition("+")[0])
    except InvalidVersion:
        return None
    return version if version >= Version("0.2") else None

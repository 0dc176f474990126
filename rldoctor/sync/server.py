"""What a rollout server is, as far as GET requests tell. Nothing that it says is taken on trust."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from packaging.version import InvalidVersion, Version

from ..core.findings import Word
from ..core.text import count, one_line

_MOST_WORKERS = 1 << 16


class Kind(Word):
    TRL = "TRL's server"
    VLLM = "vLLM"
    SGLANG = "SGLang"


@dataclass(frozen=True)
class Server:
    """None is unknown."""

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

"""What the user asked of `check`, from flags and rldoctor.toml alike."""

from dataclasses import dataclass

from .findings import Word


class Level(Word):
    STATIC = "static"
    QUICK = "quick"
    FULL = "full"

    def includes(self, other: "Level") -> bool:
        order = list(Level)
        return order.index(self) >= order.index(other)


@dataclass(frozen=True)
class Options:
    """What a run is asked to do. Each field is the flag of the same name; repeatable flags are in the plural."""

    command: tuple[str, ...] = ()
    script: str | None = None
    level: Level = Level.FULL
    only: tuple[str, ...] = ()
    skip: tuple[str, ...] = ()
    python: str | None = None
    ports: tuple[int, ...] = ()
    server: str | None = None
    broadcast: bool = False
    wait: float = 0.0
    model: str | None = None
    gpus: int | None = None
    tp: int | None = None
    pp: int | None = None
    executor: str | None = None
    gpu_memory: int | None = None  # bytes
    logs: tuple[str, ...] = ()
    strict: bool = False
    timeout: float | None = None
    cluster: str | None = None
    # The job may be running already, as when a hook is called before each of its steps.
    mid_job: bool = False
    ignore: tuple[str, ...] = ()  # cause ids
    cause_folders: tuple[str, ...] = ()
    rehearse: bool = False
    baseline: str | None = None

    def selects(self, check: str) -> bool:
        """Whether `only` and `skip` leave that check in."""
        return check not in self.skip and (not self.only or check in self.only)

    @property
    def time_limit(self) -> float:
        return self.timeout or (600.0 if self.level is Level.FULL else 60.0) + self.wait

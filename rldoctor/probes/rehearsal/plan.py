"""What the doctor tells a rehearsal about the job."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any


@dataclass
class Plan:
    scratch: str
    cwd: str
    kind: str  # "module", "script" or "program"
    target: str
    arguments: list[str]
    # The file of each framework's rehearsal that is to be prepared.
    parts: list[str] = field(default_factory=list)
    # None where no reader knew the program.
    framework: str | None = None
    launchers: list[str] = field(default_factory=list)
    # The commands that training frameworks install.
    trainer_commands: list[str] = field(default_factory=list)
    # The ranks that the launcher starts on all nodes; None is unknown.
    world_size: int | None = 1
    # The free GPUs that this process can see.
    gpus: int = 0
    # Whether to try a real rollout engine.
    engine: bool = True
    # Whether this is a second run, with more rows and tokens, to see if an error came of their want.
    fuller: bool = False
    # The job's own rollout servers, each with its framework, kind, target and arguments.
    servers: list[dict[str, Any]] = field(default_factory=list)
    # What earlier steps of the script would have made.
    folders: list[str] = field(default_factory=list)
    files: dict[str, str] = field(default_factory=dict)

"""Facts about this machine. They are read lazily and once, and never judged here."""

import importlib.util
import sys
import threading
from collections.abc import Callable, Hashable, Mapping
from typing import Any, TypeVar, cast

from ..children.probe import run_probe
from ..children.workspace import Workspace
from ..core.deadline import Deadline
from .addresses import Lookup, look_up
from .gpus import GpuInventory, inventory_from
from .interpreter import MODULES, Interpreter

T = TypeVar("T")


class Host:
    def __init__(self, environ: Mapping[str, str], workspace: Workspace, deadline: Deadline) -> None:
        self.environ = environ
        self._workspace = workspace
        self._deadline = deadline
        self._locks: dict[Hashable, threading.Lock] = {}
        self._facts: dict[Hashable, Any] = {}

    def once(self, key: Hashable, read: Callable[[], T]) -> T:
        """Read a fact once, so that checks that ask for it side by side share one reading."""
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._facts:
                self._facts[key] = read()
            return cast(T, self._facts[key])

    def interpreter(self, executable: str) -> Interpreter:
        return self.once(("interpreter", executable), lambda: self._read_interpreter(executable))

    def gpus(self) -> GpuInventory:
        return self.once("gpus", self._read_gpus)

    def look_up(self, name: str) -> Lookup:
        return self.once(("name", name), lambda: look_up(name, self._deadline))

    def _read_interpreter(self, executable: str) -> Interpreter:
        deadline = self._deadline.within(20, share=0.5)
        result = run_probe(self._workspace, executable, "interpreter", {"modules": MODULES}, self.environ, deadline)
        if facts := result.last("interpreter"):
            return Interpreter(executable, tuple(facts["version"]), tuple(facts["path"]), facts["folders"])
        return Interpreter(executable, problem=f"{executable} could not be asked for its packages: {result.problem}")

    def _read_gpus(self) -> GpuInventory:
        spec = importlib.util.find_spec("pynvml")
        if spec is None:
            return GpuInventory(problem="nvidia-ml-py is not installed beside rldoctor")
        # Without persistence mode, a healthy driver can take some seconds a card to wake.
        deadline = self._deadline.within(30, share=0.6)
        arguments = {"pynvml": spec.origin}
        return inventory_from(run_probe(self._workspace, sys.executable, "nvml", arguments, self.environ, deadline))

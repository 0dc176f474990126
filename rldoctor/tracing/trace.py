"""The trace of one process's program."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ..host.interpreter import Interpreter
from ..job.files import resolve
from ..job.model import Process
from ..job.program import Argument
from ..job.values import known
from .dataclass_parser import DataclassParser
from .library import STAND_INS, StandIn
from .methods import call_method
from .modules import Modules
from .parsers import Parser, Refused
from .state import Miss, Raises, TooLong
from .values import UNKNOWN, Call, Foreign, Items, Method, Module, Place, Result, Table, Unknown

# Enough for a project's own files. A vendored framework is read only in part, unless more room is given.
ROOM = 250_000
_STEPS_FOR_A_CALL = 20_000
_PARSERS: dict[str, StandIn] = {
    "argparse.ArgumentParser": Parser,
    "transformers.HfArgumentParser": DataclassParser,
    "transformers.hf_argparser.HfArgumentParser": DataclassParser,
}
# Calls after which a package may be found that is not there now.
_CHANGE_IMPORTS = ("sys.path.", "sys.modules.__set", "sys.modules.setdefault", "sys.modules.update", "sys.meta_path.")
_START_PROGRAMS = ("subprocess.", "os.system", "pip.")


class Trace(Modules):
    """Follows nothing until `run` or `load` is called. `stand_ins` may be added to before that."""

    def __init__(self, process: Process, python: Interpreter | None, room: int = ROOM) -> None:
        super().__init__(process.files, python, _roots(process, python), room)
        self.process, self.python, self.cwd = process, python, process.cwd
        self.stand_ins = STAND_INS | _PARSERS
        self.refusals: list[Refused] = []
        self.failed_lookups: list[Miss] = []
        self.entry: Module | None = None
        # Whether the entry point was left before its end.
        self.cut_short = False
        variables = {**process.env, **process.runtime_env}
        self.environ = Table({name: UNKNOWN if one.value is None else one.value for name, one in variables.items()})
        self.environ.open = bool(process.env_uncertain)
        if "PYTHONPATH" in variables and known(variables["PYTHONPATH"]) is None:
            self.imports_unsure = "PYTHONPATH is not known"
        self._steps = room // 2
        self._system = self.packages["sys"] = Foreign("sys")
        self.packages["typing"] = Foreign("typing", attributes=Table(TYPE_CHECKING=False))
        words = (process.program.target, *process.program.arguments) if process.program else ()
        self._system.attributes["argv"] = Items(map(_word, words))

    @property
    def argv(self) -> Any:
        return self._system.attributes["argv"]

    def resolve(self, path: str) -> str | None:
        """The absolute path; None where the program's folder is not known."""
        return resolve(path, self.cwd)

    def folder_of(self, package: str) -> Path | None:
        """The source of one of the packages that a job's Python is asked for, or of the project's own copy of it."""
        own = (Path(root, package) for root in self.roots if self.exists(os.path.join(root, package, "__init__.py")))
        return next(own, None) or (self.python.folder(package) if self.python else None)

    def aside(self) -> "Trace":
        """A trace of its own for a framework's files, which follows no import and adds nothing to this one."""
        other = Trace(self.process, self.python)
        other.roots.clear()
        return other

    def run(self, file: str | None = None) -> None:
        """Follow the entry point, once. Without `file`, only if it is one of the project's own."""
        program = self.process.program
        if self.entry or program is None or program.target.why_unknown or program.kind == "program":
            return
        target, package = program.target.text, ""
        if file is None and program.kind == "module":
            stems = [os.path.join(root, *target.split(".")) for root in self.roots]
            file = next(filter(self.exists, (f"{stem}{end}" for stem in stems for end in (".py", "/__main__.py"))), "")
            package = target if file.endswith("/__main__.py") else target.rpartition(".")[0]
        file = self.resolve(target) if file is None else file
        if not file or not self.exists(file):
            return
        self.entry, self.cut_short = Module("__main__", file), True
        with self._limited(self._steps):
            if package:
                self.import_module(package, Place(file, 0))
            try:
                self.run_module(self.entry, package)
            except Raises:
                if not self.may_have_ended:
                    raise
            self.cut_short = self.entry.tree is None
        self.failed_lookups = list(self.misses)

    def load(self, file: str) -> Module:
        """Follow a file that a framework loads by its path, such as one with a reward function."""
        module = Module(f"<{file}>", file)
        with self._limited(self._steps):
            self.run_module(module, "")
        return module

    def load_module(self, name: str, place: Place) -> Any:
        """Follow a module that a framework imports by its name."""
        with self._limited(self._steps):
            return self.import_module(name, place)
        return UNKNOWN

    def try_call(self, function: Any, call: Call) -> Any:
        """What a function of the program gives for these arguments. Raises Raises where it surely does not return."""
        self.steps_left, self.may_have_ended, recorded = _STEPS_FOR_A_CALL, False, len(self.results)
        try:
            return self.call(function, call)
        except (TooLong, RecursionError):
            return UNKNOWN
        finally:
            del self.results[recorded:]

    def calls(self, package: str, *names: str) -> list[Result]:
        return [result for result in self.results if result.is_call(package, *names)]

    @contextmanager
    def _limited(self, steps: int) -> Iterator[None]:
        self.steps_left, self.may_have_ended = steps, False
        with suppress(Raises, TooLong, RecursionError):
            yield

    def call_method(self, method: Method, call: Call) -> Any:
        return call_method(self, method, call)

    def call_foreign(self, function: Foreign, call: Call) -> Any:
        path = function.path
        if path in self.stand_ins and (value := self.stand_ins[path](self, call)) is not NotImplemented:
            return value
        installs = path.startswith(_START_PROGRAMS) and "install" in _texts(call)
        if installs or path.startswith(_CHANGE_IMPORTS):
            self.imports_unsure = self.imports_unsure or f"{call.place} changes what Python can import"
        return self.record(function, call)

    def set_attribute(self, owner: Any, name: str, value: Any) -> None:
        super().set_attribute(owner, name, value)
        if owner is self._system and name == "path":
            self.imports_unsure = self.imports_unsure or "the program changes where Python looks"


def _word(argument: Argument) -> str | Unknown:
    return Unknown(argument.text) if argument.why_unknown else argument.text


def _texts(call: Call) -> str:
    """The command of a call that starts a program. One that is not known may install something."""
    command = call.argument(0, "args")
    words = command if isinstance(command, Items) else [command]
    return " ".join(word for word in words if isinstance(word, str)) or "install"


def _roots(process: Process, python: Interpreter | None) -> list[str]:
    """Where Python looks for the project's own modules: beside the entry point, on PYTHONPATH, and in its install."""
    program, variables = process.program, {**process.env, **process.runtime_env}
    script = resolve(program.target.text, process.cwd) if program and program.kind == "script" else None
    listed = (known(variables.get("PYTHONPATH")) or "").split(":") if "PYTHONPATH" in variables else []
    first = os.path.dirname(os.path.realpath(script)) if script and "\0" not in script else "."
    # Ray puts the current folder on its workers' path, and so do accelerate with DeepSpeed and DeepSpeed's launcher.
    adds_here = process.uses_ray or any(map(process.launched_by, ("ray job submit", "accelerate", "deepspeed")))
    folders = [resolve(folder, process.cwd) for folder in (first, *listed, *["."] * adds_here)]
    installed: Mapping[str, None] = dict.fromkeys(python.search_path if python and process.cwd else ())
    folders += [folder for folder in installed if f"{folder}/".startswith(f"{process.cwd}/") and "/lib" not in folder]
    return [folder for folder in dict.fromkeys(folders) if folder and "\0" not in folder and "-packages" not in folder]

"""What a framework's reader is, and the parts that readers share."""

import math
import os
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from packaging.version import Version

from ...core.errors import InputError
from ...core.frameworks import Framework
from ...host.interpreter import Interpreter
from ..command import Launch
from ..model import JobPath, PathUse, Process, Role
from ..program import Argument, Program
from ..values import Origin, Value
from ..yamlfile import YamlFile, parse_yaml
from .definitions import Definitions, Source
from .project import first_folders, module_file, own_code
from .source import text_of

T = TypeVar("T")
U = TypeVar("U")
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_LIBRARIES = re.compile(r"-packages|/lib/python")
_DATA_SUFFIXES = (".parquet", ".json", ".jsonl", ".csv", ".py")


class Installed:
    """The packages of one interpreter, asked only when needed. None stands for one that is out of sight."""

    def __init__(self, python: Callable[[], Interpreter | None]) -> None:
        self._python = python
        self._definitions: dict[tuple[str, str | None, tuple[str, ...]], Definitions] = {}

    def version(self, package: str) -> Version | None:
        python = self._python()
        return python.version(package) if python else None

    def folders(self, launch: Launch) -> tuple[str, ...]:
        """List all the folders that the program imports from."""
        python = self._python()
        return (*first_folders(launch), *(python.search_path if python else ()))

    def entry_file(self, launch: Launch) -> str | None:
        """Find the file that holds the program; None where it is not on this machine."""
        if launch.kind == "module":
            return module_file(launch.target.text, self.folders(launch))
        file = None if launch.target.why_unknown else launch.command.resolve(launch.target.text)
        return file if file and launch.kind == "script" and os.path.isfile(file) else None

    def own_code(self, launch: Launch, framework: Path | None = None) -> tuple[str, ...]:
        """List the entry point and the project's modules that it imports, but for those in the framework's folder."""
        return own_code(self.entry_file(launch), self.own_folders(launch), str(framework) if framework else None)

    def own_folders(self, launch: Launch) -> list[str]:
        """List the folders that hold the project's own modules."""
        # A project is often installed as editable, and then found from its root or from above its entry point too.
        cwd, entry = launch.command.cwd, self.entry_file(launch)
        above = [str(folder) for folder in Path(entry).parents if folder.is_relative_to(cwd)] if entry and cwd else []
        on_path = [folder for folder in self.folders(launch) if not _LIBRARIES.search(folder)]
        return [*on_path, *filter(None, [cwd]), *above[1:]]

    def definitions(self, source: Source, launch: Launch, assume: str | None = None) -> Definitions:
        folders = first_folders(launch)
        key = (source.package, assume, folders)
        if key not in self._definitions:
            self._definitions[key] = Definitions(source, self._python(), assume, folders)
        return self._definitions[key]


def launched(launch: Launch, name: str, role: Role) -> Process:
    """All that the launchers say of a program, for its reader to add to."""
    return Process(
        name,
        role,
        launch.origin,
        launch.command.env,
        launch.command.cwd,
        gpus=launch.ranks_per_node,
        nodes=launch.nodes,
        master_addr=launch.master_addr,
        ports=launch.ports,
        calls=launch.calls,
        paths=launch.paths,
        runtime_env=launch.runtime_env,
        remote=launch.remote,
        conditional=launch.command.conditional,
        entrypoint_resources=launch.entrypoint_resources,
        allotted_gpus=launch.gpus_per_node,
        allotted_nodes=launch.allotted_nodes,
        env_uncertain=launch.command.env_uncertain,
        files=launch.command.files,
        program=Program(
            launch.kind,
            launch.target,
            launch.arguments,
            launch.launchers,
            launch.python,
            launch.container,
            launch.node,
            launch.command.lifetime,
            launch.lock,
            launch.extras,
        ),
        launch=launch,
    )


def named_only(launch: Launch, framework: Framework) -> Process:
    """Describe the trainer of a framework whose settings no reader knows."""
    process = launched(launch, f"{framework.title} trainer", Role.TRAINER)
    return replace(process, framework=framework.id, unread=f"rldoctor does not read {framework.title}'s settings")


def entry_imports(launch: Launch, installed: Installed, pattern: str) -> bool:
    """Whether the program is a module that matches the pattern, or its file imports one."""
    entry = installed.entry_file(launch) if launch.kind != "program" else None
    imported = re.search(rf"^\s*(?:from|import) +(?:{pattern})\b", text_of(entry), re.M) if entry else None
    return bool(imported or re.search(rf"(?:^|\.)(?:{pattern})\b", module_of(launch)))


def module_of(launch: Launch) -> str:
    """The dotted name of `python -m a.b` and of `python a/b.py`; empty for anything else."""
    if launch.kind == "program":
        return ""
    text = launch.target.suffix if launch.target.why_unknown else launch.target.text
    return text if launch.kind == "module" else os.path.normpath(text).removesuffix(".py").replace("/", ".")


def runs(launch: Launch, *modules: str) -> bool:
    return any(f".{module_of(launch)}".endswith(f".{module}") for module in modules)


def subcommand(launch: Launch, program: str, *modules: str) -> tuple[str, tuple[Argument, ...]] | None:
    """`serve` and its arguments, for `vllm serve ...` and for the modules that stand behind that program."""
    named = launch.kind == "program" and launch.target.basename == program
    if launch.arguments and (named or runs(launch, *modules)):
        return launch.arguments[0].text, launch.arguments[1:]
    return None


def source_file(launch: Launch) -> str:
    """The file that holds the program, as a path from its folder."""
    return launch.target.text if launch.kind == "script" else launch.target.text.replace(".", "/") + ".py"


def read_file(launch: Launch, path: str) -> str:
    """As the program would find it, also where the script itself writes it. Raises InputError."""
    resolved = launch.command.resolve(path)
    if resolved is None:
        raise InputError(f"{path}: the folder that it starts from is not known")
    return launch.command.files.read(resolved)


def read_config(launch: Launch, path: Value[str]) -> YamlFile:
    """Raises InputError."""
    if path.value is None:
        raise InputError(f"{path.origin.setting} names a file that is not known: {path.why_unknown}")
    return parse_yaml(read_file(launch, path.value), path.value)


def product(setting: str, *factors: Value[int] | None) -> Value[int] | None:
    """Named after the first factor that the user set, where only one is above 1."""
    present = [factor for factor in factors if factor is not None]
    if unknown := next((factor for factor in present if factor.value is None), None):
        return unknown
    telling = [factor for factor in present if factor.value != 1] or present[:1]
    if len(telling) <= 1:
        return next(iter(telling), None)
    first = telling[0].origin
    return Value(math.prod(factor.value or 0 for factor in telling), Origin(setting, first.file, first.line))


def total(*terms: Value[int] | None) -> Value[int] | None:
    """None if any term is absent."""
    present = [term for term in terms if term is not None]
    if len(present) < len(terms):
        return None
    if unknown := next((term for term in present if term.value is None), None):
        return unknown
    first = min(present, key=lambda term: term.origin.default).origin
    setting = " + ".join(term.origin.setting for term in present)
    parts = tuple((term.origin, term.value or 0) for term in present)
    return Value(sum(term.value or 0 for term in present), replace(first, setting=setting, parts=parts))


def implied(launch: Launch, setting: str, value: T) -> Value[T]:
    """What the program does by itself."""
    return Value(value, Origin(setting, launch.target.file, launch.target.line, default=True))


def derived(source: Value[T] | None, convert: Callable[[T], U]) -> Value[U] | None:
    if source is None:
        return None
    return Value(None if source.value is None else convert(source.value), source.origin, source.why_unknown)


def local_paths(launch: Launch, use: PathUse, values: Iterable[Value[str] | None]) -> tuple[JobPath, ...]:
    """Those that are paths, and not names on a hub or addresses."""
    return tuple(JobPath(value, use) for value in values if value and value.value and _is_path(launch, value.value))


def output_paths(*values: Value[str] | None) -> tuple[JobPath, ...]:
    return tuple(
        JobPath(value, PathUse.OUTPUT) for value in values if value and value.value and "://" not in value.value
    )


def is_hub_name(text: str) -> bool:
    return _HUB_NAME.fullmatch(text) is not None and not text.endswith(_DATA_SUFFIXES)


def _is_path(launch: Launch, text: str) -> bool:
    if not is_hub_name(text):
        return "://" not in text
    return os.path.isdir(launch.command.resolve(text.partition("/")[0]) or "")

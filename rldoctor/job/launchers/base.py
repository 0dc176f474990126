"""What every launcher's reader is given, and the steps that they share."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace

from packaging.version import Version

from ...core.errors import InputError
from ...core.findings import Evidence, Finding, Severity
from ...host.visibility import VISIBLE_DEVICES
from ..command import Command, Launch
from ..files import shown
from ..flags import word_value
from ..model import JobPath, PathUse
from ..pieces import HOLE, Text, cut, with_holes
from ..program import Argument
from ..shell import Script
from ..values import Environment, Origin, Value, known
from ..yamlfile import UNKNOWN_MARK, YamlFile, YamlSyntaxError, parse_yaml
from .interpreters import FIND_PYTHON


@dataclass
class Context:
    script: Script
    installed: Callable[[str], Version | None]
    earlier: list[Launch] = field(default_factory=list)
    # The configs that called scripts have changed, each with what its caller took it to hold.
    changed: dict[str, Text | None] = field(default_factory=dict)

    def release(self, package: str, launch: Launch) -> tuple[int, ...] | None:
        """The installed release of a package; None where there is none, or where the job has packages of its own."""
        version = None if launch.has_own_packages else self.installed(package)
        return version.release if version else None

    def report(self, findings: Iterable[Finding]) -> None:
        self.script.findings.extend(finding for finding in findings if finding not in self.script.findings)

    def settings_file(self, command: Command, path: Value[str], *, is_yaml: bool = True) -> YamlFile:
        """Read a launcher's file, and report one that does not parse. Raises InputError.

        Without `is_yaml`, the launcher has another parser, which may take what ours does not.
        """
        absolute = None if path.value is None else command.resolve(os.path.expanduser(path.value))
        if absolute is None:
            raise InputError(path.why_unknown or "the current folder is unknown")
        if (written := command.files.content(absolute)) is not None:
            return yaml_in_script(written)
        try:
            return parse_yaml(command.files.read(absolute), shown(absolute))
        except YamlSyntaxError as error:
            certain = is_yaml and not (command.conditional or absolute.endswith(".json"))
            message = f"{path.value} does not parse, so the launcher will {'' if certain else 'probably '}refuse it."
            evidence = [Evidence(error.problem, error.file, error.line), path.evidence()]
            severity = Severity.FAIL if certain else Severity.WARN
            self.report([Finding("config-key", severity, message, evidence, "Mend the syntax on that line.")])
            raise


# Gives what the launcher starts. Giving `launch` back with the same target means that there is nothing to peel.
Launcher = Callable[[Launch, Context], Launch]


def starting(launch: Launch, name: str, words: Sequence[Argument], kind: str = "program") -> Launch:
    """What launcher `name` starts: the first of `words`, with the others as its arguments."""
    if not words:
        return launch
    script = (JobPath(word_value(words[0], "the script"), PathUse.SCRIPT),) if kind == "script" else ()
    return replace(
        launch,
        kind=kind,
        target=words[0],
        arguments=tuple(words[1:]),
        launchers=(*launch.launchers, name),
        paths=launch.paths + script,
    )


def python_kind(module: bool, no_python: bool) -> str:
    return "module" if module else "program" if no_python else "script"


def with_variables(launch: Launch, variables: Environment) -> Launch:
    return replace(launch, command=replace(launch.command, env={**launch.command.env, **variables}))


def with_variables_in_doubt(launch: Launch, why: str, *, but: Collection[str] = ()) -> Launch:
    """Put a launch's variables in doubt: any may be set, and those that the script sets may have other values."""
    env = {
        name: Value(None, entry.origin, why) if entry.origin.line and name not in (*FIND_PYTHON, *but) else entry
        for name, entry in launch.command.env.items()
    }
    return replace(launch, command=replace(launch.command, env=env, env_uncertain=why))


def in_folder(launch: Launch, folder: Value[str] | None) -> Launch:
    if folder is None:
        return launch
    cwd = None if folder.value is None else launch.command.resolve(folder.value)
    return replace(launch, command=replace(launch.command, cwd=cwd))


def detached(launch: Launch) -> Launch:
    """Mark a launch as going on after its command has returned."""
    spans = tuple(replace(span, ends=None) for span in launch.command.spans)
    return replace(launch, command=replace(launch.command, spans=spans))


def own_node(launch: Launch) -> str:
    """A name for a node that no other launch is known to be on."""
    return f"the node of step {'.'.join(str(span.starts) for span in launch.command.spans)}"


def assignment(word: Argument) -> dict[str, Value[str]]:
    """Read `NAME=value` as a variable; empty for any other word."""
    match = re.match(r"([A-Za-z_]\w*)=", word.text)
    if not match:
        return {}
    value = replace(Argument.of(cut(word.as_text(), match.end())), file=word.file, line=word.line)
    return {match[1]: word_value(value, match[1])}


def after_assignments(launch: Launch, words: Sequence[Argument]) -> tuple[Launch, Sequence[Argument]]:
    variables: dict[str, Value[str]] = {}
    count = 0
    while count < len(words) and (variable := assignment(words[count])):
        variables |= variable
        count += 1
    return with_variables(launch, variables), words[count:]


def default_origin(launch: Launch, setting: str) -> Origin:
    return Origin(setting, launch.target.file, launch.target.line, default=True)


def with_gpus(launch: Launch, ids: Value[str]) -> Launch:
    return with_variables(launch, {VISIBLE_DEVICES: ids})


def one_for_each_gpu(launch: Launch, origin: Origin) -> Value[int]:
    visible = launch.command.env.get(VISIBLE_DEVICES)
    if visible and visible.value and "-1" not in visible.value.split(","):
        return Value(len([entry for entry in visible.value.split(",") if entry.strip()]), visible.origin)
    return Value(None, origin, "it starts one process for each GPU that it finds")


def yaml_in_script(text: Text) -> YamlFile:
    """Parse the YAML of a here-document or an argument, with lines that count from the script's. Raises InputError."""
    start = Argument.of(text)
    marked = with_holes(text).replace(HOLE, UNKNOWN_MARK)
    if re.search(rf"(?m)(?:^|[{{,])\s*[\"']?[\w.-]*{UNKNOWN_MARK}", marked):  # where a key belongs, it may be any keys
        raise InputError(start.why_unknown)
    parsed = parse_yaml(marked, start.file)
    lines = {keys: start.line + line - 1 for keys, line in parsed.lines.items() if start.line}
    return replace(parsed, lines=lines, why_unknown=start.why_unknown)


def is_main_node(rank: Value[int] | None) -> bool:
    """Whether this is the node of rank 0, or may be."""
    return not known(rank)

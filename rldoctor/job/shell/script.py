"""A script as the commands that it would run, from a file, a command line, or a shell within another script."""

import errno
import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from ...core.errors import InputError
from ...core.findings import Finding
from ..command import Command
from ..files import Files, shown
from ..pieces import literal, with_holes
from ..program import Argument
from ..values import Environment, known
from .findings import broken_continuations, not_read, pasted_typography, too_much_work
from .interpreter import Interpreter
from .limits import Budget, OutOfSteps
from .loading import load, may_be_valid
from .nodes import Node
from .sbatch import SlurmOptions, directives, exported, job_variables, read_options
from .source import BeyondLimit, ShellSyntaxError
from .state import State
from .syntax import parse

SHELLS = ("bash", "sh", "dash", "zsh", "ksh")
_SHELL_LINE = re.compile(rf"#![^\n]*\b(?:{'|'.join(SHELLS)})\b")
_INDEXES_IN_ZSH = re.compile(r"#![^\n]{0,80}\bzsh\b.*?\w\[[\w$]", re.DOTALL)
_SUFFIXES = (".sh", ".bash", ".slurm", ".sbatch")


class MissingScript(InputError):
    def __init__(self, word: Argument, path: str) -> None:
        super().__init__(f"{path}: {os.strerror(errno.ENOENT)}")
        self.word = word


@dataclass(frozen=True)
class Script:
    commands: list[Command]
    # Reading the scripts that this one calls, as `launches` does, adds theirs.
    findings: list[Finding] = field(default_factory=list)
    sbatch: SlurmOptions = field(default_factory=dict)
    budget: Budget = field(default_factory=Budget)
    files: Files = field(default_factory=Files)  # as it leaves them


def read_script(path: str | os.PathLike[str], env: Environment, cwd: str, arguments: Sequence[str] = ()) -> Script:
    """Read the commands that a script would run. Raises InputError if it can't be read or doesn't parse."""
    words = tuple(Argument(word) for word in (os.fspath(path), *arguments))
    if words[0].text.endswith(".py"):
        return Script([Command((Argument("python"), *words), env, cwd)])
    try:
        return _read_file(Command(words, env, cwd), Budget(), {}, executed=True, named=True)
    except ShellSyntaxError as error:
        if isinstance(error, BeyondLimit) or not may_be_valid(error.text):
            raise
        return Script([], [not_read(error)])


def read_command(words: Sequence[str], env: Environment, cwd: str) -> Script:
    """A single word is read as a whole command line. Raises InputError."""
    line = words[0] if len(words) == 1 and not os.path.isfile(os.path.join(cwd, words[0])) else _quoted(words)
    script = _interpret(parse(literal(line)), Command((Argument("bash"),), env, cwd), Budget())
    try:
        called = read_called(script.commands[0], script.budget) if len(script.commands) == 1 else None
    except ShellSyntaxError as error:
        other_shell = script.commands[0].words[0].basename in ("zsh", "ksh")
        if not (other_shell or isinstance(error, BeyondLimit) or may_be_valid(error.text)):
            raise
        called = Script([], [not_read(error)])
    return replace(called, findings=script.findings + called.findings) if called else script


def _quoted(words: Sequence[str]) -> str:
    """The user's shell has expanded them already. A leading `X=1` must stay an assignment."""
    matches = (re.fullmatch(r"([A-Za-z_]\w*=)?(.*)", word, re.DOTALL | re.ASCII) for word in words)
    return " ".join(f"{match[1] or ''}{shlex.quote(match[2])}" for match in matches if match)


def read_called(command: Command, budget: Budget) -> Script | None:
    """What `bash -c`, `bash x.sh`, `./x.sh` or `sbatch x.sh` would run; None for other commands. Raises InputError."""
    program, *arguments = command.words
    if program.basename in SHELLS:
        return _read_shell(command, arguments, budget)
    if program.basename == "sbatch":
        options, rest = read_options(arguments, sbatch=True)
        if wrapped := known(options.get("wrap")):
            batch = _in_batch(replace(command, words=(program,)), options)
            return replace(_interpret(parse(literal(wrapped)), batch, budget), sbatch=options)
        return _read_file(replace(command, words=rest), budget, options, executed=True) if rest else None
    return _read_file(command, budget, {}, executed=True) if _is_shell_script(command) else None


def first_line(path: str | None) -> str:
    """Read a file's first line; empty unless it is a readable, regular file."""
    try:
        if path is None or not os.path.isfile(path):
            return ""
        with open(path, "rb") as file:
            return file.readline(300).decode("utf-8-sig", errors="replace").strip()
    except OSError:
        return ""


def _is_shell_script(command: Command) -> bool:
    program = command.words[0]
    if program.why_unknown:
        return False
    path = command.resolve(program.text)
    if program.text.endswith(_SUFFIXES):
        return "/" in program.text or bool(path and os.path.isfile(path))
    # Installed programs are often shell wrappers, as pyenv's `python` is; those are not the user's script.
    return (
        "/" in program.text
        and "bin/" not in program.text
        and "shims/" not in program.text
        and bool(_SHELL_LINE.match(first_line(path)))
    )


def _read_shell(command: Command, arguments: list[Argument], budget: Budget) -> Script | None:
    letters = ""
    while arguments and arguments[0].text[:1] in ("-", "+"):
        option = arguments.pop(0).text
        letters += "" if option.startswith("--") else option[1:]
        if option in ("--rcfile", "--init-file") or re.fullmatch(r"[-+][a-zA-Z]*[oO]", option):
            del arguments[:1]
    if "n" in letters:
        return None
    if "c" in letters and arguments:
        text, words = arguments[0].as_text(), tuple(arguments[1:]) or command.words[:1]
    elif arguments and "s" not in letters:
        return _read_file(replace(command, words=tuple(arguments)), budget, {}, executed=False)
    elif command.stdin:
        text, words = command.stdin.as_text(), (command.words[0], *arguments)
    else:
        return None
    budget.spend(len(with_holes(text)) / 10)
    return _interpret(parse(text), replace(command, words=words), budget)


def _read_file(command: Command, budget: Budget, flags: SlurmOptions, *, executed: bool, named: bool = False) -> Script:
    target = command.words[0]
    path = None if target.why_unknown else command.resolve(target.text)
    if path is None:
        raise InputError(f"which script is meant is unknown: {target.why_unknown or 'the current folder is unknown'}")
    if not (named or os.path.lexists(path) or command.files.may_create(path)):
        raise MissingScript(target, path)
    name = target.text if named else shown(path)
    file = load(path, name, command.files, budget, executed=executed, named=named)
    asked = directives(file.text, name)
    options = {**asked, **flags} if executed else {}
    if asked and not executed:  # `bash x.sbatch` asks Slurm for nothing, but starts where sbatch would have
        command = _in_batch(command, {})
    if _INDEXES_IN_ZSH.match(file.text):  # it counts from 1, so we may have read other values than the job gets
        command = replace(command, branches=command.branches | {(0, True)})
    script = _interpret(file.tree, _in_batch(command, options) if options else command, budget)
    return replace(script, findings=file.findings + script.findings, sbatch=options)


def _in_batch(command: Command, options: SlurmOptions) -> Command:
    """Give a command the variables and folder of its batch job.

    Within an allocation, Slurm's own variables are the truth.
    """
    env = {**job_variables(options, command.cwd), **command.env, **exported(options)}
    folder = options.get("chdir")
    cwd = command.cwd if folder is None else folder.value and command.resolve(folder.value)
    return replace(command, env=env, cwd=cwd)


def _interpret(tree: Node, shell: Command, budget: Budget) -> Script:
    """Follow a parsed script, and list its commands. `shell.words` are `$0`, `$1` and so on."""
    state = State.start(shell.env, shell.cwd, shell.words[0].text, [word.as_text() for word in shell.words[1:]])
    state.files, state.uncertain, state.branches = shell.files, shell.env_uncertain, shell.branches
    interpreter = Interpreter(state, budget)
    try:
        with interpreter.timeline.subshell():
            interpreter.run(tree)
    except (OutOfSteps, RecursionError):
        interpreter.findings.append(too_much_work(shell.words[0].text))
    commands = interpreter.timeline.commands()
    findings = interpreter.findings + broken_continuations(commands) + pasted_typography(commands)
    findings += list(interpreter.unset_under_nounset.values())[:1]  # bash stops at the first
    return Script(commands, findings, budget=budget, files=interpreter.state.files)

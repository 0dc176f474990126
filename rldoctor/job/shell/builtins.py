"""The built-in commands that change what the rest of a script means."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from ..files import resolve
from ..pieces import (
    HOLE,
    Extent,
    Piece,
    Text,
    as_bash_sees,
    cut,
    has_extent,
    join,
    literal,
    unknown_text,
    why_unknown,
    with_holes,
    without_unset,
)
from ..program import Argument
from ..values import Origin, Value
from .activation import SETUP_FILE, SETUP_HOOK, activated, conda_prefix
from .conditions import single_brackets
from .fields import Quoting, Stretch, split_fields
from .parameters import key_of
from .state import ARGUMENTS, ExitStatus, Variable
from .timeline import ShellJob

if TYPE_CHECKING:
    from .interpreter import Interpreter


@dataclass(frozen=True)
class Call:
    name: str
    place: Piece
    arguments: list[Text]
    stdin: Text | None

    @property
    def words(self) -> list[str]:
        return [with_holes(argument) for argument in self.arguments]

    @property
    def where(self) -> str:
        return f"`{self.name}` on line {self.place.line}" if self.place.line else f"`{self.name}`"

    def options(self, valued: str = "") -> tuple[dict[str, str], list[Text]]:
        """The one-letter options, of which those in `valued` take a value, and the words after them."""
        options: dict[str, str] = {}
        rest = list(self.arguments)
        while rest and re.match("-.", with_holes(rest[0])) and (letters := with_holes(rest.pop(0))[1:]) != "-":
            for index, letter in enumerate(letters):
                options[letter] = ""
                if letter in valued:
                    options[letter] = letters[index + 1 :] or (with_holes(rest.pop(0)) if rest else "")
                    break
        return options, rest


def _test(shell: "Interpreter", call: Call) -> ExitStatus:
    return ExitStatus.of(single_brackets(shell, call.arguments[:-1] if call.name == "[" else call.arguments))


def _let(shell: "Interpreter", call: Call) -> ExitStatus:
    results = [shell.integer(argument) for argument in call.arguments]
    return ExitStatus.of(bool(results[-1]) if results and results[-1] is not None else None)


def _cd(shell: "Interpreter", call: Call) -> None:
    state = shell.state
    _, operands = call.options()
    target = Argument.of(operands[0]) if operands else Argument(state.text("HOME") or "")
    folder = state.text("OLDPWD") if target.text == "-" else None if target.why_unknown else target.text
    if call.name == "popd":
        *stack, folder = state.folder_stack or (state.cwd,)
        state.folder_stack = tuple(stack)
    elif call.name == "pushd":
        state.folder_stack += (state.cwd,)
    state.set("OLDPWD", state.variables.get("PWD", Variable()).item(0) or ())
    state.move_to(None if folder is None else resolve(folder, state.cwd))


def _unset(shell: "Interpreter", call: Call) -> None:
    options, names = call.options()
    state = shell.state
    for name, bracket, subscript in (with_holes(name).partition("[") for name in names):
        if "f" in options:
            state.functions.pop(name, None)
        elif bracket and (variable := state.variables.get(name)):
            key = key_of(shell, variable, literal(subscript[:-1]))
            items = {other: item for other, item in variable.items.items() if other != key}
            known = key is not None and not variable.doubt
            state.variables[name] = replace(variable, items=items) if known else variable.forgotten(f"of {call.where}")
        elif name.isidentifier():
            state.variables[name] = Variable()
        elif HOLE in name:
            for exported in [
                other
                for other, variable in state.variables.items()
                if variable.exported and other not in ("PATH", "HOME")
            ]:
                state.forget(exported, f"{call.where} may unset it")


def _set(shell: "Interpreter", call: Call) -> None:
    words = call.words
    index = 0
    while index < len(words) and re.fullmatch(r"[-+][A-Za-z]+", words[index]):
        option = words[index]
        index += 1 + option.endswith("o")
        if "a" in option or words[index - 1 : index] == ["allexport"]:
            shell.state.exports_all = option[0] == "-"
        if "u" in option:
            _switch(shell, ["nounset"], on=option[0] == "-")
        if option.endswith("o"):
            _switch(shell, words[index - 1 : index], on=option[0] == "-")
    if index < len(words):
        shell.state.variables[ARGUMENTS] = Variable.listing(call.arguments[index + (words[index] == "--") :], first=1)


def _shopt(shell: "Interpreter", call: Call) -> ExitStatus:
    options, names = call.options()
    if not options.keys() & set("su"):
        return ExitStatus.UNKNOWN
    _switch(shell, [with_holes(name) for name in names], on="s" in options)
    return ExitStatus.EXPECTED


def _switch(shell: "Interpreter", names: list[str], *, on: bool) -> None:
    options = shell.state.options
    shell.state.options = options.union(names) if on else options.difference(names)


def _shift(shell: "Interpreter", call: Call) -> ExitStatus:
    variables = shell.state.variables
    items = variables[ARGUMENTS].values()
    count = shell.integer(call.arguments[0]) if call.arguments else 1
    if count is None or any(has_extent(item, Extent.WORDS) for item in items[:count]):
        variables[ARGUMENTS] = Variable.listing([unknown_text("the arguments are unknown", Extent.WORDS)], first=1)
        return ExitStatus.UNKNOWN
    if 0 <= count <= len(items):
        shell.budget.spend(len(items) / 20)
        variables[ARGUMENTS] = Variable.listing(items[count:], first=1)
    return ExitStatus.of(0 <= count <= len(items))


def _read(shell: "Interpreter", call: Call) -> ExitStatus:
    options, operands = call.options(valued="adnNptui" if call.name == "read" else "dnOsuCc")
    state, why = shell.state, f"it is read by {call.where}"
    names = [options["a"]] if "a" in options else [with_holes(name) for name in operands] or ["REPLY"]
    if any(HOLE in name for name in names):
        state.forget_all(f"{call.where} may set it")
        return ExitStatus.UNKNOWN
    if call.stdin is None or options.keys() & set("nNu") or call.name != "read":
        for name in names:
            state.forget(name, why)
        return ExitStatus.UNKNOWN
    line = call.stdin
    if "r" not in options:
        line = tuple(piece._replace(text=re.sub(r"\\\n|\\(.)", r"\1", piece.text)) for piece in line)
    end = with_holes(line).find(options.get("d", "\n")[:1]) if options.get("d", "\n") else -1
    line = cut(line, 0, None if end < 0 else end)
    separators = shell.separators()
    if "a" in options:
        state.variables[names[0]] = Variable.listing(split_fields([Stretch(line, Quoting.EXPANDED)], separators))
    else:
        for name, value in zip(names, _leading_fields(line, separators, len(names)), strict=True):
            state.set(name, value, call.place)
    return ExitStatus.of(end >= 0)


def _leading_fields(line: Text, separators: str, count: int) -> list[Text]:
    """Split a line as `read` does: the last field takes the rest of it."""
    text, blanks = with_holes(line), "".join(char for char in separators if char in " \t\n")
    if count > 1 and as_bash_sees(line) is None:
        return [unknown_text(why_unknown(line))] * count
    start, end = len(text) - len(text.lstrip(blanks)), len(text.rstrip(blanks))
    blank = f"[{blanks}]*" if blanks else ""
    gap = re.compile(f"{blank}[{re.escape(separators)}]{blank}" if separators else "(?!)")
    fields = []
    for _ in range(count - 1):
        found = gap.search(text, start, end)
        fields.append(cut(line, start, found.start() if found else end))
        start = found.end() if found else end
    return [*fields, cut(line, start, end)]


def _printf(shell: "Interpreter", call: Call) -> None:
    name = call.options(valued="v")[0].get("v", "")
    if HOLE in name:
        shell.state.forget_all(f"{call.where} may set it")
    elif name:
        shell.state.forget(name.partition("[")[0], f"it is made by {call.where}")


def _getopts(shell: "Interpreter", call: Call) -> ExitStatus:
    state = shell.state
    if not state.variables[ARGUMENTS].items:
        state.set("OPTIND", literal("1"))
        return ExitStatus.FAILURE
    for name in (*call.words[1:2], "OPTARG", "OPTIND"):
        state.forget(name, f"it is set by {call.where}")
    return ExitStatus.UNKNOWN


def _exit(shell: "Interpreter", call: Call) -> ExitStatus:
    code = as_bash_sees(call.arguments[0]) if call.arguments else None
    status = shell.state.status if not code else ExitStatus.of(code == "0")
    status = ExitStatus.UNKNOWN if call.arguments and code is None else status
    shell.state.status = status
    if call.name == "return" and shell.frames:
        shell.leave(shell.frames[-1].returned)
    else:
        shell.state.left, shell.state.aborted = True, status is ExitStatus.FAILURE
    return status


def _break(shell: "Interpreter", call: Call) -> None:
    if shell.loops:
        levels = (shell.integer(call.arguments[0]) if call.arguments else None) or 1
        loop = shell.loops[-max(1, min(levels, len(shell.loops)))]
        shell.state.status = ExitStatus.SUCCESS
        shell.leave(loop.broken if call.name == "break" else loop.continued)


def _wait(shell: "Interpreter", call: Call) -> ExitStatus:
    options, targets = call.options(valued="p")
    _stop(shell, shell.timeline.own_jobs(), targets, killed=False, certain="n" not in options)
    return ExitStatus.EXPECTED


def _kill(shell: "Interpreter", call: Call) -> ExitStatus:
    if {"-0", "0", "-l"} & set(call.words[:2]):
        return ExitStatus.UNKNOWN
    targets = [text for text in call.arguments if not re.fullmatch(r"-[\w-]*|[A-Z]+", with_holes(text))]
    _stop(shell, shell.timeline.background, targets, killed=True, certain=bool(targets))
    return ExitStatus.EXPECTED


def _stop(shell: "Interpreter", jobs: list[ShellJob], targets: list[Text], *, killed: bool, certain: bool) -> None:
    """Stop the background jobs that the targets name.

    No target means all of the jobs, and one that is not a `$!` may be any of them.
    """
    shell.budget.spend(len(jobs) / 5)
    named = {next((p.unknown.job for p in text if p.unknown and p.unknown.job), None) for text in targets}
    if certain:
        chosen = [job for job in jobs if not targets or job.starts in named]
        shell.timeline.stop(chosen, shell.state.branches, killed=killed)
    if not certain or None in named:
        shell.timeline.may_stop(jobs)


def _trap(shell: "Interpreter", call: Call) -> None:
    if {"EXIT", "0"} & {word.upper() for word in call.words[1:]}:
        shell.timeline.trap_exit()


def _eval(shell: "Interpreter", call: Call) -> ExitStatus:
    text = join(call.arguments)
    first_word = (with_holes(without_unset(text)).split() or [""])[0]
    if first_word.strip(HOLE) or not first_word:
        shell.run_text(text, call.where)
    elif not SETUP_HOOK.search(why_unknown(text)):
        shell.state.forget_all(f"{call.where} may set it")
    return shell.state.status


def _source(shell: "Interpreter", call: Call) -> ExitStatus:
    if not call.arguments:
        return ExitStatus.FAILURE
    target = Argument.of(call.arguments[0])
    name = target.suffix if target.why_unknown else target.text
    path = None if target.why_unknown else resolve(name, shell.state.cwd)
    if not SETUP_FILE.search(name):
        shell.run_file(target, path, call.arguments[1:])
        return shell.state.status
    if target.basename == "activate" and (call.arguments[1:] or "conda" in name):
        _conda(shell, replace(call, arguments=[literal("activate"), *call.arguments[1:]]))
    elif target.basename == "activate":
        _enter(shell, call, "VIRTUAL_ENV", path and os.path.dirname(os.path.dirname(path)))
    elif path and path.endswith("/etc/profile.d/conda.sh"):
        shell.state.export(
            "CONDA_EXE", Value(path.replace("/etc/profile.d/conda.sh", "/bin/conda"), Origin("CONDA_EXE"))
        )
    return ExitStatus.EXPECTED


def _conda(shell: "Interpreter", call: Call) -> None:
    names = [argument for argument in call.arguments[1:] if not with_holes(argument).startswith("-")]
    name = as_bash_sees(names[0]) if names else "base"
    _enter(shell, call, "CONDA_PREFIX", conda_prefix(name, shell.state.environment(), shell.state.cwd))


def _enter(shell: "Interpreter", call: Call, variable: str, prefix: str | None) -> None:
    origin = Origin(variable, call.place.file, call.place.line)
    for name, value in activated(shell.state.environment(), variable, prefix, origin).items():
        shell.state.export(name, value)


Builtin = Callable[["Interpreter", Call], ExitStatus | None]
_NAMES: dict[str, Builtin] = {
    ": true echo pwd": lambda shell, call: None,
    "ulimit umask alias unalias deactivate": lambda shell, call: ExitStatus.EXPECTED,
    "shopt": _shopt,
    "false": lambda shell, call: ExitStatus.FAILURE,
    "[ test": _test,
    "let": _let,
    "cd pushd popd": _cd,
    "unset": _unset,
    "set": _set,
    "shift": _shift,
    "read readarray mapfile": _read,
    "printf": _printf,
    "getopts": _getopts,
    "exit return": _exit,
    "break continue": _break,
    "wait": _wait,
    "kill": _kill,
    "disown": lambda shell, call: shell.timeline.disown(),
    "trap": _trap,
    "eval": _eval,
    "source .": _source,
}
_BUILTINS = {name: builtin for names, builtin in _NAMES.items() for name in names.split()}


def builtin_for(call: Call) -> Builtin | None:
    if call.name in ("conda", "mamba", "micromamba") and call.words[:1] == ["activate"]:
        return _conda
    return _BUILTINS.get(call.name)

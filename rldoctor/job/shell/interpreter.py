"""Read simple commands: assignments, redirections, functions, built-ins and programs. Nothing is run."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from ...core.errors import InputError
from ...core.findings import Finding
from ..command import Command
from ..files import resolve, shown
from ..pieces import HOLE, Piece, Text, as_bash_sees, cut, literal, unknown_text, with_holes
from ..program import Argument
from . import nodes, printing, programs, writing
from .assignments import Assignment, as_assignment, assign, declare, restore
from .builtins import Call, builtin_for
from .fields import is_no_word
from .findings import unfilled, unset_variable
from .flow import Flow
from .limits import MAX_CALLS, Budget
from .loading import load
from .source import ShellSyntaxError
from .state import ARGUMENTS, ExitStatus, State, Variable
from .syntax import parse

_DECLARATIONS = ("export", "local", "declare", "typeset", "readonly")
_NEED_THEIR_OPERAND = ("cd", "pushd", "source", ".", "kill", "wait")
_PRINTING_BUILTINS = ("echo", "printf", "pwd")


@dataclass
class Frame:
    """A function or sourced file that is under way: the variables that it hides, and the states that returned."""

    is_function: bool
    saved: dict[str, Variable | None] = field(default_factory=dict)
    returned: list[State] = field(default_factory=list)


class Interpreter(Flow):
    def __init__(self, state: State, budget: Budget) -> None:
        super().__init__(state, budget)
        self.frames: list[Frame] = []
        self.findings: list[Finding] = []
        self.unset_under_nounset: dict[str, Finding] = {}
        self._place: Piece | None = None  # of the command that is being expanded
        self._substitution_status = ExitStatus.SUCCESS

    def run_stage(self, node: nodes.Simple, piped: Text | None, *, last: bool) -> None:
        self.budget.spend()
        if not last and node.words and node.words[0].raw == "echo" and not node.redirects:
            self._print(printing.echoed(self.fields(node.words[1:])))
            self.state.status = ExitStatus.SUCCESS
        else:
            self.run_simple(node, None if piped is None or _is_any_text(piped) else piped)

    def run_simple(self, node: nodes.Simple, piped: Text | None = None) -> None:
        self._place = node.words[0].place if node.words else self._place
        if node.placeholder:
            self.findings.append(unfilled(node.placeholder, node.redirects[0].target.place))
        assignments: list[Assignment] = []
        while len(assignments) < len(node.words) and (assignment := as_assignment(node.words[len(assignments)])):
            assignments.append(assignment)
        words = node.words[len(assignments) :]
        if words and words[0].raw in _DECLARATIONS:
            saved = next((frame.saved for frame in reversed(self.frames) if frame.is_function), None)
            declare(self, words[0].raw, words[1:], saved)
        elif fields := _without_unset_words(self.fields(words)):
            self._run_with(assignments, fields, node, self._stdin(node, piped))
        else:
            self._substitution_status = ExitStatus.SUCCESS
            for assignment in assignments:
                assign(self, assignment)
            self._stdin(node)
            self._write(node.redirects, ())
            self.state.status = self._substitution_status
        for redirect in node.outer_redirects:
            self._write_to(redirect, None)

    def output_of(self, body: Text) -> Text:
        source = " ".join(with_holes(body).replace(HOLE, "...").split())
        unknown = unknown_text(f"it comes from $({source if len(source) < 60 else source[:57] + '...'})")
        printed_before, status, frames = self.state.output, self.state.status, self.frames
        with self.subshell():
            self.state.output, self.frames = (), []
            self.run_text(body, "")
            output: Text | None = None if self.state.left else self.state.output
        self._substitution_status = self.state.status
        self.state.output, self.state.status, self.frames = printed_before, status, frames
        if output is None or _is_any_text(output):
            return unknown
        return cut(output, 0, len(with_holes(output).rstrip("\n")))

    def reads_unset(self, name: str) -> None:
        state = self.state
        # At `static` the job is read without some of our variables, which would still be set.
        surely = not (state.branches or state.left or name in state.variables or name in os.environ)
        if "nounset" in state.options and surely and name.isidentifier():
            self.unset_under_nounset.setdefault(name, unset_variable(name, state.variables, self._place))

    def run_text(self, text: Text, where: str) -> None:
        self.budget.spend(5 + len(with_holes(text)) / 10)
        try:
            tree = parse(text)
        except ShellSyntaxError:
            self._give_up(f"{where} holds text that does not parse")
        else:
            self.run(tree)

    def run_file(self, target: Argument, path: str | None, arguments: Sequence[Text]) -> None:
        name = "a file" if target.why_unknown else target.text
        try:
            if path is None:
                raise InputError(target.why_unknown)
            script = load(path, shown(path), self.state.files, self.budget, executed=False)
        except InputError:
            self._give_up(f"{name}, sourced on line {target.line}, can't be read and may set it")
            return
        self.findings += script.findings
        hidden = {"BASH_SOURCE": Variable({0: literal(name)})}
        hidden |= {ARGUMENTS: Variable.listing(arguments, first=1)} if arguments else {}
        self._call(script.tree, hidden, is_function=False)

    def _give_up(self, why: str) -> None:
        self.budget.spend(len(self.state.variables) / 10)
        self.state.forget_all(why)
        self.state.status = ExitStatus.EXPECTED
        self._print(None)

    def _call(self, body: nodes.Node | None, hidden: dict[str, Variable], *, is_function: bool) -> None:
        if body is None or len(self.frames) >= MAX_CALLS:
            self._give_up("a function that could not be followed may set it")
            return
        frame = Frame(is_function, {name: self.state.variables.get(name) for name in hidden})
        self.state.variables |= hidden
        self.frames.append(frame)
        loops, self.loops = self.loops, []
        self.run(body)
        self.loops = loops
        self.frames.pop()
        self.rejoin(frame.returned)
        restore(self.state, frame.saved)

    def _run_with(
        self, assignments: list[Assignment], fields: list[Text], node: nodes.Simple, stdin: Text | None
    ) -> None:
        saved = {assignment.name: self.state.variables.get(assignment.name) for assignment in assignments}
        for assignment in assignments:
            assign(self, assignment)
            if variable := self.state.variables.get(assignment.name):
                self.state.variables[assignment.name] = replace(variable, exported=True)
        printed_before = self.state.output
        redirected = any(_is_output(redirect) for redirect in node.redirects)
        self.state.output = () if redirected else printed_before
        self._dispatch(fields, stdin)
        restore(self.state, saved)
        printed, self.state.output = self.state.output, printed_before if redirected else self.state.output
        self._write(node.redirects, printed)
        if self.state.status is ExitStatus.SUCCESS and any(_opens_file(redirect) for redirect in node.redirects):
            self.state.status = ExitStatus.EXPECTED

    def _dispatch(self, fields: list[Text], stdin: Text | None) -> None:
        name = with_holes(fields[0])
        if name in self.state.functions:
            self._call(self.state.functions[name], {ARGUMENTS: Variable.listing(fields[1:], 1)}, is_function=True)
            return
        if HOLE in name and self._may_be_function(fields):
            self._give_up(f"line {fields[0][0].line} may call a function that sets it")
        while name in ("command", "builtin") and fields[1:] and not with_holes(fields[1]).startswith("-"):
            fields, name = fields[1:], with_holes(fields[1])
        call = Call(name, fields[0][0], fields[1:], stdin)
        words = tuple(Argument.of(field) for field in fields)
        if name in _DECLARATIONS:
            declare(
                self, name, [nodes.Word((nodes.Literal(text, True),), "_", call.place) for text in fields[1:]], None
            )
        elif builtin := builtin_for(call):
            if name in _PRINTING_BUILTINS:
                self._print(printing.printed(words, stdin, self.state))
            status = builtin(self, call)
            self.state.status = status or ExitStatus.SUCCESS
        elif name != "exec" or fields[1:]:
            self._record(words, stdin)
            self.state.left = name == "exec"

    def _may_be_function(self, fields: list[Text]) -> bool:
        """As `setup_$MODE`, or `$STEP` alone. `$PYTHON train.py` is taken for a program."""
        word = Argument.of(fields[0])
        return bool(word.text or word.suffix or len(fields) == 1) and any(
            name.startswith(word.text) and name.endswith(word.suffix) for name in self.state.functions
        )

    def _record(self, words: tuple[Argument, ...], stdin: Text | None) -> None:
        state = self.state
        paths = len(state.files.handed) + len(state.files.removed) + len(state.files.written)
        self.budget.spend(2 + len(state.variables) / 50 + len(words) / 2 + paths / 200)
        command = Command(
            words,
            state.environment(),
            state.cwd,
            conditional=bool(state.branches),
            branches=state.branches,
            files=state.files,
            stdin=None if stdin is None else Argument.of(stdin),
            env_uncertain=state.uncertain,
        )
        self.timeline.record(command)
        if programs.may_stop_others(words):
            self.may_stop_background()
        self._print(printing.printed(words, stdin, state))
        state.files = writing.files_after(words, stdin, state)
        state.status = programs.status_of(words)
        if words[0].basename == "tee":
            for word in (word for word in words[1:] if not word.why_unknown and not word.text.startswith("-")):
                self._store(word.text, stdin if len(words) == 2 else None)

    def _print(self, text: Text | None) -> None:
        """None is any text: an unknown with no reason, which the reader of the output supplies."""
        if self.state.output is not None:
            self.state.output = self.bounded(self.state.output + (unknown_text("") if text is None else text))

    def _stdin(self, node: nodes.Simple, text: Text | None = None) -> Text | None:
        for redirect in node.redirects:
            if redirect.operator.startswith("<<"):
                text = self.text(redirect.target.parts) + (literal("\n") if redirect.operator == "<<<" else ())
            elif redirect.operator == "<" and not node.words:
                self._print(None)
            elif redirect.operator.startswith("<"):
                text = None
        return text

    def _write(self, redirects: Sequence[nodes.Redirect], content: Text | None) -> None:
        for redirect in redirects:
            self._write_to(redirect, content if _is_output(redirect) else None)

    def _write_to(self, redirect: nodes.Redirect, content: Text | None) -> None:
        if redirect.operator not in (">", ">>", ">|", "&>", "&>>"):
            return
        name = self.text(redirect.target.parts)
        if target := as_bash_sees(name):
            self._store(target, None if redirect.operator.endswith(">>") else content)
        pattern = resolve(target or with_holes(name).replace(HOLE, "*"), self.state.cwd)
        if pattern and pattern.rpartition("/")[2].strip("*"):
            self.state.files = replace(self.state.files, redirected=self.state.files.redirected | {pattern})

    def _store(self, target: str, content: Text | None) -> None:
        if (path := resolve(target, self.state.cwd)) and not path.startswith("/dev/"):
            if content is None or _is_any_text(content):
                content = unknown_text("what it holds is known only then")
            self.budget.spend(len(self.state.files.written) / 100)
            self.state.files = self.state.files.with_written(path, content)


def _is_any_text(text: Text) -> bool:
    return any(piece.unknown and not piece.unknown.why for piece in text)


def _is_output(redirect: nodes.Redirect) -> bool:
    return ">" in redirect.operator and redirect.descriptor in ("", "1")


def _opens_file(redirect: nodes.Redirect) -> bool:
    return redirect.operator in (">", ">>") and redirect.target.raw != "/dev/null"


def _without_unset_words(fields: list[Text]) -> list[Text]:
    name = with_holes(fields[0]) if fields else ""
    if name in _NEED_THEIR_OPERAND:
        return fields
    previous = [()] * len(fields) if name in ("[", "test") else [(), *fields]
    return [text for text, before in zip(fields, previous, strict=False) if not is_no_word(text, before)]

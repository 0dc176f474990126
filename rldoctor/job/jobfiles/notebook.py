"""A Jupyter notebook: its code cells as one Python program, after the shell commands that they hold."""

import json
import os
import re
import shlex
from collections.abc import Iterator, Sequence

from ...core.errors import InputError
from ...core.syntax import parse_module
from ..files import Files
from ..pieces import HOLE, Piece, Text, literal, unknown_text
from .document import with_unknowns
from .task import JobFile, Task, in_bash

# A cell's lines, each at the line of the file that holds it.
Cell = list[Piece]

_MAGIC = re.compile(r"(?P<indent>\s*)(?:[\w, ]+=\s*)?(?P<sign>!(?!=)|%(?=[a-z]))(?P<rest>.*)", re.DOTALL)
_RUNS_AS_PYTHON = ("time", "timeit", "capture", "prun")
# IPython puts Python's values into a shell line.
_FROM_PYTHON = re.compile(r"(?<![$\{])\{[A-Za-z_][^{}\n]{0,80}\}|\$[a-z_]\w*")
_END = "END_OF_THE_CELL"


def read(text: str, path: str, cwd: str) -> JobFile:
    """Read a notebook's cells as one shell script. Raises InputError."""
    shell: list[Piece] = []
    python: list[Piece] = []
    for cell in _code_cells(text, path):
        magic = cell[0].text.split() if cell[0].text.startswith("%%") else [""]
        if magic[0] in ("%%bash", "%%sh") or magic[:2] == ["%%script", "bash"]:
            shell += _fed_to("bash", cell[1:], in_background="--bg" in magic)
        elif magic[0] in ("%%writefile", "%%file") and magic[1:]:
            shell += _fed_to(f"cat {'>>' if '-a' in magic else '>'} {shlex.quote(magic[-1])}", cell[1:])
        elif not magic[0] or magic[0][2:] in _RUNS_AS_PYTHON:
            code, commands = _apart(cell[bool(magic[0]) :])
            python += code if _parses(code) else []
            shell += commands
    whole = os.path.normpath(os.path.join(cwd, path))
    shell.append(Piece(f"cd {shlex.quote(cwd)}; python {shlex.quote(path)}\n", path, python[0].line if python else 1))
    files = Files(written={whole: literal(_on_their_lines(python))})
    task = Task(in_bash(tuple(shell)), {}, os.path.dirname(whole), "that runs the notebook", files=files)
    return JobFile("a notebook", "jupyter execute", [task])


def _code_cells(text: str, path: str) -> Iterator[Cell]:
    try:
        cells = json.loads(text, strict=False)["cells"]
        sources = ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not a notebook, as it is not valid JSON: {error}") from None
    except (KeyError, TypeError):
        raise InputError(f"{path}: not a notebook of format 4, with a list of cells") from None
    at, number = 0, 1
    for source in filter(str.strip, sources):
        cell = []
        for line in re.findall(r"[^\n]*\n|[^\n]+", source.lstrip("\n")):
            spellings = (json.dumps(line, ensure_ascii=escaped) for escaped in (False, True))
            if found := next((index for one in spellings if (index := text.find(one, at)) > 0), 0):
                number, at = number + text.count("\n", at, found), found + 1
            cell.append(Piece(line.rstrip("\r\n").replace(HOLE, "") + "\n", path, number))
        yield cell


def _apart(cell: Cell) -> tuple[Cell, list[Piece]]:
    """A cell's Python, and its `!` and `%` lines as shell text."""
    code, shell = [], []
    lines = iter(cell)
    for line in lines:
        if not (magic := _MAGIC.match(line.text)):
            code.append(line)
            continue
        command = [line._replace(text=magic["rest"])]
        while command[-1].text.endswith("\\\n") and (more := next(lines, None)):
            command.append(more)
        code.append(line._replace(text=f"{magic['indent']}pass\n"))
        shell += _as_shell(magic["sign"], command, may_not_run=bool(magic["indent"]))
    return code, shell


def _as_shell(sign: str, command: Cell, may_not_run: bool) -> list[Piece]:
    name, _, rest = command[0].text.strip().partition(" ")
    if sign == "!":
        marked = (line._replace(text=_FROM_PYTHON.sub(HOLE, line.text)) for line in command)
        shell = _fed_to("bash", [part for line in marked for part in with_unknowns(line, "Python fills it in")])
    elif name == "cd" or (name == "env" and re.match(r"\w+[= ]", rest)):
        variable, value = re.split("[= ]", rest, maxsplit=1) if name == "env" else ("", rest)
        setting = f"export {variable}=" if variable else "cd "
        word = HOLE if _FROM_PYTHON.search(value) else shlex.quote(value.strip())
        shell = with_unknowns(command[0]._replace(text=f"{setting}{word}\n"), "Python fills it in")
    else:
        return []
    condition: Text = (Piece("["), Piece(" "), *unknown_text("it stands in a block of Python"), Piece(" ] && "))
    return [*condition, *shell] if may_not_run else shell


def _fed_to(program: str, lines: Sequence[Piece], in_background: bool = False) -> list[Piece]:
    """Feed lines to a program as a here-document, so that a syntax error stays within its own cell."""
    if not lines:
        return []
    opening = f"{program} <<'{_END}'{' &' * in_background}\n"
    return [Piece(opening, lines[0].file, lines[0].line), *lines, Piece(f"{_END}\n")]


def _parses(code: Cell) -> bool:
    try:
        parse_module("".join(line.text for line in code))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    return True


def _on_their_lines(code: Cell) -> str:
    """The program, padded so that a finding's line is that of the notebook's file."""
    lines: list[str] = []
    for line in code:
        lines += ["\n"] * ((line.line or 0) - 1 - len(lines))
        lines.append(line.text)
    return "".join(lines)

"""Load a script file, and notice the ways of saving it that bash chokes on."""

import os
import re
import shlex
import subprocess
from typing import NamedTuple

from ...core.errors import InputError
from ...core.findings import Evidence, Finding, Severity
from ...core.textfile import DEFAULT_LIMIT, TextFile, read_text_file
from ..files import Files
from ..pieces import Text, with_holes
from .findings import CAUSE
from .limits import Budget
from .nodes import Node
from .source import BeyondLimit, ShellSyntaxError, numbered_lines
from .syntax import parse

# A carriage return after one of these breaks the syntax. Elsewhere it only ends up in a value.
_BROKEN_BY_CR = re.compile(rb"^[^#\n]*(?:\\|(?:^|[\s;])(?:then|do|fi|done|esac|\{|\}))\r$|^set +[-+]\w[\w ]*\r$", re.M)
_OTHER_SHELL = re.compile(r"#![^\n]*\b(?:zsh|ksh|t?csh|fish)\b")
_TOP_LEVEL_EXIT = re.compile(r"exit\b[^\n]*\n?")


class ScriptFile(NamedTuple):
    text: str
    tree: Node
    findings: list[Finding]


def load(path: str, name: str, files: Files, budget: Budget, *, executed: bool, named: bool = False) -> ScriptFile:
    """Read and parse a script.

    `executed`: its first line picks the shell. `named`: by the user, so it may be a pipe. Raises InputError.
    """
    findings = []
    if (text := files.written.get(path)) is None:
        try:
            saved = read_text_file(path, allow_pipe=named)
        except InputError as error:
            if os.path.isfile(path) and os.access(path, os.R_OK):
                raise BeyondLimit(str(error)) from None
            raise
        text = numbered_lines(saved.text, name)
        findings = _encoding(saved, name) or _line_ends(saved, path, name, executed)
    elif text and text[0].unknown:
        raise InputError(f"{name}: the script writes it")
    if not named:
        budget.spend(20 + len(with_holes(text)) / 10)
    return ScriptFile(with_holes(text), _parse_to_exit(text), findings)


def may_be_valid(text: str) -> bool:
    """Whether text that we could not parse is for another shell, or is taken by `bash -n`, which runs nothing."""
    if _OTHER_SHELL.match(text):
        return True
    try:
        command = ["bash", "-O", "extglob", "-n"]
        env = {"PATH": os.environ.get("PATH", os.defpath)}
        done = subprocess.run(command, input=text.encode(errors="replace"), env=env, capture_output=True, timeout=5)
    except (OSError, subprocess.TimeoutExpired):
        return False
    return done.returncode == 0 and not done.stderr.count(b"syntax error")


def _parse_to_exit(lines: Text) -> Node:
    """Parse a script, if need be only up to a final `exit`.

    Bash never reads what follows that, so people keep notes there.
    """
    try:
        return parse(lines)
    except ShellSyntaxError as error:
        last = next((index for index, line in enumerate(lines) if _TOP_LEVEL_EXIT.fullmatch(line.text)), None)
        try:
            if last is not None:
                return parse(lines[: last + 1])
        except ShellSyntaxError:
            pass
        raise error from None


def _is_batch(saved: TextFile) -> bool:
    return re.search(r"^#SBATCH\b", saved.text, re.M) is not None


def _encoding(saved: TextFile, name: str) -> list[Finding]:
    quoted = shlex.quote(name)
    if saved.encoding.startswith(("utf-16", "utf-32")):
        encoding = saved.encoding.upper().replace("-LE", "LE").replace("-BE", "BE")
        mark = " with a byte-order mark (BOM)" if saved.has_bom else ""
        message = f"{name} is saved as {encoding}{mark}. Bash will choke on it: it takes it for a binary file."
        convert = f"iconv -f {encoding} -t UTF-8 {quoted}"
        fix = f"Save it as UTF-8:\n  text=$({convert}) && printf '%s\\n' \"$text\" | tr -d '\\r' > {quoted}"
        return [Finding(CAUSE, Severity.FAIL, message, [Evidence(f"the file is {encoding} text", name, 1)], fix)]
    return []


def _line_ends(saved: TextFile, path: str, name: str, executed: bool) -> list[Finding]:
    findings = []
    batch = executed and _is_batch(saved)
    if saved.has_bom:
        effect = "sbatch refuses the script" if batch else "the first line is taken for a command that does not exist"
        findings.append(
            Finding(
                CAUSE,
                Severity.FAIL if batch else Severity.WARN,
                f"{name} starts with a byte-order mark (BOM). Bash will choke on it: {effect}.",
                [Evidence("the file starts with the bytes EF BB BF", name, 1)],
                f"Remove the mark:\n  sed -i '1s/^\\xEF\\xBB\\xBF//' {shlex.quote(name)}",
            )
        )
    if saved.has_cr and (harm := _harm_of_carriage_returns(_bytes_of(path), batch, executed)):
        severity, line, effect = harm
        findings.append(
            Finding(
                CAUSE,
                severity,
                f"{name} has Windows line ends (CRLF). Bash will choke on them: {effect}.",
                [Evidence("this line ends in a carriage return", name, line)],
                f"Convert the line ends:\n  perl -pi -e 's/\\r\\n?/\\n/g' {shlex.quote(name)}",
            )
        )
    return findings


def _bytes_of(path: str) -> bytes | None:
    """Read a file's bytes; None for a pipe, which can't be read again."""
    if not os.path.isfile(path):
        return None
    with open(path, "rb") as file:
        return file.read(DEFAULT_LIMIT)


def _harm_of_carriage_returns(data: bytes | None, batch: bool, executed: bool) -> tuple[Severity, int, str] | None:
    stray = "a carriage return becomes part of the last word of a line"
    if data is None:
        return Severity.WARN, 1, stray
    if b"\n" not in data:
        return Severity.FAIL, 1, "with carriage returns alone, the whole script is one line"
    harms = (
        (batch and re.search(rb"\r\n", data), Severity.FAIL, "sbatch refuses the script"),
        (_BROKEN_BY_CR.search(data), Severity.FAIL, "a carriage return breaks a continued line, keyword or option"),
        (executed and re.match(rb"#![^\n]*\r\n", data), Severity.WARN, "the #! line names a shell that does not exist"),
        (re.search(rb"^(?![ \t]*#)[^\n]*\r$", data, re.M), Severity.WARN, stray),
    )
    return next(
        ((severity, data.count(b"\n", 0, found.start()) + 1, why) for found, severity, why in harms if found), None
    )

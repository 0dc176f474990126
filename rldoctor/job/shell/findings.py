"""What the reader has to say about a script's text."""

import difflib
import re
import unicodedata
from collections.abc import Iterable, Sequence

from ...core.errors import InputError
from ...core.findings import Evidence, Finding, Severity
from ..command import Command
from ..pieces import Piece
from ..program import Argument

CAUSE = "script-format"
_SETTING = re.compile(r"--[A-Za-z][\w.-]*(?:=.*)?|\+{0,2}\w+(?:\.\w+)+=.*", re.DOTALL)
# What a web page or a word processor makes of spaces, dashes and quotes, where it lands in a program's name or a flag.
_TYPOGRAPHY = re.compile(r"^[-\w./]*(\xa0)|^-?([\u2013\u2014])-?[a-z]|^(?:[-\w.]+=)?([\u2018\u201c])", re.ASCII)


def broken_continuations(commands: Sequence[Command]) -> list[Finding]:
    """A flag or a Hydra override where a program should be: the line before it lost its backslash."""
    strays = dict.fromkeys(command.words[0] for command in commands if _SETTING.fullmatch(command.words[0].text))
    return [
        Finding(
            CAUSE,
            Severity.WARN,
            f"Bash takes {word.text.partition('=')[0]} for a new command, so the job runs without it and the "
            "settings after it.",
            [Evidence("the line before this one does not end in a backslash", word.file, word.line)],
            "End the line before it with a backslash, with no space, comment or blank line after that.",
        )
        for word in list(strays)[:5]
    ]


def pasted_typography(commands: Sequence[Command]) -> list[Finding]:
    words = (word for command in commands for word in command.words)
    word, found = next(((word, found) for word in words if (found := _TYPOGRAPHY.match(word.text))), (None, None))
    if word is None or found is None:
        return []
    name = unicodedata.name(found[found.lastindex or 0]).lower()
    return [
        Finding(
            CAUSE,
            Severity.WARN,
            f"A command holds a typographic character ({name}), which bash takes for a letter of the word.",
            [Evidence(f"the word is {word.text[:60]!a}", word.file, word.line)],
            "Type that line again, with plain spaces, hyphens and quotes.",
        )
    ]


def unset_variable(name: str, variables: Iterable[str], place: Piece | None) -> Finding:
    """Warn of a variable that is unset under `set -u`. Whoever starts the script may export it first."""
    meant = difflib.get_close_matches(name, list(variables), 1, 0.75)
    fix = f"Did you mean ${meant[0]}? Otherwise set it" if meant else "Set it"
    return Finding(
        CAUSE,
        Severity.WARN,
        f'Nothing sets ${name}, so under `set -u` bash stops with "{name}: unbound variable".',
        [Evidence(f"this command uses ${name}", place.file if place else None, place.line if place else None)],
        f"{fix} before the script starts, or give it a default:\n  ${{{name}:-VALUE}}",
    )


def unfilled(placeholder: str, place: Piece) -> Finding:
    return Finding(
        CAUSE,
        Severity.WARN,
        f"{placeholder} has not been filled in. Bash takes it for a file to read, and the next word for one to write.",
        [Evidence("it stands here", place.file, place.line)],
        "Write the value in its place, without the angle brackets.",
    )


def missing_file(what: str, word: Argument) -> Finding:
    """Warn of a file that is missing here, and may exist where the job runs."""
    return Finding(
        "path-missing",
        Severity.WARN,
        f"{what} {word.text} does not exist here; the job fails unless it exists where that runs.",
        [Evidence("it is named here", word.file, word.line)],
        "Correct the path, or run rldoctor from the folder that the job starts in.",
    )


def too_much_work(name: str) -> Finding:
    return Finding(
        CAUSE,
        Severity.WARN,
        f"Only part of {name} was read: its loops, calls or expansions go beyond the reader's limit.",
        [Evidence("the commands after the limit are not checked")],
        "Check the launch command by itself:\n  rldoctor check -- COMMAND",
    )


def not_read(error: InputError) -> Finding:
    return Finding(
        CAUSE,
        Severity.WARN,
        "rldoctor can't read a script that the shell may well run, so its commands are not checked.",
        [Evidence(str(error).replace("syntax error", "the reader stopped", 1))],
        "Check the launch command by itself:\n  rldoctor check -- COMMAND",
    )


def unparsed(error: InputError, caller: Argument) -> Finding:
    """Warn of called text that does not parse. Bash runs what precedes the error, and the caller may go on."""
    return Finding(
        CAUSE,
        Severity.WARN,
        "Shell text that the job calls does not parse, so its commands are not checked.",
        [Evidence(str(error)), Evidence("it is called here", caller.file, caller.line)],
        "Mend the syntax error; `bash -n` on that script shows it too.",
    )

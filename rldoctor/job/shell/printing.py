"""What common programs print, told from their arguments and input."""

import os
import re
from collections.abc import Sequence

from ..files import resolve
from ..pieces import Text, join, literal, why_unknown, with_holes
from ..program import Argument
from .limits import MAX_WORDS
from .state import State


def printed(words: Sequence[Argument], stdin: Text | None, state: State) -> Text | None:
    """The output of the few programs that only work out a path or a range, or pass a here-document on."""
    name = words[0].basename
    operands = [word.text for word in words[1:] if word.text not in ("--", "-f", "-P", "-L", "-m", "-e")]
    if (name == "cat" and len(words) == 1) or (name == "tee" and stdin):
        return stdin
    if any(word.why_unknown for word in words):
        return None
    arguments = [word.text for word in words[1:]]
    if name in ("tr", "wc", "awk"):
        text = None if stdin is None or why_unknown(stdin) else _filtered(name, arguments, with_holes(stdin))
        return None if text is None else literal(text)
    if name == "seq":
        text = _sequence(arguments)
    elif name == "expr":
        text = _calculated(arguments)
    else:
        text = None if any(operand.startswith("-") for operand in operands) else _path(name, operands, state.cwd)
    return None if text is None else literal(text + "\n")


def echoed(fields: Sequence[Text]) -> Text | None:
    """What `echo` prints; None with an option or a backslash, on which shells differ."""
    text = join(fields)
    return None if re.search(r"\A-|\\", with_holes(text)) else (*text, *literal("\n"))


def _filtered(name: str, arguments: list[str], text: str) -> str | None:
    """The ways in which scripts count the items of a list, such as their GPUs."""
    if name == "tr":
        sets = [argument.replace("\\n", "\n") for argument in arguments]
        return text.replace(sets[0], sets[1]) if [len(each) for each in sets] == [1, 1] and sets[0] != "-" else None
    counts = {"-l": text.count("\n"), "-w": len(text.split())}
    if name == "wc":
        return f"{counts[arguments[0]]}\n" if len(arguments) == 1 and arguments[0] in counts else None
    counts_fields = re.fullmatch(r"-F,\{printNF;?\}", "".join(arguments).replace(" ", ""))
    return f"{text.count(',') + 1}\n" if counts_fields and re.fullmatch(r".+\n", text) else None


def _sequence(operands: list[str]) -> str | None:
    separator = "\n"
    if operands[1:] and operands[0].startswith("-s"):
        separator, *operands = [operands[0][2:], *operands[1:]] if operands[0][2:] else operands[1:]
    if not 1 <= len(operands) <= 3 or not all(re.fullmatch("[0-9]{1,9}", operand) for operand in operands):
        return None
    first = int(operands[0]) if len(operands) > 1 else 1
    numbers = range(first, int(operands[-1]) + 1, (int(operands[1]) or 1) if len(operands) == 3 else 1)
    return separator.join(map(str, numbers)) if len(numbers) * max(len(separator), 1) <= MAX_WORDS else None


def _calculated(arguments: list[str]) -> str | None:
    found = re.fullmatch(r"([0-9]{1,9}) ([-+*/]) ([1-9][0-9]{0,8})", " ".join(arguments))
    if not found or len(arguments) != 3:
        return None
    one, other = int(found[1]), int(found[3])
    return str({"+": one + other, "-": one - other, "*": one * other, "/": one // other}[found[2]])


def _path(name: str, operands: list[str], cwd: str | None) -> str | None:
    if name == "pwd" or not operands or not operands[0]:
        return cwd if name == "pwd" else None
    path = operands[0].rstrip("/") or "/"
    if name == "basename":
        return os.path.basename(path).removesuffix("".join(operands[1:2])) or os.path.basename(path) or "/"
    if name == "dirname" and len(operands) == 1:
        return os.path.dirname(path) or "."
    absolute = resolve(path, cwd)
    return absolute and os.path.realpath(absolute) if name in ("realpath", "readlink") else None

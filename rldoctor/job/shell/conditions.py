"""`test`, `[` and `[[`: true, false, or None where only running could tell."""

import operator
import os
import re
import warnings
from collections.abc import Callable, Sequence

from ..files import resolve
from ..pieces import HOLE, Piece, Text, as_bash_sees, literal, with_holes, without_unset
from .expansion import Expander
from .limits import MAX_NESTING
from .nodes import Literal, Word
from .patterns import Unmatchable, translate_classes
from .state import Variable

_NUMERIC = {f"-{name}": getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_BINARY = {"=", "==", "!=", "<", ">", "=~", "-nt", "-ot", "-ef", *_NUMERIC}
_FILE_TESTS = {"-e": os.path.exists, "-f": os.path.isfile, "-r": os.path.isfile, "-d": os.path.isdir}
_OF_THIS_MACHINE = ("/dev/", "/proc/", "/sys/", "/run/", "/etc/", "/usr/", "/.dockerenv")


def negate(truth: bool | None) -> bool | None:
    return None if truth is None else not truth


def any_true(truths: Sequence[bool | None]) -> bool | None:
    return True if True in truths else None if None in truths else False


def matches(shell: Expander, pattern: Word, subject: Text) -> bool | None:
    spelled = shell.pattern(pattern.parts)
    try:
        text = as_bash_sees(subject)
        if spelled == "*" or shell.matcher(spelled, text).matches():
            return True
        if "nocasematch" in shell.state.options and spelled and text:
            return None if shell.matcher(spelled.lower(), text.lower()).matches() else False
        return False
    except Unmatchable:
        return None


def single_brackets(shell: Expander, arguments: Sequence[Text]) -> bool | None:
    words = [Word((Literal(text, quoted=True),), with_holes(text), Piece("")) for text in arguments]
    return _Condition(shell, words, "-a", "-o").evaluate() if words else False


def double_brackets(shell: Expander, words: Sequence[Word]) -> bool | None:
    return _Condition(shell, words, "&&", "||").evaluate()


class _Condition:
    def __init__(self, shell: Expander, words: Sequence[Word], and_word: str, or_word: str) -> None:
        self._shell = shell
        self._words = list(reversed(words))
        self._and, self._or = and_word, or_word

    def evaluate(self) -> bool | None:
        try:
            truth = self._either(0)
        except IndexError:
            return None
        return None if self._words else truth

    def _accept(self, symbol: str) -> bool:
        return bool(self._words) and self._words[-1].raw == symbol and bool(self._words.pop())

    def _series(self, symbol: str, read: Callable[[], bool | None]) -> list[bool | None]:
        truths = [read()]
        while self._accept(symbol):
            truths.append(read())
        return truths

    def _either(self, depth: int) -> bool | None:
        def both() -> bool | None:
            return negate(any_true(self._series(self._and, lambda: negate(self._primary(depth)))))

        return any_true(self._series(self._or, both))

    def _primary(self, depth: int) -> bool | None:
        words = self._words
        if depth > MAX_NESTING:
            raise IndexError(depth)
        first = words.pop()
        if len(words) > 1 and words[-1].raw in _BINARY:
            return self._compare(self._shell.text(first.parts), words.pop().raw, words.pop())
        if words and first.raw == "!":
            return negate(self._primary(depth + 1))
        if words and first.raw == "(":
            truth = self._either(depth + 1)
            return truth if self._accept(")") else None
        if words and re.fullmatch("-[a-zA-Z]", first.raw):
            return self._unary(first.raw, self._shell.text(words.pop().parts))
        return self._unary("-n", self._shell.text(first.parts))

    def _unary(self, test: str, operand: Text) -> bool | None:
        text = as_bash_sees(operand)
        if test in ("-n", "-z"):
            filled = bool(with_holes(without_unset(operand)).strip(HOLE)) or (None if text is None else False)
            return filled if test == "-n" else negate(filled)
        if text is None:
            return None
        if test == "-v":
            variable = self._shell.state.look_up(text) or Variable()
            return None if variable.doubt or not text.isidentifier() else bool(variable.items)
        # A file that is here will be there for the job too; one that is missing may exist where the job runs.
        path = resolve(text, self._shell.state.cwd)
        if not text or not path or path.startswith(_OF_THIS_MACHINE) or test not in _FILE_TESTS:
            return None if text else False
        return (_FILE_TESTS[test](path) and not self._shell.state.files.may_remove(path)) or None

    def _compare(self, left: Text, test: str, word: Word) -> bool | None:
        if test in ("=", "==", "!="):
            # A variable that is not set here, and is compared with 0, is the rank that a platform gives each node.
            is_rank = word.raw.strip("\"'") == "0" and HOLE in with_holes(left) and as_bash_sees(left) == ""
            equal = None if is_rank else matches(self._shell, word, left)
            return negate(equal) if test == "!=" else equal
        if test == "=~":
            return self._search(as_bash_sees(left), self._shell.pattern(word.parts))
        right = self._shell.text(word.parts)
        if test not in _NUMERIC:
            return None  # the order of text depends on the locale, and that of files on the run
        one, other = self._number(left), self._number(right)
        return None if one is None or other is None else bool(_NUMERIC[test](one, other))

    def _number(self, text: Text) -> int | None:
        if self._and == "&&":
            return self._shell.integer(text)
        return int(with_holes(text)) if re.fullmatch(r"\s*[-+]?[0-9]{1,18}\s*", with_holes(text)) else None

    def _search(self, subject: str | None, pattern: str | None) -> bool | None:
        state = self._shell.state
        state.forget("BASH_REMATCH", "it depends on a match that only running could decide")
        if subject is None or pattern is None or not _is_quick(pattern, subject):
            return None
        self._shell.budget.spend(200)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("error")
                found = re.search(translate_classes(pattern), subject, re.I if "nocasematch" in state.options else 0)
        except (re.error, Unmatchable, Warning, OverflowError):
            return None
        groups = (found[0], *found.groups("")) if found else ()
        state.variables["BASH_REMATCH"] = Variable.listing([literal(group) for group in groups])
        return found is not None


def _is_quick(pattern: str, subject: str) -> bool:
    """Whether a match is quick at worst, since Python's engine backtracks."""
    if len(pattern) > 200 or re.search(r"\)[*+{]|\(\?|\\\w", pattern):
        return False
    repeats, choices = len(re.findall(r"[*+{]", pattern)), len(re.findall(r"[?|]", pattern))
    return bool((len(subject) + 1) ** (repeats + 1) * 2**choices < 5_000_000)

"""Read a program's flags as argparse and click would, into Values that remember their line."""

import math
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

from .pieces import cut
from .program import Argument
from .values import Origin, Value

T = TypeVar("T")
_TRUTH = dict.fromkeys(("true", "t", "yes", "y", "1"), True) | dict.fromkeys(("false", "f", "no", "n", "0"), False)


class Flag(NamedTuple):
    """One flag of a command, with its values.

    `name` has no leading dashes, has underscores for the others, and is in full where a prefix was written.
    """

    name: str
    spelling: str
    word: Argument
    values: tuple[Argument, ...]
    position: int

    @property
    def origin(self) -> Origin:
        return Origin(self.spelling, self.word.file, self.word.line)


def flag_name(spelling: str) -> str:
    return spelling.lstrip("-").replace("-", "_")


def is_flag(word: Argument) -> bool:
    """Whether argparse takes the word for a flag. Negative numbers and text with spaces are values."""
    head = word.text.partition("=")[0]
    return re.fullmatch(r"--?[A-Za-z_]\S*", head) is not None


def converted(value: Value[str], convert: Callable[[str], T], kind: str) -> Value[T]:
    """Convert a value's text.

    Text that `convert` refuses becomes unknown: the program may understand more than we do.
    """
    if value.value is None:
        return Value(None, value.origin, value.why_unknown)
    try:
        return Value(convert(value.value), value.origin)
    except (ValueError, KeyError):
        return Value(None, value.origin, f"{value.value!r} is not {kind}")


def as_integer(value: Value[str]) -> Value[int]:
    return converted(value, int, "a whole number")


def as_number(value: Value[str]) -> Value[float]:
    return converted(value, _finite, "a number")


def as_boolean(value: Value[str]) -> Value[bool]:
    return converted(value, lambda text: _TRUTH[text.lower()], "true or false")


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(text)
    return number


def word_value(word: Argument, setting: str) -> Value[str]:
    return Value(None if word.why_unknown else word.text, Origin(setting, word.file, word.line), word.why_unknown)


class Flags:
    """The flags among `arguments`. Look-ups take any spelling and any number of aliases, and the last flag wins.

    A flag takes one value unless it is among `switches` (none) or `lists` (all up to the next flag); a flag that is
    followed by another has none. `names` lists the program's other flags, and turns on argparse's unique prefixes.
    With `stop_at_positional`, as for a launcher, the first bare word and all after it go to `rest`.

    A look-up gives None for an absent flag, or `default` with its origin at `at`. It gives an unknown Value where
    an unknown word that could be that flag comes later than the last one that is.
    """

    def __init__(
        self,
        arguments: Sequence[Argument],
        *,
        at: Argument | None = None,
        names: Collection[str] = (),
        switches: Collection[str] = (),
        lists: Collection[str] = (),
        stop_at_positional: bool = False,
    ) -> None:
        self._at = at or (arguments[0] if arguments else Argument(""))
        self._switches = {flag_name(name) for name in switches}
        self._lists = {flag_name(name) for name in lists}
        self._names = {flag_name(name) for name in names} | self._switches | self._lists if names else set()
        self._flags: list[Flag] = []
        self._wild: list[tuple[int, Argument]] = []
        self.positionals: list[Argument] = []
        self.rest: tuple[Argument, ...] = ()
        self._read(arguments, stop_at_positional)

    def __iter__(self) -> Iterator[Flag]:
        return iter(self._flags)

    @property
    def wildcard(self) -> Argument | None:
        """The last unknown word that could be any flag."""
        return self._wild[-1][1] if self._wild else None

    def all(self, *names: str) -> list[Flag]:
        wanted = {flag_name(name) for name in names}
        return [flag for flag in self._flags if flag.name in wanted]

    def last(self, *names: str) -> Flag | None:
        return next(reversed(self.all(*names)), None)

    def has(self, *names: str) -> bool:
        return self.last(*names) is not None

    def text(self, *names: str, default: str | None = None) -> Value[str] | None:
        return self._look_up(names, default, bare=None)

    def integer(self, *names: str, default: int | None = None) -> Value[int] | None:
        value = self._look_up(names, default, bare=None)
        return as_integer(value) if value else None

    def number(self, *names: str, default: float | None = None) -> Value[float] | None:
        value = self._look_up(names, default, bare=None)
        return as_number(value) if value else None

    def boolean(self, *names: str, default: bool | None = None) -> Value[bool] | None:
        """Read a switch, given as `--x`, `--x false` or `--no-x`."""
        negated = self.last(*(f"no_{flag_name(name)}" for name in names))
        plain = self.last(*names)
        if negated and (plain is None or plain.position < negated.position):
            return self._overridden(negated.position, negated.origin) or Value(False, negated.origin)
        value = self._look_up(names, default, bare="true")
        return as_boolean(value) if value else None

    def _look_up(self, names: Sequence[str], default: object, bare: str | None) -> Value[str] | None:
        flag = self.last(*names)
        if flag is None:
            setting = names[0] if names[0].startswith("-") else f"--{names[0]}"
            origin = Origin(setting, self._at.file, self._at.line)
            fallback = None if default is None else Value(str(default), replace(origin, default=True))
            return self._overridden(-1, origin) or fallback
        if flag.values and flag.values[0].why_unknown:
            return Value(None, flag.origin, flag.values[0].why_unknown)
        text = flag.values[0].text if flag.values else bare
        given = Value(text, flag.origin, "it is given no value" if text is None else "")
        return self._overridden(flag.position, flag.origin) or given

    def _overridden(self, position: int, origin: Origin) -> "Value[T] | None":
        if self._wild and self._wild[-1][0] > position:
            return Value(None, origin, f"another argument may set it ({self._wild[-1][1].why_unknown})")
        return None

    def _read(self, arguments: Sequence[Argument], stop_at_positional: bool) -> None:
        index = 0
        while index < len(arguments):
            word = arguments[index]
            if word.text == "--" and not word.why_unknown:
                self.rest = tuple(arguments[index + 1 :])
                return
            if is_flag(word) and ("=" in word.text or not word.why_unknown):
                index = self._read_flag(arguments, index)
                continue
            could_be_flag = bool(word.why_unknown) and word.text[:1] in ("", "-") and "/" not in word.suffix
            if stop_at_positional and not (could_be_flag and _more_than_a_program(arguments, index)):
                self.rest = tuple(arguments[index:])
                return
            if not could_be_flag:
                self.positionals.append(word)
            elif not word.unset:
                self._wild.append((index, word))
            index += 1

    def _read_flag(self, arguments: Sequence[Argument], index: int) -> int:
        word = arguments[index]
        spelling, equals, _ = word.text.partition("=")
        name = self._in_full(spelling)
        end = index + 1
        if equals:
            values = (replace(Argument.of(cut(word.as_text(), len(spelling) + 1)), file=word.file, line=word.line),)
            self._flags.append(Flag(name, spelling, word, values, index))
            return end
        most = len(arguments) if name in self._lists else end if name in self._switches else end + 1
        while end < min(most, len(arguments)) and not is_flag(arguments[end]) and arguments[end].text != "--":
            end += 1
        self._flags.append(Flag(name, spelling, word, tuple(arguments[index + 1 : end]), index))
        return end

    def _in_full(self, spelling: str) -> str:
        name = flag_name(spelling)
        if name in self._names or not spelling.startswith("--"):
            return name
        longer = [known for known in self._names if known.startswith(name)]
        return longer[0] if len(longer) == 1 else name


def _more_than_a_program(arguments: Sequence[Argument], index: int) -> bool:
    """Whether an unknown word holds a launcher's flags, as in `torchrun $(flags) train.py`, and not its program."""
    later = arguments[index + 1 :]
    if arguments[index].suffix or not later:
        return False
    if arguments[index].may_split and not is_flag(later[0]):
        return True
    return any((word.suffix or word.text).endswith(".py") or word.text == "-m" for word in later)

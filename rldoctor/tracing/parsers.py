"""A stand-in for argparse. A real ArgumentParser is built and given the words."""

import argparse
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Any, NoReturn

from .state import Raises
from .values import (
    UNKNOWN,
    Call,
    Foreign,
    Function,
    Imitation,
    Instance,
    Items,
    Place,
    Table,
    is_known,
    traced,
)

if TYPE_CHECKING:
    from .trace import Trace

# In a word of the command line, the part that only running the script could tell.
HOLE = "\0"
TYPES: dict[str, Callable[[str], Any]] = {"int": int, "float": float, "str": str, "bool": bool, "Path": PurePosixPath}
_ONLY_DESCRIBE = ("help", "metavar", "version", "deprecated")


@dataclass(frozen=True)
class Refused:
    """A command line that the program's parser will surely not take. `words` are those that it does not know."""

    reason: str
    place: Place
    flags: tuple[str, ...]
    words: tuple[str, ...] = ()


class _Refusing(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise argparse.ArgumentError(None, message)

    def exit(self, status: int = 0, message: str | None = None) -> NoReturn:
        raise ValueError("it only prints its help or version")

    def _print_message(self, message: str, file: Any = None) -> None:
        pass


class _Choices(list[Any]):
    def __contains__(self, item: object) -> bool:
        return item is UNKNOWN or super().__contains__(item)


def converter(name: str, convert: Callable[[str], Any]) -> Callable[[str], Any]:
    def converted(word: str) -> Any:
        return UNKNOWN if HOLE in word else convert(word)

    converted.__name__ = name  # argparse quotes it
    return converted


class Parser(Imitation):
    """An `open` one may have further flags, so what it does not know is no fault."""

    def __init__(self, trace: "Trace", call: Call) -> None:
        self.trace = trace
        self._flags: list[str] = []
        self._blind = False  # a flag's definition is not known, so neither is what becomes of the words around it
        self.open = call.open or bool({"parents", "fromfile_prefix_chars", "prefix_chars"} & call.kwargs.keys())
        self._parser = _Refusing(add_help=False, allow_abbrev=call.kwargs.get("allow_abbrev") is not False)
        self._parser.argument_default = UNKNOWN if "argument_default" in call.kwargs else None

    def do_add_argument_group(self, call: Call) -> Any:
        return self

    do_add_mutually_exclusive_group = do_add_argument_group

    def do_error(self, call: Call) -> Any:
        raise Raises(call.place)

    def do_add_argument(self, call: Call) -> Any:
        options = {key: value for key, value in call.kwargs.items() if key not in _ONLY_DESCRIBE}
        if getattr(options.get("action"), "path", "") == "argparse.BooleanOptionalAction":
            options["action"] = argparse.BooleanOptionalAction
        elif options.get("action", "store") in ("store", "append", "extend"):
            options["type"] = self._type(options.get("type"), call.place)
        if call.open or not self.trace.sure:
            self.open = True
        else:
            self._add(call.args, options)
        return UNKNOWN

    def _type(self, given: Any, place: Place) -> Callable[[str], Any]:
        def by_own_function(word: str) -> Any:
            with self.trace.maybe():
                return self.trace.call(given, Call([word], {}, place))
            return UNKNOWN

        name = "str" if given is None else given.name if isinstance(given, Foreign) else ""
        return converter(name, by_own_function if isinstance(given, Function) else TYPES.get(name, lambda _: UNKNOWN))

    def _add(self, flags: Sequence[Any], options: dict[str, Any]) -> None:
        choices = options.pop("choices", None)
        if isinstance(choices, Items | Table) and is_known(listed := Items(choices)) and not choices.open:
            options["choices"] = _Choices(listed)
        if {"--local_rank", "--local-rank"} & {flag for flag in flags if isinstance(flag, str)}:  # a launcher's
            options |= {"required": False, "default": UNKNOWN}
        if not isinstance(options.get("required", False), bool):
            options["required"] = False
        try:
            self._flags += self._parser.add_argument(*flags, **options).option_strings
        except (argparse.ArgumentError, TypeError, ValueError, LookupError, AttributeError):
            self.open = self._blind = True

    def do_set_defaults(self, call: Call) -> Any:
        self._parser.set_defaults(**call.kwargs)
        self._blind |= call.open or not self.trace.sure

    def do_parse_args(self, call: Call) -> Any:
        return Instance(None, self.parse(call, self.words(call), strict=True))

    def do_parse_known_args(self, call: Call) -> Any:
        return Items([Instance(None, self.parse(call, self.words(call), strict=False)), UNKNOWN])

    def words(self, call: Call) -> list[str] | None:
        """None where they are not known."""
        given, argv = call.argument(0, "args"), self.trace.argv
        words = given if given is not None else Items(argv[1:]) if isinstance(argv, Items) and not argv.open else None
        if not isinstance(words, Items) or words.open or "namespace" in call.kwargs:
            return None
        return [word if isinstance(word, str) else getattr(word, "start", "") + HOLE for word in words]

    def parse(self, call: Call, words: list[str] | None, *, strict: bool) -> Table:
        """The value of each flag. What the parser refuses is noted in the trace."""
        unknown = Table()
        unknown.open = True
        if words is None or {"-h", "--help"} & set(words):
            return unknown
        self._parser.allow_abbrev &= not self.open
        try:
            namespace, rest = self._parser.parse_known_args(words)
        except argparse.ArgumentError as error:
            if not self.open and not any(HOLE in word for word in words):
                self._refuse(str(error), call)
            return unknown
        except (TypeError, ValueError, AttributeError):
            return unknown
        has_holes = any(HOLE in word for word in words)
        strays = [word for word in rest if not has_holes or re.fullmatch(r"--[\w.-]+(=.*)?", word)]
        if strict and strays and not self.open:
            self._refuse(f"unrecognized arguments: {' '.join(strays).replace(HOLE, '...')}", call, strays)
        if self._blind or any(word.startswith(HOLE) for word in rest):
            return unknown
        return Table({name: traced(one) if type(one) is list else one for name, one in vars(namespace).items()})

    def _refuse(self, reason: str, call: Call, words: Sequence[str] = ()) -> None:
        if self.trace.sure:
            self.trace.refusals.append(Refused(reason, call.place, tuple(self._flags), tuple(words)))

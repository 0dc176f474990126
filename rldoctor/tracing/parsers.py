"""Stand-ins for argparse and transformers' dataclass parser. A real ArgumentParser is built and given the words."""

import argparse
import ast
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Any, NoReturn

from ..core.errors import InputError
from ..job.yamlfile import parse_yaml
from .calls import dataclass_fields
from .state import Raises
from .values import (
    UNKNOWN,
    Call,
    Class,
    Field,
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
_TRUTH = dict.fromkeys(("true", "t", "yes", "y", "1"), True) | dict.fromkeys(("false", "f", "no", "n", "0"), False)
_TYPES: dict[str, Callable[[str], Any]] = {"int": int, "float": float, "str": str, "bool": bool, "Path": PurePosixPath}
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


def _converter(name: str, convert: Callable[[str], Any]) -> Callable[[str], Any]:
    def converted(word: str) -> Any:
        return UNKNOWN if HOLE in word else convert(word)

    converted.__name__ = name  # argparse quotes it
    return converted


def _boolean(word: str) -> bool:
    if word.lower() not in _TRUTH:
        raise ValueError(word)
    return _TRUTH[word.lower()]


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
        return _converter(name, by_own_function if isinstance(given, Function) else _TYPES.get(name, lambda _: UNKNOWN))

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


class DataclassParser(Parser):
    """transformers' HfArgumentParser (hf_argparser.py, 4.57 and 5.19)."""

    def __init__(self, trace: "Trace", call: Call) -> None:
        super().__init__(trace, call)
        given = call.argument(0, "dataclass_types")
        self._classes = list(given) if isinstance(given, Items) else [] if given is None else [given]
        self._blind = self.open = self.open or (isinstance(given, Items) and given.open)
        self._taken = {name for of in self._classes if isinstance(of, Class) for name in dataclass_fields(of)}
        self._names = [self._add_class(of) for of in self._classes]

    def foreign_defaults(self, of: Foreign) -> Mapping[str, Any] | None:
        """The fields of another package's dataclass; None where they are not known."""
        return None

    def _add_class(self, of: Any) -> list[str]:
        own = dataclass_fields(of) if isinstance(of, Class) else {}
        inherited: dict[str, Any] = {}
        for base in reversed(of.lineage if isinstance(of, Class) else [of]):
            defaults = self.foreign_defaults(base) if isinstance(base, Foreign) else None
            inherited |= defaults or {}
            self.open |= defaults is None and not isinstance(base, Class)
        for name, default in inherited.items():
            if name not in self._taken:
                self._taken.add(name)
                self._add_foreign_field(name, default)
        for name, field in own.items():
            if field.options.get("init") is not False and "ClassVar" not in field.annotation:
                self._add_field(name, field)
        return [*inherited, *own]

    def _add_foreign_field(self, name: str, default: Any) -> None:
        """Its type is told from its default, and it takes any words: the `config` check judges these."""
        kind = _boolean if isinstance(default, bool) else _TYPES.get(type(default).__name__, str)

        def convert(word: str) -> Any:
            try:
                return UNKNOWN if default is None and re.fullmatch(r"[\d.e-]+|true|false", word, re.I) else kind(word)
            except ValueError:
                return UNKNOWN

        options = {"nargs": "*", "action": _OneOrMany, "type": _converter("", convert), "default": traced(default)}
        self._add(_spellings(name), options)
        if default is True or default is None:
            self._add(_spellings(f"no_{name}"), {"action": "store_false", "dest": name, "default": default})

    def _add_field(self, name: str, field: Field) -> None:
        kind = re.sub(r"typing\.|['\"](?=\w+[\[|])|\s|\|\s*None|None\s*\|", "", field.annotation)
        kind = re.sub(r"^Optional\[(.*)\]$", r"\1", kind)
        listed = re.fullmatch(r"[Ll]ist\[(\w+)\]", kind)
        item, default = listed[1] if listed else kind, self.trace.default_of(field)
        options: dict[str, Any] = {
            "default": default,
            "required": not {"default", "default_factory"} & {*field.options},
        }
        options["type"] = _converter(item, _boolean if item == "bool" else _TYPES.get(item, lambda _: UNKNOWN))
        if kind == "bool":
            options |= {"nargs": "?", "const": True, "required": False, "default": not options["required"] and default}
        elif literal := re.fullmatch(r"Literal(\[(?:'[^'\\]*',?)+\])", re.sub(r", ", ",", field.annotation)):
            options |= {"choices": Items(ast.literal_eval(literal[1])), "type": _converter("str", str)}
        elif listed or item not in _TYPES:
            options["nargs"] = "+" if listed else "*"
        metadata = field.options.get("metadata", Table())
        is_helpers = isinstance(default, Foreign) and default.package == "transformers"  # HfArg may add aliases
        self.open |= is_helpers or not isinstance(metadata, Table) or metadata.open
        more = dict(metadata) if isinstance(metadata, Table) else {}
        aliases = more.get("aliases", ())
        options = {key: more[key] for key in ("choices", "nargs") if key in more} | options
        if not listed and item not in _TYPES and "choices" not in options:
            options["action"] = _OneOrMany
        self._add([*_spellings(name), *(aliases if isinstance(aliases, Items | tuple) else [aliases])], options)
        if kind == "bool" and default is not False:
            self._add(_spellings(f"no_{name}"), {"action": "store_false", "dest": name, "default": default})

    def do_parse_args_into_dataclasses(self, call: Call) -> Any:
        reads_files = {"args_filename", "args_file_flag"} & call.kwargs.keys()
        lenient = call.argument(1, "return_remaining_strings", False)
        return self.fill(call, None if reads_files else self.words(call), lenient=lenient)

    def do_parse_yaml_file(self, call: Call) -> Any:
        given = self.settings_in(next(iter(call.values), None))
        self.open = True  # these keys are not flags, and are not judged
        return self.fill(call, None if given is None else [], given)

    do_parse_json_file = do_parse_yaml_file

    def settings_in(self, path: Any) -> Mapping[str, Any] | None:
        """What a YAML or JSON file holds; None where it can't be read."""
        try:
            return parse_yaml(self.trace.files.read(self.trace.resolve(str(path)) or ""), "").data
        except InputError:
            return None

    def fill(
        self, call: Call, words: list[str] | None, given: Mapping[str, Any] | None = None, lenient: Any = False
    ) -> Any:
        """One object for each class. `given` replaces defaults, as a file of settings does."""
        for action in self._parser._actions:
            if given and action.dest in given:
                value = given[action.dest]
                action.default, action.required = traced(value), False
        values = self.parse(call, words, strict=lenient is False)
        filled = Items(
            self._object(of, names, values, call) for of, names in zip(self._classes, self._names, strict=True)
        )
        others = Table({name: values[name] for name in values if not any(name in names for names in self._names)})
        filled += [Instance(None, others)] * bool(others)
        filled += [UNKNOWN] * (lenient is True) * (1 + (call.kwargs.get("separate_remaining_strings") is True))
        return filled

    def _object(self, of: Any, names: Sequence[str], values: Table, call: Call) -> Any:
        attributes = Table({name: values.get(name, UNKNOWN) for name in names})
        if isinstance(of, Class) and of.is_dataclass:
            return self.trace.instantiate(of, Call([], attributes, call.place))
        return Instance(of if isinstance(of, Class) else None, attributes)


class _OneOrMany(argparse.Action):
    """For a field whose type is not known: no word is a switch, and several are a list."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, option: str | None = None) -> None:
        setattr(namespace, self.dest, True if not values else values[0] if len(values) == 1 else values)


def _spellings(name: str) -> list[str]:
    return list(dict.fromkeys([f"--{name}", f"--{name.replace('_', '-')}"]))

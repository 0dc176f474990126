"""A stand-in for transformers' HfArgumentParser (hf_argparser.py, 4.57 and 5.19)."""

import argparse
import ast
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ..core.errors import InputError
from ..core.syntax import parse_expression
from ..job.flags import as_boolean
from ..job.values import Origin, Value
from ..job.yamlfile import parse_yaml
from .calls import dataclass_fields
from .parsers import TYPES, Parser, converter
from .values import (
    UNKNOWN,
    Call,
    Class,
    Field,
    Foreign,
    Instance,
    Items,
    Table,
    traced,
)

if TYPE_CHECKING:
    from .trace import Trace


class DataclassParser(Parser):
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
        kind = _boolean if isinstance(default, bool) else TYPES.get(type(default).__name__, str)

        def convert(word: str) -> Any:
            try:
                return UNKNOWN if default is None and re.fullmatch(r"[\d.e-]+|true|false", word, re.I) else kind(word)
            except ValueError:
                return UNKNOWN

        options = {"nargs": "*", "action": _OneOrMany, "type": converter("", convert), "default": traced(default)}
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
        options["type"] = converter(item, _boolean if item == "bool" else TYPES.get(item, lambda _: UNKNOWN))
        if kind == "bool":
            options |= {"nargs": "?", "const": True, "required": False, "default": not options["required"] and default}
        elif literal := re.fullmatch(r"Literal(\[(?:'[^'\\]*',?)+\])", re.sub(r", ", ",", field.annotation)):
            options |= {"choices": Items(ast.literal_eval(parse_expression(literal[1]))), "type": converter("str", str)}
        elif listed or item not in TYPES:
            options["nargs"] = "+" if listed else "*"
        metadata = field.options.get("metadata", Table())
        is_helpers = isinstance(default, Foreign) and default.package == "transformers"  # HfArg may add aliases
        self.open |= is_helpers or not isinstance(metadata, Table) or metadata.open
        more = dict(metadata) if isinstance(metadata, Table) else {}
        aliases = more.get("aliases", ())
        options = {key: more[key] for key in ("choices", "nargs") if key in more} | options
        if not listed and item not in TYPES and "choices" not in options:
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


def _boolean(word: str) -> bool:
    if (truth := as_boolean(Value(word, Origin(word))).value) is None:
        raise ValueError(word)
    return truth

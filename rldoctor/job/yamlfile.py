"""Read a YAML or JSON settings file, keeping the line of every key."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ..core.errors import InputError
from ..core.text import one_line
from .values import Origin, Value

MAX_NODES = 50_000  # after aliases are followed
MAX_DEPTH = 40
UNKNOWN_MARK = "\ue000"  # a private character, which stands for text that only running the script could tell
_MERGE = "tag:yaml.org,2002:merge"
_TYPED = {f"tag:yaml.org,2002:{name}" for name in ("null", "bool", "int", "float")}


class YamlSyntaxError(InputError):
    """The program that it is meant for would refuse it too."""

    def __init__(self, file: str | None, line: int | None, problem: str) -> None:
        super().__init__(f"{file}{f':{line}' if line else ''}: not valid YAML: {problem}")
        self.file, self.line, self.problem = file, line, problem


@dataclass(frozen=True)
class YamlFile:
    """A parsed YAML file, with the line of each key.

    `data` holds plain dicts with text keys, lists and scalars. `lines` is by path of keys, as `("a", "b")`.
    """

    file: str | None
    data: dict[str, Any] = field(default_factory=dict)
    lines: Mapping[tuple[str, ...], int] = field(default_factory=dict)
    why_unknown: str = ""  # of the values that hold UNKNOWN_MARK

    def origin(self, *keys: str) -> Origin:
        return Origin(".".join(keys), self.file, self.lines.get(keys), is_key=True)

    def get(self, *keys: str) -> Any:
        found: Any = self.data
        for key in keys:
            found = found.get(key) if isinstance(found, dict) else None
        return found

    def text(self, *keys: str) -> Value[str] | None:
        """A scalar as a flag would spell it, for `flags.as_integer` and its kin. None if it is absent or null."""
        found = self.get(*keys)
        if found is None:
            return None
        if isinstance(found, dict | list):
            return Value(None, self.origin(*keys), "it is not a single value")
        if self.why_unknown and UNKNOWN_MARK in str(found):
            return Value(None, self.origin(*keys), self.why_unknown)
        return Value(str(found).lower() if isinstance(found, bool) else str(found), self.origin(*keys))


def parse_yaml(text: str, file: str | None) -> YamlFile:
    import yaml

    # JSON may be indented with tabs, which YAML forbids.
    source = text.replace("\t", " ") if text.lstrip().startswith("{") else text
    builder = _Builder(yaml.constructor.SafeConstructor())
    try:
        _check_depth(source)
        root = yaml.compose(source, Loader=getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        data = None if root is None else builder.build(root, ())
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else None
        has_tab = line and "\t" in "".join(source.split("\n")[line - 1 : line])
        problem = one_line(str(error.problem)) + (" (the line holds a tab)" if has_tab else "")
        raise YamlSyntaxError(file, line, problem) from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise InputError(f"{file}: not readable as YAML: {one_line(str(error))}") from None
    if not isinstance(data, dict | None):
        raise InputError(f"{file}: expected settings as `key: value` lines")
    return YamlFile(file, data or {}, builder.lines)


def _check_depth(source: str) -> None:
    """Refuse too deep or too large a file: libyaml's composer recurses in C, and would crash the process."""
    import yaml

    depth = 0
    for count, event in enumerate(yaml.parse(source, Loader=getattr(yaml, "CSafeLoader", yaml.SafeLoader))):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH or count > MAX_NODES:
            raise ValueError(f"it is nested deeper than {MAX_DEPTH} or holds over {MAX_NODES} values")


class _Builder:
    def __init__(self, constructor: Any) -> None:
        self.lines: dict[tuple[str, ...], int] = {}
        self._constructor = constructor
        self._count = 0

    def build(self, node: Any, path: tuple[str, ...], depth: int = 0) -> Any:
        self._count += 1
        if self._count > MAX_NODES or depth > MAX_DEPTH:
            raise ValueError(f"its aliases expand to over {MAX_NODES} values or {MAX_DEPTH} levels")
        if node.id == "sequence":
            return [self.build(item, (*path, str(index)), depth + 1) for index, item in enumerate(node.value)]
        if node.id == "mapping":
            return self._mapping(node, path, depth)
        if node.tag not in _TYPED or len(node.value) > 100:
            return node.value
        try:
            return self._constructor.construct_object(node)
        except (ValueError, LookupError):
            return node.value

    def _mapping(self, node: Any, path: tuple[str, ...], depth: int) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        for key, value in node.value:
            if key.tag == _MERGE:
                for base in reversed(value.value) if value.id == "sequence" else [value]:
                    mapping |= self.build(base, path, depth + 1) if base.id == "mapping" else {}
        for key, value in node.value:
            if key.tag != _MERGE and key.id == "scalar":
                mapping[key.value] = self.build(value, (*path, key.value), depth + 1)
                self.lines[(*path, key.value)] = key.start_mark.line + 1
        return mapping

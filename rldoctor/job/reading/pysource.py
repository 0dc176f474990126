"""Read Python files without running them: literals, dataclass fields and argparse options."""

import ast
import operator
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from ...core.errors import InputError
from ...core.syntax import parse_module
from ...core.textfile import read_text_file

_ARITHMETIC: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
}
_LARGEST = 1 << 62


class NotLiteral(Exception):
    """Only running the code could tell the value."""


@dataclass(frozen=True)
class Option:
    """One `add_argument` call. A default that is no literal is None."""

    flags: tuple[str, ...]
    default: Any
    choices: list[Any] | None
    takes: str  # "none", "one" or "many" values
    node: ast.Call


# Several readers go through the same files of a framework. None of them changes a tree.
_parsed = lru_cache(maxsize=64)(parse_module)


def parse_python(text: str, name: str | Path) -> ast.Module:
    try:
        return _parsed(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise InputError(f"{name}: not readable as Python: {error}") from None


def read_python(path: Path) -> ast.Module:
    return parse_python(read_text_file(path).text, path)


def literal(node: ast.expr, names: Mapping[str, Any] | None = None) -> Any:
    """A constant, a list of them, one of `names`, or whole-number arithmetic on those. Raises NotLiteral."""
    if isinstance(node, ast.Constant) and isinstance(node.value, str | int | float | None):
        return node.value
    if isinstance(node, ast.Name) and names and node.id in names:
        return names[node.id]
    if isinstance(node, ast.List | ast.Tuple):
        return [literal(item, names) for item in node.elts]
    if isinstance(node, ast.JoinedStr):
        parts = [part.value if isinstance(part, ast.FormattedValue) else part for part in node.values]
        if not any(getattr(part, "format_spec", None) for part in node.values):
            return "".join(str(literal(part, names))[:4096] for part in parts)
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        number = literal(node.operand, names)
        if isinstance(number, int | float):
            return -number
    if isinstance(node, ast.BinOp) and type(node.op) in _ARITHMETIC:
        left, right = literal(node.left, names), literal(node.right, names)
        if all(isinstance(side, int) and 0 < abs(side) < _LARGEST for side in (left, right)):
            return _ARITHMETIC[type(node.op)](left, right)
    raise NotLiteral


def literal_or_none(node: ast.expr | None, names: Mapping[str, Any] | None = None) -> Any:
    try:
        return None if node is None else literal(node, names)
    except NotLiteral:
        return None


def last_name(node: ast.expr) -> str:
    """`GRPOConfig` for both `GRPOConfig` and `trl.GRPOConfig`."""
    return node.attr if isinstance(node, ast.Attribute) else node.id if isinstance(node, ast.Name) else ""


def keyword(call: ast.Call, name: str) -> ast.expr | None:
    return next((word.value for word in call.keywords if word.arg == name), None)


def classes(tree: ast.Module) -> dict[str, ast.ClassDef]:
    return {node.name: node for node in tree.body if isinstance(node, ast.ClassDef)}


def field_nodes(definition: ast.ClassDef) -> Iterator[tuple[str, ast.expr | None]]:
    """A dataclass's own fields, each with the expression of its default."""
    for statement in definition.body:
        if isinstance(statement, ast.AnnAssign) and isinstance(statement.target, ast.Name):
            default = statement.value
            if isinstance(default, ast.Call) and last_name(default.func) == "field":
                default = keyword(default, "default")
            yield statement.target.id, default


def fields(definition: ast.ClassDef) -> dict[str, Any]:
    return {name: literal_or_none(default) for name, default in field_nodes(definition)}


def options(
    node: ast.AST, names: Mapping[str, Any] | None = None, calls: Collection[str] = ("add_argument",)
) -> Iterator[Option]:
    """Every statement that is one of these calls, with loops over literal lists unrolled."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.For) and isinstance(child.target, ast.Name):
            items = literal_or_none(child.iter)
            for item in items[:8] if isinstance(items, list) and not names else [None]:
                yield from options(child, {**(names or {}), child.target.id: item}, calls)
        elif isinstance(child, ast.Call) and last_name(child.func) in calls:
            yield _option(child, names)
        elif not isinstance(child, ast.expr):
            yield from options(child, names, calls)


def _option(call: ast.Call, names: Mapping[str, Any] | None) -> Option:
    def given(name: str) -> Any:
        return literal_or_none(keyword(call, name), names)

    flags = tuple(flag for word in call.args if isinstance(flag := literal_or_none(word, names), str))
    action, default = given("action"), given("default")
    if action in ("store_true", "store_false"):
        return Option(flags, action == "store_false" if default is None else default, None, "none", call)
    return Option(flags, default, given("choices"), "many" if given("nargs") else "one", call)

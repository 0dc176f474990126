"""A bug's `when`: an expression in Python's syntax over a job's settings. It is interpreted here, and never run."""

import ast
import operator
import re
from collections.abc import Callable
from functools import cache
from typing import Any, Protocol

from ..core.syntax import parse_expression

QUESTIONS = ("given", "installed", "code_has")
_WORDS = {"true": True, "false": False, "none": None, "null": None}
_OPERATORS: dict[type[ast.AST], Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda item, items: item in items,
    ast.NotIn: lambda item, items: item not in items,
    ast.Add: operator.add,
    ast.Mult: operator.mul,
    ast.Mod: operator.mod,
}
_SYNTAX = (
    *(ast.BoolOp, ast.And, ast.Or, ast.UnaryOp, ast.Not, ast.Compare, ast.BinOp, ast.Call),
    *(ast.Name, ast.Attribute, ast.Constant, ast.Tuple, ast.Load, *_OPERATORS),
)


class Unknown(Exception):
    """A fact that only running the job could tell."""


class Facts(Protocol):
    """What is known of one job. Both methods raise Unknown."""

    def value(self, name: str) -> object:
        """The value of a setting; None where it is not set."""

    def answer(self, question: str, subject: str) -> bool:
        """Answer one of QUESTIONS about the subject."""


def holds(condition: str, facts: Facts) -> bool | None:
    """Whether a condition holds; None where it hangs on something unknown. An empty one always holds."""
    try:
        return not condition or bool(_value(_parse(condition), facts))
    except Unknown:
        return None


def verify(condition: str) -> None:
    """Check that a condition is valid. Raises ValueError, saying what is wrong with it."""
    try:
        for node in ast.walk(_parse(condition or "True")):
            if not _is_allowed(node):
                raise ValueError(f"can't hold {ast.unparse(node) or type(node).__name__}")
            if isinstance(node, ast.Call) and _name(node.func) in ("matches", "code_has"):
                re.compile(ast.literal_eval(node.args[-1]))
    except (SyntaxError, RecursionError, TypeError, re.error) as error:
        raise ValueError(f"is not a valid condition: {error}") from None


@cache
def _parse(condition: str) -> ast.expr:
    return parse_expression(f"({condition})")


def _is_allowed(node: ast.AST) -> bool:
    if isinstance(node, ast.Call):
        name = _name(node.func)
        return len(node.args) == 1 if name in QUESTIONS else name == "matches" and len(node.args) == 2
    return len(node.ops) == 1 if isinstance(node, ast.Compare) else isinstance(node, _SYNTAX)


def _value(node: ast.expr, facts: Facts) -> Any:
    match node:
        case ast.Constant(value=value):
            return value
        case ast.Tuple(elts=items):
            return [_value(item, facts) for item in items]
        case ast.UnaryOp(operand=operand):
            return not _value(operand, facts)
        case ast.BoolOp(op=op, values=operands):
            return _either(operands, facts, decisive=isinstance(op, ast.Or))
        case ast.Compare(left=left, ops=[op], comparators=[right]) | ast.BinOp(left=left, op=op, right=right):
            try:
                return _OPERATORS[type(op)](_value(left, facts), _value(right, facts))
            except (TypeError, ZeroDivisionError):  # a setting that is not set is above and below nothing
                return None
        case ast.Call(args=[text, pattern]):
            found = _value(text, facts)
            return found is not None and bool(re.search(_value(pattern, facts), str(found)))
        case ast.Call(func=ast.Name(id=question), args=[subject]):
            return facts.answer(question, str(subject.value) if isinstance(subject, ast.Constant) else _name(subject))
    return _typed(facts.value(_name(node)))


def _name(node: ast.expr) -> str:
    return f"{_name(node.value)}.{node.attr}" if isinstance(node, ast.Attribute) else getattr(node, "id", "")


def _either(operands: list[ast.expr], facts: Facts, decisive: bool) -> bool:
    """One decisive operand settles it, whatever is unknown of the others."""
    unknown = False
    for operand in operands:
        try:
            if bool(_value(operand, facts)) is decisive:
                return decisive
        except Unknown:
            unknown = True
    if unknown:
        raise Unknown
    return not decisive


def _typed(value: object) -> object:
    """A command line gives everything as text."""
    if not isinstance(value, str):
        return value
    try:
        return float(value)
    except ValueError:
        return _WORDS.get(value.lower(), value)

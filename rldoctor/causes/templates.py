"""Fill messages and fixes with the values that a log shows."""

import ast
import math
import operator
import re
import shlex
from collections.abc import Callable, Mapping
from typing import Any

from ..core.syntax import parse_expression
from ..core.text import listing

# Not `${VARIABLE}`, and not JSON.
_FIELD = re.compile(r"(?<!\$)\{(?P<expression>[a-z_(\d][\w ()+*/%,.-]*)(?:\|(?P<default>[^{}]*))?\}")
_OPTIONAL = re.compile(r"\[\[(.*?)\]\](?!\])", re.DOTALL)
_LARGEST = 10**12
_PACKAGES = {"yaml": "pyyaml", "PIL": "pillow", "cv2": "opencv-python", "sklearn": "scikit-learn"}
_PACKAGES |= {"hydra": "hydra-core", "megatron": "megatron-core", "flashinfer": "flashinfer-python", "zmq": "pyzmq"}
_PACKAGES |= {"flash_attn_2_cuda": "flash-attn", "pynvml": "nvidia-ml-py", "pkg_resources": "setuptools"}


class _MissingValue(Exception):
    """The log doesn't show the value, or it can't be computed from what the log shows."""


def render(template: str, values: Mapping[str, str]) -> str | None:
    """Fill the template with the values. None if one is missing that the template can't do without."""

    def keep_if_complete(part: re.Match[str]) -> str:
        if not _FIELD.search(part[1]):
            return part[0]
        return "" if _fill(part[1], values, quote=False) is None else part[1]

    lines = _OPTIONAL.sub(keep_if_complete, template).split("\n")
    filled = [_fill(line, values, quote=line.startswith("  ")) for line in lines]
    return None if None in filled else "\n".join(line or "" for line in filled).strip("\n")


def outline(template: str) -> str:
    """Word the template for a reader with no log: `<port>` where a value would stand."""
    text = _OPTIONAL.sub(lambda part: part[1] if _FIELD.search(part[1]) else part[0], template)
    return _FIELD.sub(lambda field: f"<{field['expression']}>", text).strip("\n")


def names_in(template: str) -> set[str]:
    """Return the names that a template uses. Raises ValueError if it has a field that can't be computed."""
    names: set[str] = set()
    for field in _FIELD.finditer(template):
        try:
            nodes = list(ast.walk(parse_expression(field["expression"])))
        except SyntaxError:
            raise ValueError(f"{field[0]} is not a value or a formula") from None
        called = [node.func for node in nodes if isinstance(node, ast.Call)]
        known = (ast.Name, ast.Constant, ast.BinOp, ast.Call, ast.Load, *_OPERATORS)
        if not all(isinstance(node, known) for node in nodes):
            raise ValueError(f"{field[0]} is not a value or a formula")
        if not all(isinstance(function, ast.Name) and function.id in _FUNCTIONS for function in called):
            raise ValueError(f"{field[0]} calls a function other than {listing(_FUNCTIONS, 'or')}")
        names |= {node.id for node in nodes if isinstance(node, ast.Name) and node not in called}
    return names


def _fill(text: str, values: Mapping[str, str], quote: bool) -> str | None:
    def value_of(field: re.Match[str]) -> str:
        try:
            value = _evaluate(parse_expression(field["expression"]), values)
            shown = f"{value:.2f}".rstrip("0").rstrip(".") if isinstance(value, float) else str(value)
        except (_MissingValue, ArithmeticError, SyntaxError, TypeError, ValueError):
            if field["default"] is None:
                raise _MissingValue from None
            return field["default"]
        return shlex.quote(shown) if quote else shown

    try:
        return _FIELD.sub(value_of, text)
    except _MissingValue:
        return None


def _evaluate(node: ast.expr, values: Mapping[str, str]) -> Any:
    if isinstance(node, ast.Name) and values.get(node.id):
        return values[node.id]
    if isinstance(node, ast.Constant):
        return node.value
    if isinstance(node, ast.BinOp) and type(node.op) in _OPERATORS:
        return _OPERATORS[type(node.op)](*(_number(_evaluate(side, values)) for side in (node.left, node.right)))
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id in _FUNCTIONS:
        arguments = [_evaluate(argument, values) for argument in node.args]
        takes_text = node.func.id in ("gib", "package")
        return _FUNCTIONS[node.func.id](*map(str if takes_text else _number, arguments))
    raise _MissingValue


def _number(value: str | float) -> float:
    number = float(value.replace(",", "")) if isinstance(value, str) else value
    return int(number) if number == int(number) else number


def _divisors(number: int) -> list[int]:
    if not 0 < number < _LARGEST:
        raise _MissingValue
    small = [divisor for divisor in range(1, math.isqrt(number) + 1) if number % divisor == 0]
    return sorted({*small, *(number // divisor for divisor in small)})


def _nearest_divisors(number: int, wanted: int) -> str:
    below = [divisor for divisor in _divisors(number) if divisor <= wanted]
    above = [divisor for divisor in _divisors(number) if divisor > wanted]
    return listing(below[-1:] + above[:1], "or")


def _gib(size: str) -> float:
    parts = re.fullmatch(r"([\d.,]+)\s*([KMGT]?)(?:i?B|bytes)?", size.strip(), re.IGNORECASE)
    if not parts:
        raise _MissingValue
    return _number(parts[1]) * 1024.0 ** (" KMGT".index(parts[2].upper() or " ") - 3)


def _package(module: str) -> str:
    top = module.partition(".")[0]
    return _PACKAGES.get(top, top.replace("_", "-"))


_OPERATORS: dict[type[ast.AST], Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "divisors": lambda number, most=_LARGEST: listing((each for each in _divisors(number) if each <= most), "or"),
    "nearest_divisors": _nearest_divisors,
    "divisor_below": lambda number, most: max(each for each in _divisors(number) if each <= most),
    "round_up": lambda number, step: math.ceil(number / step) * step,
    "round_down": lambda number, step: math.floor(number / step) * step,
    "gib": _gib,
    "min": min,
    "max": max,
    "round": round,
    "package": _package,
}

"""Bash's integer arithmetic, where a value may be unknown."""

import operator
import re
from collections.abc import Callable
from functools import partial

from ..pieces import HOLE, Extent, literal, unknown_text, why_unknown, with_holes
from .limits import MAX_NESTING, Budget
from .state import State

_TOKEN = re.compile(r"\s*([\w#\0]+|\+\+|--|\*\*|(?:<<|>>|[-+*/%&|^<>=!])=|<<|>>|&&|\|\||\S)")
_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_LEVELS = ("||", "&&", "|", "^", "&", "== !=", "< <= > >=", "<< >>", "+ -", "* / %", "**")
_PRECEDENCE = {symbol: level for level, symbols in enumerate(_LEVELS) for symbol in symbols.split()}
_ASSIGNMENTS = {"=", "+=", "-=", "*=", "/=", "%=", "<<=", ">>=", "&=", "|=", "^="}
_UNARY: dict[str, Callable[[int], int]] = {
    "-": operator.neg,
    "+": operator.pos,
    "~": operator.invert,
    "!": operator.not_,
}


def _divide(left: int, right: int) -> int:
    return abs(left) // abs(right) * (1 if (left < 0) == (right < 0) else -1)


def _power(base: int, exponent: int) -> int:
    if exponent < 0:
        raise ValueError(exponent)
    return pow(base, exponent, 1 << 64)


_BINARY: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": _divide,
    "%": lambda left, right: left - right * _divide(left, right),
    "**": _power,
    "<<": lambda left, right: left << (right & 63),
    ">>": lambda left, right: left >> (right & 63),
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


def _wrapped(number: int) -> int:
    return (number + (1 << 63)) % (1 << 64) - (1 << 63)


def _number(token: str) -> int:
    base, _, digits = token.rpartition("#")
    if base:
        return int(digits, int(base))
    return int(token, 16 if token[:2].lower() == "0x" else 8 if token[0] == "0" else 10)


class Calculator:
    """Evaluates bash's arithmetic. After a result of None, `why` says what was unknown."""

    def __init__(self, state: State, budget: Budget) -> None:
        self.why = ""
        self.unset: list[str] = []
        self._state = state
        self._budget = budget
        self._tokens: list[str] = []
        self._depth = 0
        self._taken: bool | None = True  # whether `&&`, `||` and `?:` let this operand be evaluated

    def evaluate(self, expression: str) -> int | None:
        outer = self._tokens, self._depth, self._taken
        self._tokens = _TOKEN.findall(expression.strip())[::-1]
        self._budget.spend(1 + len(self._tokens) / 4)
        try:
            result = self._sequence() if self._tokens else 0
            if self._tokens:
                raise ValueError(expression)
        except (ValueError, IndexError, ZeroDivisionError):
            self.why = self.why or f"bash can't compute {expression.strip()[:60]}"
            result = None
        self._tokens, self._depth, self._taken = outer
        return result

    def _accept(self, *symbols: str) -> str:
        return self._tokens.pop() if self._tokens and self._tokens[-1] in symbols else ""

    def _expect(self, symbol: str) -> None:
        if not self._accept(symbol):
            raise ValueError(symbol)

    def _sequence(self) -> int | None:
        result = self._assignment()
        while self._accept(","):
            result = self._assignment()
        return result

    def _assignment(self) -> int | None:
        if len(self._tokens) > 1 and self._tokens[-2] in _ASSIGNMENTS and _NAME.fullmatch(self._tokens[-1]):
            name, symbol = self._tokens.pop(), self._tokens.pop()
            old = None if symbol == "=" else self._load(name, counter=True)
            value = self._deeper(self._assignment)
            return self._store(name, value if symbol == "=" else self._apply(symbol[:-1], old, value))
        condition = self._binary(0)
        if not self._accept("?"):
            return condition
        truth = None if condition is None else bool(condition)
        first = self._deeper(self._sequence, truth)
        self._expect(":")
        second = self._deeper(self._assignment, None if truth is None else not truth)
        return None if truth is None else first if truth else second

    def _binary(self, level: int) -> int | None:
        left = self._unary()
        while self._tokens and _PRECEDENCE.get(self._tokens[-1], -1) >= level:
            symbol = self._tokens.pop()
            operand = partial(self._binary, _PRECEDENCE[symbol] + (symbol != "**"))
            if symbol not in ("&&", "||"):
                left = self._apply(symbol, left, self._deeper(operand))
                continue
            needed = None if left is None else bool(left) == (symbol == "&&")
            right = self._deeper(operand, needed)
            decisive = left if needed is False else right if needed else None
            left = None if decisive is None else int(bool(decisive))
        return left

    def _unary(self) -> int | None:
        token = self._tokens.pop()
        if token in ("++", "--"):
            name = self._tokens.pop()
            if not _NAME.fullmatch(name):
                raise ValueError(name)
            return self._store(name, self._apply(token[0], self._load(name, counter=True), 1))
        if token in _UNARY:
            value = self._deeper(self._unary)
            return None if value is None else _wrapped(_UNARY[token](value))
        if token == "(":
            value = self._deeper(self._sequence)
            self._expect(")")
            return value
        if HOLE in token:
            return None
        return self._variable(token) if _NAME.fullmatch(token) else _wrapped(_number(token))

    def _variable(self, name: str) -> int | None:
        if self._accept("["):
            index = self._deeper(self._sequence)
            self._expect("]")
            if self._accept("++", "--", *_ASSIGNMENTS):
                self._state.forget(name, f"arithmetic changes an item of ${name}")
                raise ValueError(name)
            return None if index is None else self._load(name, index)
        step = self._accept("++", "--")
        value = self._load(name, counter=bool(step))
        if step:
            self._store(name, self._apply(step[0], value, 1))
        return value

    def _deeper(self, read: Callable[[], int | None], taken: bool | None = True) -> int | None:
        if self._depth > MAX_NESTING:
            raise ValueError(self._depth)
        outer = self._taken
        self._taken = False if False in (outer, taken) else outer and taken
        self._depth += 1
        result = read()
        self._depth -= 1
        self._taken = outer
        return result

    def _apply(self, symbol: str, left: int | None, right: int | None) -> int | None:
        if left is None or right is None or self._taken is False:
            return None
        return _wrapped(_BINARY[symbol](left, right))

    def _load(self, name: str, index: int = 0, *, counter: bool = False) -> int | None:
        """Read a variable as a number.

        Bash takes an unset variable as 0. That is meant of a counter; otherwise the user has yet to supply it.
        """
        variable = self._state.look_up(name)
        text = variable.item(index) if variable else None
        self.unset += [name] if variable is None else []
        if text is None and counter:
            return 0
        if why := f"${name} is not set" if text is None else why_unknown(text):
            self.why = self.why or why
            return None
        return self._deeper(partial(self.evaluate, with_holes(text or ())))

    def _store(self, name: str, value: int | None) -> int | None:
        if self._taken is not False:
            certain = self._taken and value is not None
            why = self.why or f"${name} is computed from an unknown value"
            self._state.set(name, literal(str(value)) if certain else unknown_text(why, Extent.WORD))
        return value

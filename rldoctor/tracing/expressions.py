"""The values of Python's expressions."""

import ast
import builtins
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any

from .state import Miss, State, TooLong, Unbound
from .values import (
    SCALARS,
    TEXT,
    UNKNOWN,
    Call,
    Class,
    Foreign,
    Function,
    Imitation,
    Instance,
    Items,
    Method,
    Module,
    Scope,
    Table,
    Unknown,
    is_known,
    truth,
)

MOST_ITEMS = 256
_LONGEST_TEXT = 1 << 20
_LARGEST_NUMBER = 1 << 64
_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda item, whole: item in whole,
    ast.NotIn: lambda item, whole: item not in whole,
}


def computed(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Apply one of Python's own pure functions to known values."""
    if not all(map(is_known, (*args, *kwargs.values()))):
        return UNKNOWN
    try:
        value = function(*args, **kwargs)
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
        return UNKNOWN
    if isinstance(value, list | tuple):
        return Items(value) if len(value) <= MOST_ITEMS else UNKNOWN
    if isinstance(value, str):
        return value if len(value) <= _LONGEST_TEXT else TEXT
    too_large = isinstance(value, int) and abs(value) > _LARGEST_NUMBER
    return value if isinstance(value, SCALARS) and not too_large else UNKNOWN


def listed(whole: Any) -> list[Any] | None:
    """What a loop over it goes through; None where that is not known, or is too much to follow."""
    return list(whole) if isinstance(whole, Items | Table) and not whole.open and len(whole) <= MOST_ITEMS else None


def is_text(value: Any) -> bool:
    return isinstance(value, str) or value is TEXT


class Expressions(State, ast.NodeVisitor):
    """`visit` gives an expression's value."""

    def __init__(self) -> None:
        super().__init__()
        self.builtins = Foreign("builtins")

    def call(self, function: Any, call: Call) -> Any:
        raise NotImplementedError

    def assign(self, target: ast.expr, value: Any) -> None:
        raise NotImplementedError

    def visit(self, node: ast.AST) -> Any:
        self.steps_left -= 1
        if self.steps_left < 0:
            raise TooLong
        return super().visit(node)

    def generic_visit(self, node: ast.AST) -> Any:
        """Syntax that is not understood may run any of its parts."""
        with self.maybe():
            self.lose(*map(self.visit, ast.iter_child_nodes(node)))
        return UNKNOWN

    def visit_Constant(self, node: ast.Constant) -> Any:
        return node.value if isinstance(node.value, SCALARS) else UNKNOWN

    def visit_Name(self, node: ast.Name) -> Any:
        scope: Scope | None = self.scope
        while scope:
            if node.id in scope.variables or scope.variables.open:
                return scope.variables.get(node.id, UNKNOWN)
            scope = scope.outer
        if self.sure and not hasattr(builtins, node.id):
            has_saved = any(result.function.name.startswith(("save_", "push_to")) for result in self.results)
            self.unbound.append(Unbound(self.scope.module, node.id, self.place(node), has_saved))
        return self.builtins.attribute(node.id)

    def visit_NamedExpr(self, node: ast.NamedExpr) -> Any:
        self.assign(node.target, value := self.visit(node.value))
        return value

    def visit_JoinedStr(self, node: ast.JoinedStr) -> Any:
        parts = [self.visit(part) for part in node.values]
        return computed("".join, Items(parts)) if all(isinstance(part, str) for part in parts) else TEXT

    def visit_FormattedValue(self, node: ast.FormattedValue) -> Any:
        value = self.visit(node.value)
        return str(value) if isinstance(value, SCALARS) and node.conversion == -1 and not node.format_spec else TEXT

    def visit_List(self, node: ast.List | ast.Tuple | ast.Set) -> Any:
        return self.items(node.elts)

    visit_Tuple = visit_Set = visit_List

    def items(self, nodes: Sequence[ast.expr]) -> Items:
        items = Items()
        for node in nodes:
            if not isinstance(node, ast.Starred):
                items.append(self.visit(node))
            elif isinstance(more := self.visit(node.value), Items):
                items += more
                items.open |= more.open
            else:
                items.open = True
        return items

    def visit_Dict(self, node: ast.Dict) -> Any:
        table = Table()
        for key, value in zip(node.keys, node.values, strict=True):
            name, held = key and self.visit(key), self.visit(value)
            self.merge(table, held if key is None else Table({name: held}) if isinstance(name, SCALARS) else UNKNOWN)
        return table

    def merge(self, table: Table, other: Any) -> None:
        """Do as `table.update(other)`."""
        if not isinstance(other, Table) or other.open:
            table.update(dict.fromkeys(table, UNKNOWN))
            table.open = True
        for key, value in list(other.items()) if isinstance(other, Table) else ():
            self.store(table, key, value)

    def visit_Attribute(self, node: ast.Attribute) -> Any:
        return self.attribute(self.visit(node.value), node.attr)

    def attribute(self, owner: Any, name: str) -> Any:
        if isinstance(owner, Foreign):
            return owner.attribute(name)
        if isinstance(owner, Module):
            return owner.variables.get(name, UNKNOWN)
        if isinstance(owner, Instance | Class):
            return self._member(owner, name)
        if isinstance(owner, PurePosixPath) and name in ("parent", "parents", "name", "stem", "suffix"):
            return Items(owner.parents) if name == "parents" else getattr(owner, name)
        has_methods = isinstance(owner, str | PurePosixPath | Items | Table | Imitation) or owner is TEXT
        return Method(owner, name) if has_methods else UNKNOWN

    def _member(self, owner: Instance | Class, name: str) -> Any:
        if isinstance(owner, Instance) and (name in owner.attributes or name == "__dict__"):
            return owner.attributes.get(name, owner.attributes)
        of = owner.of if isinstance(owner, Instance) else owner
        member = of.member(name) if of else UNKNOWN
        if not isinstance(member, Function):
            return UNKNOWN if isinstance(owner, Instance) and owner.attributes.open else member
        if member.kind == "classmethod":
            return replace(member, args=(of,))
        if member.kind == "staticmethod" or owner is of:
            return member
        bound = replace(member, args=(owner,))
        return self.call(bound, Call([], {}, member.place)) if member.kind == "property" else bound

    def visit_Subscript(self, node: ast.Subscript) -> Any:
        whole, key = self.visit(node.value), self.visit(node.slice)
        if isinstance(whole, Foreign):
            return self.call(whole.attribute("__getitem__"), Call([key], {}, self.place(node)))
        if isinstance(whole, str) and isinstance(key, str) and self.sure:
            self.misused.append((whole, self.place(node)))
        if isinstance(whole, str) and isinstance(key, int):
            return computed(operator.getitem, whole, key)
        if isinstance(whole, Table) and isinstance(key, SCALARS):
            if key not in whole and not whole.open and self.sure:
                self.misses.append(Miss(whole, key, self.place(node)))
            return whole.get(key, UNKNOWN)
        if isinstance(whole, Items) and not whole.open and isinstance(key, int) and -len(whole) <= key < len(whole):
            return whole[key]
        if isinstance(key, slice) and (isinstance(whole, str) or (isinstance(whole, Items) and not whole.open)):
            return type(whole)(whole[key])
        return UNKNOWN if isinstance(whole, (*SCALARS, Unknown)) or is_known(whole) else self.lose(whole)

    def visit_Slice(self, node: ast.Slice) -> Any:
        ends = [part and self.visit(part) for part in (node.lower, node.upper)]
        return slice(*ends) if node.step is None and all(isinstance(end, int | None) for end in ends) else UNKNOWN

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        value = self.visit(node.operand)
        if isinstance(node.op, ast.Not):
            return UNKNOWN if (holds := truth(value)) is None else not holds
        return computed(operator.neg, value) if isinstance(node.op, ast.USub) else UNKNOWN

    def visit_BinOp(self, node: ast.BinOp) -> Any:
        return self.combine(node.op, self.visit(node.left), self.visit(node.right))

    def combine(self, op: ast.operator, left: Any, right: Any) -> Any:
        if isinstance(op, ast.Add) and isinstance(left, Items):
            joined = Items([*left, *(right if isinstance(right, Items) else ())])
            joined.open = left.open or not isinstance(right, Items) or right.open
            return joined if len(joined) <= MOST_ITEMS else self.lose(joined)
        if isinstance(op, ast.Add) and (is_text(left) or is_text(right)):
            return computed(operator.add, left, right) if isinstance(left, str) and isinstance(right, str) else TEXT
        on_numbers = isinstance(left, int | float) and isinstance(right, int | float)
        if type(op) in _OPERATORS and (on_numbers or isinstance(op, ast.Div)):
            return computed(_OPERATORS[type(op)], left, right)
        return UNKNOWN

    def visit_Compare(self, node: ast.Compare) -> Any:
        left, right, *more = (self.visit(part) for part in (node.left, *node.comparators))
        op = node.ops[0]
        if more or isinstance(left, Unknown | Foreign) or isinstance(right, Unknown | Foreign):
            return UNKNOWN
        if isinstance(op, ast.Is | ast.IsNot):
            return (left is right) == isinstance(op, ast.Is) if isinstance(right, bool | None) else UNKNOWN
        if isinstance(op, ast.In | ast.NotIn) and isinstance(right, Table) and not right.open:
            if isinstance(left, SCALARS) and right.get(left) is UNKNOWN:
                return UNKNOWN  # a branch may or may not have added it
            right = Items(right)
        return computed(_OPERATORS[type(op)], left, right)

    def visit_BoolOp(self, node: ast.BoolOp) -> Any:
        for index, part in enumerate(node.values[:-1]):
            value = self.visit(part)
            if (holds := truth(value)) is None:
                with self.maybe():
                    self.lose(*map(self.visit, node.values[index + 1 :]))
                return self.lose(value)
            if holds == isinstance(node.op, ast.Or):
                return value
        return self.visit(node.values[-1])

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        if (holds := truth(self.visit(node.test))) is not None:
            return self.visit(node.body if holds else node.orelse)
        for branch in (node.body, node.orelse):
            with self.maybe():
                self.lose(self.visit(branch))
        return UNKNOWN

    def visit_ListComp(self, node: ast.ListComp | ast.SetComp | ast.GeneratorExp) -> Any:
        """Over something foreign, such as a file, it gives an open list with one item that stands for all."""
        items = Items()
        with self.inside(Scope(self.scope.module, Table(), self.scope)):
            items.open = not self._comprehend(node.generators, lambda: items.append(self.visit(node.elt)))
        return items

    visit_SetComp = visit_GeneratorExp = visit_ListComp

    def visit_DictComp(self, node: ast.DictComp) -> Any:
        table, entry = Table(), ast.Dict([node.key], [node.value])
        with self.inside(Scope(self.scope.module, Table(), self.scope)):
            is_exact = self._comprehend(node.generators, lambda: self.merge(table, self.visit(entry)))
        return table if is_exact else self.lose(table)

    def _comprehend(self, clauses: Sequence[ast.comprehension], add: Callable[[], None]) -> bool:
        """Call `add` for each item. Returns whether those are exactly the items that the program will get."""
        if not clauses:
            add()
            return True
        clause, is_exact = clauses[0], True
        whole = self.visit(clause.iter)
        if (items := listed(whole)) is None:
            with self.maybe():
                self.assign(clause.target, self.any_item(whole, clause.iter))
                # A test for blank lines leaves the item standing for all the others.
                if all(ast.unparse(test).removesuffix(".strip()") == ast.unparse(clause.target) for test in clause.ifs):
                    self._comprehend(clauses[1:], add)
            return False
        for item in items:
            self.assign(clause.target, item)
            tests = [truth(self.visit(test)) for test in clause.ifs]
            if None in tests:
                is_exact = False
            elif all(tests):
                is_exact &= self._comprehend(clauses[1:], add)
        return is_exact

    def any_item(self, whole: Any, node: ast.expr) -> Any:
        """What a loop gets from something whose items cannot be listed."""
        if isinstance(whole, Foreign):
            return self.record(whole.attribute("__next__"), Call([], {}, self.place(node)))
        return UNKNOWN if is_known(whole) else self.lose(whole)

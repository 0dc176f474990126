"""Python's statements. Each `visit` gives True where the statement surely leaves its function or loop."""

import ast
from collections.abc import Sequence
from typing import Any

from .calls import Calls
from .expressions import listed
from .state import Raises
from .values import SCALARS, UNKNOWN, Call, Class, Foreign, Instance, Items, Module, Table, truth

_MOST_ROUNDS = 64


class Statements(Calls):
    def block(self, statements: Sequence[ast.stmt]) -> bool:
        """Returns whether it surely leaves its function or loop."""
        scope = self.scope
        for index, statement in enumerate(statements):
            exits = (len(scope.returned), scope.loop_exits)
            if self.visit(statement) is True:
                return True
            if exits != (len(scope.returned), scope.loop_exits):
                self._perhaps(statements[index + 1 :])
                break
        return False

    def _perhaps(self, *blocks: Sequence[ast.stmt]) -> None:
        for statements in blocks:
            with self.maybe():
                self.block(statements)

    def visit_Expr(self, node: ast.Expr) -> None:
        self.visit(node.value)

    def visit_Assert(self, node: ast.Assert) -> None:
        self.visit(node.test)

    def visit_Assign(self, node: ast.Assign) -> None:
        value = self.visit(node.value)
        for target in node.targets:
            self.assign(target, value)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> None:
        if node.value:
            self.assign(node.target, self.visit(node.value))

    def visit_AugAssign(self, node: ast.AugAssign) -> None:
        before = self.visit(node.target)
        after = self.combine(node.op, before, self.visit(node.value))
        if isinstance(before, Items | Table):  # it is changed in place, under all its names
            before.open = True
        self.assign(node.target, after)

    def visit_Delete(self, node: ast.Delete) -> None:
        for target in node.targets:
            if isinstance(target, ast.Subscript):
                self.lose(self.visit(target.value))
            else:
                self.assign(target, UNKNOWN)

    def visit_Global(self, node: ast.Global) -> None:
        self.scope.shared.update(dict.fromkeys(node.names, self.scope.module.variables))

    def visit_Nonlocal(self, node: ast.Nonlocal) -> None:
        for name in node.names:
            owner = self.scope.outer
            while owner and name not in owner.variables:
                owner = owner.outer
            self.scope.shared[name] = (owner or self.scope).variables

    def assign(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Name):
            self.store(self.scope.shared.get(target.id, self.scope.variables), target.id, value)
        elif isinstance(target, ast.Attribute):
            self.set_attribute(self.visit(target.value), target.attr, value)
        elif isinstance(target, ast.Subscript):
            self._set_item(target, value)
        elif isinstance(target, ast.Starred):
            self.assign(target.value, value)
        elif isinstance(target, ast.Tuple | ast.List):
            for part, item in zip(target.elts, self._unpacked(target, value), strict=True):
                self.assign(part, item)

    def _unpacked(self, target: ast.Tuple | ast.List, value: Any) -> list[Any]:
        items, count = listed(value), len(target.elts)
        stars = [index for index, part in enumerate(target.elts) if isinstance(part, ast.Starred)]
        if items is not None and stars == [count - 1] and len(items) >= count - 1:
            return [*items[: count - 1], Items(items[count - 1 :])]
        return items if items is not None and len(items) == count and not stars else [self.lose(value)] * count

    def set_attribute(self, owner: Any, name: str, value: Any) -> None:
        if isinstance(owner, Foreign):
            owner.stores.append((name, value))
            self.patched.append(f"{owner.path}.{name}")
        if isinstance(owner, Foreign | Instance):
            self.store(owner.attributes, name, value)
        elif isinstance(owner, Module | Class):
            self.store(owner.variables, name, value)
        else:
            self.lose(owner, value)

    def _set_item(self, target: ast.Subscript, value: Any) -> None:
        whole, key = self.visit(target.value), self.visit(target.slice)
        if isinstance(whole, Foreign):
            self.call(whole.attribute("__setitem__"), Call([key, value], {}, self.place(target)))
        elif isinstance(whole, Table) and isinstance(key, SCALARS):
            self.store(whole, key, value)
        else:
            self.lose(whole, value)

    def visit_Return(self, node: ast.Return) -> bool:
        self.scope.returned.append(node.value and self.visit(node.value))
        return True

    def visit_Break(self, node: ast.Break | ast.Continue) -> bool:
        self.scope.loop_exits += 1
        return True

    visit_Continue = visit_Break

    def visit_Raise(self, node: ast.Raise) -> None:
        raised = node.exc.func if isinstance(node.exc, ast.Call) else node.exc
        if node.exc and isinstance(raised, ast.Name) and raised.id == "SystemExit":
            call = node.exc if isinstance(node.exc, ast.Call) else ast.Call(raised, [], [])
            self.visit(call)
        raise Raises(self.place(node))

    def visit_If(self, node: ast.If) -> bool:
        if (holds := truth(self.visit(node.test))) is not None:
            return self.block(node.body if holds else node.orelse)
        self._perhaps(node.body, node.orelse)
        return False

    def visit_For(self, node: ast.For) -> bool:
        whole, exits = self.visit(node.iter), self.scope.loop_exits
        items = listed(whole)
        jumps = (isinstance(inner, ast.Break | ast.Continue | ast.Return) for inner in ast.walk(node))
        if items is not None and len(items) <= _MOST_ROUNDS and not any(jumps):
            for item in items:
                self.assign(node.target, item)
                self.block(node.body)
            return self.block(node.orelse)
        with self.maybe():
            self.assign(node.target, self.any_item(whole, node.iter))
            self.block(node.body)
        self.scope.loop_exits = exits
        self._perhaps(node.orelse)
        return False

    def visit_While(self, node: ast.While) -> None:
        exits = self.scope.loop_exits
        self.visit(node.test)
        self._perhaps(node.body)
        self.scope.loop_exits = exits
        self._perhaps(node.orelse)

    def visit_With(self, node: ast.With) -> bool:
        swallows = False
        for item in node.items:
            manager = self.visit(item.context_expr)
            swallows |= not isinstance(manager, Foreign) or "suppress" in manager.path
            if item.optional_vars:
                self.assign(item.optional_vars, manager if isinstance(manager, Foreign) else self.lose(manager))
        if swallows:
            self._perhaps(node.body)
        return not swallows and self.block(node.body)

    def visit_Try(self, node: ast.Try) -> bool:
        if all(map(_still_fails, node.handlers)):
            leaves = self.block([*node.body, *node.orelse])
            return self.block(node.finalbody) or leaves
        self._perhaps([*node.body, *node.orelse], *(handler.body for handler in node.handlers))
        return self.block(node.finalbody)

    def visit_Match(self, node: ast.Match) -> None:
        self.lose(self.visit(node.subject))
        self._perhaps(*(case.body for case in node.cases))


def _still_fails(handler: ast.ExceptHandler) -> bool:
    """Whether an error in the `try` ends the program in spite of this handler."""
    if isinstance(handler.type, ast.Name) and handler.type.id == "KeyboardInterrupt":
        return True
    goes_on = (isinstance(inner, ast.Return | ast.Continue | ast.Break) for inner in ast.walk(handler))
    last = handler.body[-1]
    return not any(goes_on) and (isinstance(last, ast.Raise) or ast.unparse(last) in ("sys.exit(1)", "exit(1)"))

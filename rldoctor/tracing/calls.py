"""Functions and classes: their definitions, and what calling them gives."""

import ast
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

from .expressions import Expressions
from .values import UNKNOWN, Call, Class, Field, Foreign, Function, Instance, Items, Method, Result, Scope, Table

_DEEPEST = 12
# Decorators that call the function once, with arguments of their own, and those that leave it as it is.
_ENTRY_DECORATORS = ("hydra.main", "click.", "typer.Typer().command", "draccus.wrap", "pyrallis.wrap")
_PLAIN_DECORATORS = ("torch.", "functools.cache", "functools.lru_cache")
_KINDS = ("builtins.staticmethod", "builtins.classmethod", "builtins.property")


def parameter_names(arguments: ast.arguments) -> tuple[list[str], list[str]]:
    """Those that take a position, and those that take only a keyword."""
    return [one.arg for one in (*arguments.posonlyargs, *arguments.args)], [one.arg for one in arguments.kwonlyargs]


def dataclass_fields(of: Class) -> dict[str, Field]:
    bases = (base for base in reversed(of.lineage) if isinstance(base, Class) and base.is_dataclass)
    return {name: field for base in bases for name, field in base.fields.items()}


class Calls(Expressions):
    def __init__(self) -> None:
        super().__init__()
        self._running: list[ast.AST] = []

    def block(self, statements: Sequence[ast.stmt]) -> bool:
        raise NotImplementedError

    def call_foreign(self, function: Foreign, call: Call) -> Any:
        raise NotImplementedError

    def call_method(self, method: Method, call: Call) -> Any:
        raise NotImplementedError

    def visit_Call(self, node: ast.Call) -> Any:
        function, args, keywords = self.visit(node.func), self.items(node.args), Table()
        for keyword in node.keywords:
            value = self.visit(keyword.value)
            more = Table({keyword.arg: value}) if keyword.arg else value
            keywords.update(more if isinstance(more, Table) else {})
            keywords.open |= not isinstance(more, Table) or more.open
        if args.open:
            self.lose(args)
        return self.call(function, Call(list(args), dict(keywords), self.place(node), args.open or keywords.open))

    def call(self, function: Any, call: Call) -> Any:
        if isinstance(function, Function):
            return self._run(function, call)
        if isinstance(function, Class):
            return self.instantiate(function, call)
        if isinstance(function, Method):
            return self.call_method(function, call)
        if isinstance(function, Instance):
            return self.call(self.attribute(function, "__call__"), call)
        wraps_own = isinstance(function, Result) and any(isinstance(one, Function) for one in function.call.args)
        if isinstance(function, Foreign) and not wraps_own:
            return self.call_foreign(function, call)
        return self.lose(*call.values)

    def _run(self, function: Function, call: Call) -> Any:
        node = function.node
        args, kwargs = [*function.args, *call.args], function.kwargs | call.kwargs
        if node in self._running or len(self._running) > _DEEPEST or _runs_later(node):
            return self.lose(*args, *kwargs.values())
        is_open = call.open or function.kind == "entry"
        scope = Scope(function.scope.module, _bound(function, Call(args, kwargs, call.place, is_open)), function.scope)
        self._running.append(node)
        try:
            with self.inside(scope):
                if isinstance(node, ast.Lambda):
                    return self.visit(node.body)
                returns = self.block(node.body)
        finally:
            self._running.pop()
        if len(scope.returned) == returns:
            return scope.returned[0] if returns else None
        return self.lose(*scope.returned)

    def instantiate(self, of: Class, call: Call) -> Any:
        instance, start = Instance(of), of.member("__init__")
        if start is not UNKNOWN:
            self.call(self.attribute(instance, "__init__"), call)
        elif of.is_dataclass:
            fields = dataclass_fields(of)
            given = dict(zip(fields, call.args, strict=False)) | call.kwargs
            defaults = {name: UNKNOWN if call.open else self.default_of(field) for name, field in fields.items()}
            instance.attributes.update(defaults | given)
            self.call(self.attribute(instance, "__post_init__"), Call([], {}, call.place))
        elif len(of.bases) == 1 and isinstance(of.bases[0], Foreign):
            # An object of the foreign class, in which the subclass's members are replaced.
            made = self.record(of.bases[0], call)
            made.stores += of.variables.items()
            return made
        elif not all(isinstance(base, Class) for base in of.lineage):
            self.lose(instance, *call.values)
        return instance

    def default_of(self, field: Field) -> Any:
        if "default_factory" in field.options:
            return self.call(field.options["default_factory"], Call([], {}, field.place))
        return field.options.get("default", UNKNOWN)

    def visit_Lambda(self, node: ast.Lambda) -> Any:
        return self._function(node)

    def visit_FunctionDef(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> None:
        self._define(node, self._function(node))

    visit_AsyncFunctionDef = visit_FunctionDef

    def _function(self, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda) -> Function:
        positional, named = parameter_names(node.args)
        last = zip(reversed(positional), reversed(node.args.defaults), strict=False)
        pairs = [*last, *zip(named, node.args.kw_defaults, strict=True)]
        return Function(node, self.scope, {name: self.visit(default) for name, default in pairs if default})

    def visit_ClassDef(self, node: ast.ClassDef) -> None:
        bases = [base for base in map(self.visit, node.bases) if getattr(base, "path", "") != "builtins.object"]
        defined, outer = Class(node.name, bases, Table(), {}), self.scope
        with self.inside(Scope(outer.module, defined.variables, outer)):
            self.block(node.body)
        for name, member in defined.variables.items():
            if isinstance(member, Function) and member.scope.variables is defined.variables:
                defined.variables[name] = replace(member, scope=outer)  # a method does not see its class's names
        for statement in node.body:
            if isinstance(statement, ast.AnnAssign) and isinstance(statement.target, ast.Name):
                defined.fields[statement.target.id] = self._field(statement, defined.variables, statement.target.id)
        self._define(node, defined)

    def _field(self, node: ast.AnnAssign, variables: Table, name: str) -> Field:
        value = variables.get(name, UNKNOWN)
        options = {"default": value} if node.value else {}
        if isinstance(value, Result) and value.is_call("dataclasses", "field"):
            options = value.call.kwargs
            variables[name] = options.get("default", UNKNOWN)
        return Field(ast.unparse(node.annotation), options, self.place(node))

    def _define(self, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef, value: Any) -> None:
        for expression in reversed(node.decorator_list):
            decorator = self.visit(expression)
            path = decorator.path if isinstance(decorator, Foreign) else ""
            if isinstance(value, Class) and path.startswith("dataclasses.dataclass"):
                value.is_dataclass = True
            elif isinstance(value, Function) and path.startswith((*_KINDS, *_ENTRY_DECORATORS)):
                value = replace(value, kind=decorator.name if path in _KINDS else "entry")
            elif not path.startswith(_PLAIN_DECORATORS):
                value = self.call(decorator, Call([value], {}, self.place(node)))
        self.assign(ast.Name(node.name), value)


@lru_cache(maxsize=1024)
def _runs_later(node: ast.AST) -> bool:
    """Whether calling it only makes a coroutine or a generator."""
    yields = (isinstance(inner, ast.Yield | ast.YieldFrom) for inner in ast.walk(node))
    return isinstance(node, ast.AsyncFunctionDef) or any(yields)


def _bound(function: Function, call: Call) -> Table:
    """The variables that a function starts with."""
    arguments = function.node.args
    positional, named = parameter_names(arguments)
    given = call.kwargs | dict(zip(positional, call.args, strict=False))
    defaults = {} if call.open else function.defaults
    variables = Table({name: given.get(name, defaults.get(name, UNKNOWN)) for name in (*positional, *named)})
    rest, others = Items(call.args[len(positional) :]), Table({k: v for k, v in given.items() if k not in variables})
    rest.open = others.open = call.open
    starred = ((arguments.vararg, rest), (arguments.kwarg, others))
    variables.update({parameter.arg: value for parameter, value in starred if parameter})
    return variables

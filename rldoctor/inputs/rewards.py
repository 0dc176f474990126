"""Reward functions: finding one in the job's code, and what its signature asks for."""

import ast
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ..job.values import Value
from ..tracing import Call, Function, Instance, Module, Raises, Trace
from ..tracing.calls import parameter_names
from ..tracing.modules import may_define
from .model import Reward


def function_of(trace: Trace, value: Any) -> Function | None:
    """What a call of this value runs; None where that is not one of the job's own functions."""
    function = trace.attribute(value, "__call__") if isinstance(value, Instance) else value
    return function if isinstance(function, Function) and function.kind != "entry" else None


def reward_in_file(trace: Trace, path: Value[str], like: Reward) -> Reward | None:
    """Complete `like` with the function of its name. None where the file or that function can't be followed."""
    file = trace.resolve(path.value or "")
    return reward_in(trace, trace.load(file), like) if file and trace.exists(file) else None


def reward_in(trace: Trace, module: Any, like: Reward) -> Reward | None:
    if not isinstance(module, Module) or module.tree is None:
        return None
    if function := function_of(trace, module.variables.get(like.name)):
        with suppress(Raises):
            trace.try_call(function, Call([], {}, function.place, open=True))  # for the imports in its body
        return replace(like, function=function)
    if like.name in module.variables or may_define(module.tree, like.name):
        return None
    others = [node.name for node in module.tree.body if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)]
    return replace(like, file=module.file, others=others)


def unfilled(function: Function, positional: int, keywords: Sequence[str]) -> list[str]:
    """The parameters without a default that such a call gives no value."""
    by_position, by_keyword = parameter_names(function.node.args)
    left = [*by_position[len(function.args) + positional :], *by_keyword]
    return [name for name in left if name not in (*keywords, *function.kwargs, *function.defaults)]


def unwelcome(function: Function, positional: Sequence[str], keywords: Sequence[str]) -> list[str]:
    """The arguments of such a call that it has no parameter for."""
    arguments = function.node.args
    by_position, by_keyword = parameter_names(arguments)
    places = by_position[len(function.args) :]
    named = {*places[len(positional) :], *by_keyword} - {parameter.arg for parameter in arguments.posonlyargs}
    surplus = () if arguments.vararg else positional[len(places) :]
    return [*surplus, *(name for name in keywords if name not in named and not arguments.kwarg)]

"""Import a module's names on first use, so that a command loads only what it needs."""

import ast
import sys
from collections.abc import Callable
from importlib import import_module
from inspect import getsource

from .syntax import parse_module


def on_first_use(module: str) -> Callable[[str], object]:
    """Make the `__getattr__` of a module whose relative imports stand under `if TYPE_CHECKING`."""
    facade = sys.modules[module]
    guarded = (
        node for block in parse_module(getsource(facade)).body if isinstance(block, ast.If) for node in block.body
    )
    homes = {
        alias.name: "." * node.level + (node.module or "")
        for node in guarded
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
    }

    def load(name: str) -> object:
        if name not in homes:
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        home = import_module(homes[name], facade.__package__)
        value = getattr(home, name) if hasattr(home, name) else import_module(f"{home.__name__}.{name}")
        setattr(facade, name, value)
        return value

    return load

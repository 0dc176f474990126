"""Stand-ins for what a program imports or makes on its way to the GPUs, and a rehearsal never uses."""

from __future__ import annotations

import builtins
from collections.abc import Callable
from typing import Any

from .failures import excuse


class _HollowType(type):
    def __getattr__(cls, name: str) -> Any:
        if name.startswith("__") or cls is not Hollow:
            raise AttributeError(name)
        return cls

    def __call__(cls, *arguments: Any, **keywords: Any) -> Any:
        return cls if cls is Hollow else super().__call__(*arguments, **keywords)


class Hollow(metaclass=_HollowType):
    """Passes for a module, a base class, a function or a result: each of its attributes and calls gives it again."""


excuse(r"Hollow", "it uses what only its GPU workers have")


def imports(
    never: Callable[[str, str], bool] = lambda *_: False,
    failing: Callable[[str, Exception], bool] = lambda *_: False,
) -> None:
    """Lets some import statements give `Hollow`. It is not put into `sys.modules`, so other code sees the truth.

    `never(importer, module)` picks imports that are not even tried; `failing(module, error)` those that went wrong.
    """
    real = builtins.__import__

    def import_or_stand_in(
        name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> Any:
        __tracebackhide__ = True
        if not level and never((globals or {}).get("__name__") or "", name):
            return Hollow
        try:
            return real(name, globals, locals, fromlist, level)
        except Exception as error:
            if failing(name, error):
                return Hollow
            raise

    builtins.__import__ = import_or_stand_in

"""Change a library's functions at the moment that the job imports it."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, TypeVar

from .failures import standing_in

Hook = Callable[[Any], object]
F = TypeVar("F", bound=Callable[..., Any])

_waiting: dict[str, list[Hook]] = {}


def when_imported(name: str, hook: Hook) -> None:
    """Call `hook(module)` as soon as that module has run, or now if it has."""
    if name in sys.modules:
        _call(hook, sys.modules[name])
        return
    _waiting.setdefault(name, []).append(hook)
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)


def wrap(owner: Any, name: str) -> Callable[[F], F]:
    """Put `function(original, *args, **kwargs)` in the place of a function or method, if `owner` has it."""

    def install(function: F) -> F:
        found = inspect.getattr_static(owner, name, None) if inspect.isclass(owner) else getattr(owner, name, None)
        if found is None:
            return function
        is_bound_late = isinstance(found, (classmethod, staticmethod))
        original = found.__func__ if is_bound_late else found

        @functools.wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            return function(original, *args, **kwargs)

        setattr(owner, name, type(found)(wrapper) if is_bound_late else wrapper)
        return function

    return install


def silence(owner: Any, *names: str, result: Any = None) -> None:
    """Make these functions do nothing."""
    for name in names:
        wrap(owner, name)(lambda original, *args, **kwargs: result)


def _call(hook: Hook, module: ModuleType) -> None:
    with standing_in(f"the rehearsal of {module.__name__}"):
        hook(module)


class _Finder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in _waiting:
            return None
        others = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec and spec.loader:
            spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
        return spec


class _Loader:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        __tracebackhide__ = True
        name = module.__spec__.name
        module.__spec__.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        for hook in _waiting.pop(name, ()):
            _call(hook, sys.modules.get(name, module))


_finder = _Finder()

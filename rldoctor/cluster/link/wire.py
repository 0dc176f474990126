"""Dataclasses as lines of JSON. Reading builds only what the expected message can hold, and checks the types."""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields, is_dataclass
from enum import Enum
from functools import cache, partial
from types import UnionType
from typing import Any, TypeVar, cast, get_args, get_origin

from packaging.version import Version

T = TypeVar("T")

_TAG, _SET = "$", "set"
# For each class by name: the class, and a test for each field.
_Kinds = dict[str, tuple[Any, list[tuple[str, Callable[[Any], bool]]]]]
_LARGEST_NUMBER = 1 << 63


def encode(message: object) -> str:
    """One line of ASCII."""
    return json.dumps(_plain(message), separators=(",", ":"), default=str)


def decode(line: str | bytes, kind: type[T], *others: type[Any]) -> T:
    """A message of one of these kinds. Sequences come back as tuples. Raises ValueError."""
    expected: tuple[Any, ...] = (kind, *others)
    try:
        message = json.loads(line, object_hook=partial(_build, _kinds_in(expected)))
    except (TypeError, LookupError, AttributeError, RecursionError) as error:
        raise ValueError(f"not a message of this release: {error}") from None
    if not isinstance(message, (kind, *others)):
        raise ValueError(f"a {type(message).__name__} came where a {kind.__name__} was due")
    return cast(T, message)


def _fields(kind: Any) -> Mapping[str, Any] | None:
    """The type of each field of a dataclass or a named tuple; None for any other class."""
    if is_dataclass(kind):
        return {field.name: field.type for field in fields(kind)}
    return kind.__annotations__ if hasattr(kind, "_fields") else None


def _plain(value: Any) -> Any:
    if value is None or type(value) in (str, int, float, bool):
        return value
    tag = type(value).__name__
    if isinstance(value, Enum | Version):
        return {_TAG: tag, "value": value.value if isinstance(value, Enum) else str(value)}
    if (names := _fields(type(value))) is not None:
        return {_TAG: tag, **{name: _plain(getattr(value, name)) for name in names}}
    if isinstance(value, frozenset):
        return {_TAG: _SET, "items": list(map(_plain, value))}
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items() if key != _TAG}
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value


def _build(kinds: _Kinds, items: dict[str, Any]) -> Any:
    for key, item in items.items():
        if type(item) is list:
            items[key] = _frozen(item)
    tag = items.pop(_TAG, None)
    if tag is None:
        return items
    if tag == _SET:
        return frozenset(items["items"])
    kind, tests = kinds[tag]
    for name, fits in tests:
        if name in items and not fits(items[name]):
            raise TypeError(f"{tag}.{name} has the wrong type")
    return kind(items["value"]) if issubclass(kind, Enum | Version) else kind(**items)


def _frozen(items: list[Any]) -> tuple[Any, ...]:
    return tuple([_frozen(item) if type(item) is list else item for item in items])


@cache
def _kinds_in(messages: tuple[Any, ...]) -> _Kinds:
    """Collect the classes that these messages and their subclasses are made of.

    A message with `trusted` set comes only from our own coordinator, and what it alone holds is not checked.
    """
    roots = [kind for message in messages for kind in (message, *message.__subclasses__())]
    checked = _reachable(kind for kind in roots if not getattr(kind, "trusted", False))
    kinds: _Kinds = {}
    for kind in _reachable(roots):
        assert kind.__name__ not in kinds, f"two kinds of data are named {kind.__name__}"
        own = (kind in checked and _fields(kind)) or {}
        kinds[kind.__name__] = kind, [(name, _test_for(hint)) for name, hint in own.items()]
    return kinds


def _reachable(hints: Iterable[Any]) -> set[Any]:
    found, waiting = set(), list(hints)
    while waiting:
        hint = waiting.pop()
        waiting += get_args(hint)
        kind = get_origin(hint) or hint
        if isinstance(kind, type) and kind not in found:
            own = _fields(kind)
            if own is not None or issubclass(kind, Enum | Version):
                found.add(kind)
                waiting += (own or {}).values()
    return found


def _test_for(hint: Any) -> Callable[[Any], bool]:
    origin, parts = get_origin(hint), [_test_for(part) for part in get_args(hint) if part is not ...]
    if origin is UnionType:
        return lambda value: any(fits(value) for fits in parts)
    if origin is Mapping:
        return lambda value: type(value) is dict and all(map(parts[1], value.values()))
    if origin:
        return lambda value: type(value) is tuple and all(map(parts[0], value))
    if hint is Any:
        return _is_shallow_json
    if hint in (int, float):
        return lambda value: type(value) in (int, hint) and abs(value) < _LARGEST_NUMBER
    if isinstance(hint, str):  # a class that names itself
        return lambda value: type(value).__name__ == hint
    return lambda value: isinstance(value, hint)


def _is_shallow_json(value: Any, depth: int = 16) -> bool:
    if type(value) in (dict, tuple):
        items = value.values() if type(value) is dict else value
        return depth > 0 and all(_is_shallow_json(item, depth - 1) for item in items)
    return value is None or isinstance(value, str | int | float)

"""Dataclasses as lines of JSON. Reading builds only the listed kinds of data, and checks the type of every field."""

import json
import sys
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from enum import Enum
from functools import cache
from types import UnionType
from typing import Any, TypeVar, cast, get_args, get_origin

T = TypeVar("T")

_TAG, _SET = "$", "set"
# These come only from our own coordinator, through the scheduler. Their fields are not checked.
_BRIEFING_MODULES = (
    "rldoctor.core.options",
    "rldoctor.job.model",
    "rldoctor.job.values",
    "rldoctor.job.training",
    "rldoctor.job.program",
    "rldoctor.job.files",
    "rldoctor.job.pieces",
    "rldoctor.cluster.node.briefing",
)
_DATA_MODULES = (
    *_BRIEFING_MODULES,
    *("rldoctor.core.findings", "rldoctor.core.results", "rldoctor.probing.collective"),
    *("rldoctor.host.interfaces", "rldoctor.host.picks"),
    *("rldoctor.cluster.node.orders", "rldoctor.cluster.node.facts", "rldoctor.cluster.node.traffic"),
    "rldoctor.cluster.schedulers.env.handshake",
)
_LARGEST_NUMBER = 1 << 63


def encode(message: object) -> str:
    """One line of ASCII."""
    return json.dumps(_plain(message), separators=(",", ":"))


def decode(line: str | bytes, kind: type[T], *others: type[Any]) -> T:
    """A message of one of these kinds. Sequences come back as tuples. Raises ValueError."""
    try:
        message = json.loads(line, object_hook=_build)
    except (TypeError, LookupError, AttributeError, RecursionError) as error:
        raise ValueError(f"not a message of this release: {error}") from None
    if not isinstance(message, (kind, *others)):
        raise ValueError(f"a {type(message).__name__} came where a {kind.__name__} was due")
    return cast(T, message)


def _plain(value: Any) -> Any:
    tag = f"{type(value).__module__}:{type(value).__name__}"
    if isinstance(value, Enum):
        return {_TAG: tag, "value": value.value}
    if is_dataclass(value):
        return {_TAG: tag, **{field.name: _plain(getattr(value, field.name)) for field in fields(value)}}
    if isinstance(value, frozenset):
        return {_TAG: _SET, "items": list(map(_plain, value))}
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items() if key != _TAG}
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value


def _build(items: dict[str, Any]) -> Any:
    for key, item in items.items():
        if type(item) is list:
            items[key] = _frozen(item)
    tag = items.pop(_TAG, None)
    if tag is None:
        return items
    if tag == _SET:
        return frozenset(items["items"])
    kind, tests = _kind(tag)
    for name, fits in tests:
        if name in items and not fits(items[name]):
            raise TypeError(f"{kind.__name__}.{name} has the wrong type")
    return kind(**items)


def _frozen(items: list[Any]) -> tuple[Any, ...]:
    return tuple([_frozen(item) if type(item) is list else item for item in items])


@cache
def _kind(tag: str) -> tuple[Any, list[tuple[str, Callable[[Any], bool]]]]:
    """The class, and a test for each of its fields. Nothing is imported for it."""
    module, _, name = tag.partition(":")
    kind = getattr(sys.modules[module], name) if module in _DATA_MODULES else None
    if not (isinstance(kind, type) and kind.__module__ == module and (is_dataclass(kind) or issubclass(kind, Enum))):
        raise TypeError(f"{tag} is no kind of data")
    if module in _BRIEFING_MODULES or not is_dataclass(kind):
        return kind, []
    return kind, [(field.name, _test_for(field.type)) for field in fields(kind)]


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

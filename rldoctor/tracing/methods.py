"""The methods of text, lists, dicts and paths."""

import ast
import re
from dataclasses import replace
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Any

from .expressions import MOST_ITEMS, computed
from .values import SCALARS, TEXT, UNKNOWN, Call, Imitation, Items, Method, Table, is_known

if TYPE_CHECKING:
    from .trace import Trace

_GIVE_TEXT = ("format", "strip", "lstrip", "rstrip", "replace", "lower", "upper", "join", "removesuffix")
_ASK_TEXT = ("startswith", "endswith", "split", "rsplit", "partition", "rpartition", "isdigit", "splitlines")
_PATH_METHODS = ("joinpath", "with_name", "with_suffix", "as_posix", "is_absolute")


def call_method(trace: "Trace", method: Method, call: Call) -> Any:
    receiver, name = method
    if isinstance(receiver, Imitation):
        known = getattr(receiver, f"do_{name}", None)
        return known(call) if known else trace.lose(receiver, *call.values)
    if isinstance(receiver, Items):
        return _list_method(trace, receiver, name, call)
    if isinstance(receiver, Table):
        return _dict_method(trace, receiver, name, call)
    if isinstance(receiver, PurePosixPath):
        return _path_method(trace, receiver, name, call)
    args = [tuple(one) if name.endswith("with") and isinstance(one, Items) else one for one in call.args]
    is_simple = receiver is not TEXT and not call.open and not re.search(r":.?\d{5}", receiver)
    if is_simple and name in (*_GIVE_TEXT, *_ASK_TEXT) and all(map(is_known, call.values)):
        return computed(lambda: getattr(receiver, name)(*args, **call.kwargs))
    return TEXT if name in _GIVE_TEXT else UNKNOWN


def _list_method(trace: "Trace", items: Items, name: str, call: Call) -> Any:
    if name in (*_GIVE_TEXT, *_ASK_TEXT) and trace.sure:
        trace.misused.append((items, call.place))
    if name in ("index", "count"):
        return UNKNOWN
    if name == "copy":
        return trace.combine(ast.Add(), items, Items())
    added = Items(call.args) if name == "append" else call.argument(0, "") if name == "extend" else None
    if not isinstance(added, Items) or len(items) > MOST_ITEMS:
        return trace.lose(items, *call.values)
    items.open |= added.open or not trace.sure
    items += added if trace.sure else []
    return None if trace.sure else trace.lose(*added)


def _dict_method(trace: "Trace", table: Table, name: str, call: Call) -> Any:
    key = call.argument(0, "")
    if name == "get" and isinstance(key, SCALARS):
        return table.get(key, UNKNOWN if table.open else call.argument(1, ""))
    if name in ("keys", "values", "items"):
        items = Items(map(Items, table.items()) if name == "items" else getattr(table, name)())
        items.open = table.open
        return items
    if name in ("update", "copy"):
        target = table if name == "update" else Table()
        for more in [*call.args, Table(call.kwargs), *[UNKNOWN] * call.open] if name == "update" else [table]:
            trace.merge(target, more)
        return None if name == "update" else target
    if name == "pop" and isinstance(key, SCALARS) and trace.sure:
        return table.pop(key, UNKNOWN if table.open else call.argument(1, "", UNKNOWN))
    return UNKNOWN if name == "get" and is_known(table) else trace.lose(table, *call.values)


def _path_method(trace: "Trace", path: PurePosixPath, name: str, call: Call) -> Any:
    if name in _PATH_METHODS:
        return computed(getattr(path, name), *call.args)
    if name in ("open", "read_text"):
        file = trace.record(trace.builtins.attribute("open"), replace(call, args=[path, *call.args]))
        return file if name == "open" else trace.record(file.attribute("read"), Call([], {}, call.place))
    if name in ("write_text", "write_bytes"):
        return trace.record(trace.builtins.attribute("open"), Call([path, "w"], {}, call.place))
    as_function = {"resolve": "abspath", "absolute": "abspath", "is_dir": "isdir", "is_file": "isfile"}.get(name, name)
    stand_in = trace.stand_ins.get(f"os.path.{as_function}")
    value = stand_in(trace, Call([path], {}, call.place)) if stand_in else UNKNOWN
    return PurePosixPath(value) if isinstance(value, str) else value

"""Stand-ins for the parts of Python's own library that training scripts find their files and settings with."""

import json
import os
import posixpath
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Any

from ..core.errors import InputError
from ..job.yamlfile import parse_yaml
from .expressions import MOST_ITEMS, computed, is_text, listed
from .state import Raises
from .values import (
    SCALARS,
    TEXT,
    UNKNOWN,
    Call,
    Foreign,
    Function,
    Instance,
    Items,
    Method,
    Module,
    Result,
    Table,
    is_known,
    traced,
)

if TYPE_CHECKING:
    from .trace import Trace

# Gives a call's value, or NotImplemented to have the call recorded like any other.
StandIn = Callable[["Trace", Call], Any]

_LAUNCHERS_VARIABLES = re.compile(r".*(RANK|WORLD_SIZE)|(SLURM|MASTER|CUDA|ACCELERATE|TORCHELASTIC|RAY|OMPI)_.*")
_PATH_FUNCTIONS = ("join", "dirname", "basename", "splitext", "normpath", "split", "isabs")


def path_text(value: Any) -> str | None:
    return str(value) if isinstance(value, str | PurePosixPath) and "\0" not in str(value) else None


def opened_path(value: Any) -> str | None:
    """The path of an open file, or of the text that was read from one."""
    if not isinstance(value, Result):
        return None
    if value.function.name in ("read", "readlines", "splitlines"):
        return opened_path(value.receiver)
    is_utf8 = str(value.call.kwargs.get("encoding", "utf8")).lower().replace("-", "") in ("utf8", "utf8sig")
    is_plain = value.is_call("builtins", "open") and is_utf8 and "errors" not in value.call.kwargs
    return path_text(value.call.argument(0, "file")) if is_plain else None


def _pure(function: Callable[..., Any]) -> StandIn:
    return lambda trace, call: UNKNOWN if call.open else computed(function, *call.args, **call.kwargs)


def _as_text(trace: "Trace", call: Call) -> Any:
    value = call.argument(0, "object", "")
    return str(value) if isinstance(value, SCALARS) else TEXT


def _as_list(trace: "Trace", call: Call) -> Any:
    value = call.argument(0, "", Items())
    if not isinstance(value, Items | Table):
        return NotImplemented
    copy = Items(value)
    copy.open = value.open
    return copy


def _as_dict(trace: "Trace", call: Call) -> Any:
    table = Table()
    trace.call(Method(table, "update"), call)
    return table


def _zip(trace: "Trace", call: Call) -> Any:
    """Beside a list of one item, what is not known is taken to have one too."""
    known = [items for value in call.args if (items := listed(value)) is not None]
    if not known or call.open or (len(known) < len(call.args) and len(known[0]) != 1):
        return trace.lose(*(value for value in call.args if not is_known(value)))
    return Items(map(Items, zip(*(listed(value) or [UNKNOWN] * len(known[0]) for value in call.args), strict=False)))


def _enumerate(trace: "Trace", call: Call) -> Any:
    items = listed(whole := call.argument(0, "iterable"))
    return trace.lose(whole) if items is None else Items(Items([UNKNOWN, item]) for item in items)


def _search(trace: "Trace", call: Call) -> Any:
    if isinstance(text := call.argument(1, "string"), Items) and trace.sure:
        trace.misused.append((text, call.place))
    return UNKNOWN


def _length(trace: "Trace", call: Call) -> Any:
    items = listed(call.argument(0, ""))
    return UNKNOWN if items is None else len(items)


def _is_instance(trace: "Trace", call: Call) -> Any:
    value, kind = call.argument(0, ""), getattr(call.argument(1, ""), "path", "")
    kinds = {"builtins.str": is_text(value), "builtins.dict": isinstance(value, Table)}
    if kind == "builtins.list" and not isinstance(value, Items):  # Items may be a tuple
        kinds[kind] = False
    return kinds.get(kind, UNKNOWN) if is_text(value) or isinstance(value, (*SCALARS, Items, Table)) else UNKNOWN


def _get_attribute(trace: "Trace", call: Call) -> Any:
    owner, name = call.argument(0, ""), call.argument(1, "")
    if isinstance(name, str) and isinstance(owner, Module) and len(call.args) == 2:
        return trace.take(owner, owner.name, name, call.place)
    if isinstance(name, str) and not (isinstance(owner, Foreign) and len(call.args) > 2):
        return trace.attribute(owner, name)
    return UNKNOWN


def _set_attribute(trace: "Trace", call: Call) -> Any:
    owner, name, value = (call.argument(position, "") for position in range(3))
    return trace.set_attribute(owner, name, value) if isinstance(name, str) else trace.lose(owner, value)


def _variables(trace: "Trace", call: Call) -> Any:
    owner = call.argument(0, "")
    return owner.attributes if isinstance(owner, Instance) else UNKNOWN


def _partial(trace: "Trace", call: Call) -> Any:
    function = call.argument(0, "")
    if not isinstance(function, Function) or call.open:
        return NotImplemented
    return replace(function, args=(*function.args, *call.args[1:]), kwargs=function.kwargs | call.kwargs)


def _hand_over(trace: "Trace", call: Call) -> Any:
    """A command-line library calls the function, with arguments of its own."""
    function = call.argument(0, "")
    return trace.call(function, Call([], {}, call.place, open=True)) if isinstance(function, Function) else UNKNOWN


def _execute(trace: "Trace", call: Call) -> Any:
    """Code that is made as the program runs may assign to anything that it is given, or else to any global."""
    return trace.lose(*(call.args[1:] or [trace.scope.module.variables]))


def _exit(trace: "Trace", call: Call) -> Any:
    status = call.argument(0, "")
    trace.may_have_ended |= (not isinstance(status, str | int) and status is not TEXT) or status == 0
    raise Raises(call.place)


def _replace_program(trace: "Trace", call: Call) -> Any:
    return _exit(trace, Call([], {}, call.place))


def _variable(trace: "Trace", call: Call, default: Any = None) -> Any:
    name = call.argument(0, "key")
    if not isinstance(name, str) or _LAUNCHERS_VARIABLES.fullmatch(name):
        return UNKNOWN
    return trace.environ.get(name, UNKNOWN if trace.environ.open else call.argument(1, "default", default))


def _set_variable(trace: "Trace", call: Call, *, replaces: bool = True) -> Any:
    name, value = call.argument(0, "key"), call.argument(1, "value")
    if not isinstance(name, str):
        return _set_any_variables(trace, call)
    if replaces or name not in trace.environ:
        is_sure = isinstance(value, str) and (replaces or not trace.environ.open)
        trace.store(trace.environ, name, value if is_sure else UNKNOWN)
    return trace.environ[name]


def _set_any_variables(trace: "Trace", call: Call) -> Any:
    trace.environ.open = True
    return UNKNOWN


def _absolute(trace: "Trace", call: Call) -> Any:
    text = path_text(call.argument(0, "path", "."))
    return (trace.resolve(text) if text is not None else None) or UNKNOWN


def _at_home(trace: "Trace", call: Call) -> Any:
    text, home = path_text(call.argument(0, "path")), trace.environ.get("HOME")
    if text is None or not text.startswith("~"):
        return UNKNOWN if text is None else text
    return home + text[1:] if isinstance(home, str) and text[1:2] in ("", "/") else UNKNOWN


def _on_disk(test: Callable[[str], bool], trace: "Trace", call: Call) -> Any:
    """What is absent now may be made before the program asks."""
    path = _absolute(trace, call)
    return test(path) if isinstance(path, str) and os.path.exists(path) else UNKNOWN


def _change_folder(trace: "Trace", call: Call) -> Any:
    trace.cwd = None


def _add_root(position: int, trace: "Trace", call: Call) -> Any:
    folder = _absolute(trace, Call([call.argument(position, "", UNKNOWN)], {}, call.place))
    if isinstance(folder, str):
        trace.roots.insert(0 if position else len(trace.roots), folder)
    else:
        trace.imports_unsure = trace.imports_unsure or f"{call.place} changes where Python looks"


def _import_module(trace: "Trace", call: Call) -> Any:
    name = call.argument(0, "name")
    return trace.import_module(name, call.place) if isinstance(name, str) and name[:1].isidentifier() else UNKNOWN


def _load_settings(parse: Callable[[str], Any], trace: "Trace", call: Call) -> Any:
    """A small file that holds a mapping. Anything else is left as a recorded call, since it may be the data."""
    path = trace.resolve(opened_path(call.argument(0, "")) or "")
    try:
        data = parse(trace.files.read(path)) if path else None
        return traced(data) if isinstance(data, dict) else NotImplemented
    except (InputError, ValueError, RecursionError):
        return NotImplemented


def _yaml(text: str) -> Any:
    return parse_yaml(text, "").data


def _for_all(names: str, stand_in: StandIn) -> dict[str, StandIn]:
    return dict.fromkeys(names.split(), stand_in)


STAND_INS: dict[str, StandIn] = {
    **{f"builtins.{function.__name__}": _pure(function) for function in (int, float, bool, min, max)},
    **{f"os.path.{name}": _pure(getattr(posixpath, name)) for name in _PATH_FUNCTIONS},
    **{f"os.path.{test.__name__}": partial(_on_disk, test) for test in (os.path.exists, os.path.isdir, os.path.isfile)},
    **_for_all("builtins.str os.fspath", _as_text),
    **_for_all("builtins.list builtins.tuple", _as_list),
    **_for_all("builtins.exit builtins.quit builtins.SystemExit sys.exit os._exit", _exit),
    **_for_all("os.execv os.execve os.execvp os.execvpe os.execl os.execlp", _replace_program),
    **_for_all("os.getenv os.environ.get", _variable),
    **_for_all("os.environ.update dotenv.load_dotenv", _set_any_variables),
    **_for_all("os.path.abspath os.path.realpath os.getcwd", _absolute),
    **_for_all("fire.Fire typer.run", _hand_over),
    **_for_all("json.load json.loads", partial(_load_settings, json.loads)),
    **_for_all("yaml.safe_load yaml.load yaml.full_load", partial(_load_settings, _yaml)),
    **_for_all("sys.path.append site.addsitedir", partial(_add_root, 0)),
    **_for_all("re.search re.match re.fullmatch re.findall", _search),
    "builtins.zip": _zip,
    "builtins.enumerate": _enumerate,
    "sys.path.insert": partial(_add_root, 1),
    "builtins.dict": _as_dict,
    "builtins.exec": _execute,
    "builtins.globals": lambda trace, call: trace.scope.module.variables,
    "builtins.getattr": _get_attribute,
    "builtins.isinstance": _is_instance,
    "builtins.len": _length,
    "builtins.print": lambda trace, call: None,
    "builtins.range": _pure(lambda *ends: list(range(*ends)[: MOST_ITEMS + 1])),
    "builtins.setattr": _set_attribute,
    "builtins.vars": _variables,
    "functools.partial": _partial,
    "importlib.import_module": _import_module,
    "os.chdir": _change_folder,
    "os.environ.__getitem__": partial(_variable, default=UNKNOWN),
    "os.environ.__setitem__": _set_variable,
    "os.environ.setdefault": partial(_set_variable, replaces=False),
    "os.path.expanduser": _at_home,
    "pathlib.Path": _pure(PurePosixPath),
}

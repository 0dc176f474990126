"""Follow a framework's own validation on a job's settings, to find what it refuses that no rule of ours does."""

import ast
import os
import re
import sys
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import reduce
from itertools import pairwise
from pathlib import Path
from typing import Any

from ..core.errors import InputError
from ..core.text import listing, one_line
from ..job.model import Process
from ..job.reading.keys import Given
from ..job.reading.pysource import parse_python
from ..job.reading.source import text_of
from ..judging.rules import Faults, Subject
from .calls import dataclass_fields
from .state import Raises, TooLong
from .trace import Trace
from .values import UNKNOWN, Call, Class, Foreign, Function, Instance, Module, Place, Table, is_known, truth

_STEPS = 200_000
_MOST_SUSPECTS = 5


class _Refused(Raises):
    def __init__(self, place: Place, reason: str) -> None:
        super().__init__(place)
        self.reason = reason


@dataclass(frozen=True)
class Validator:
    """Where a framework tests its settings as it starts."""

    # The files to follow, as patterns from the package's folder. Whatever else they import is not known.
    files: tuple[str, ...]
    # Builds the config from these settings and hands it to the framework's tests.
    start: Callable[["Validation", Given], object]
    # The functions of other files that are handed the config and leave it as it is.
    only_read: Collection[str] = ()

    def refusals(self, subject: Subject, *, certain: bool = True) -> Faults:
        """Report the first refusal that is surely reached, if doing without one of the job's settings lifts it."""
        settings = subject.settings
        trace, given = Validation(subject.process, Path(settings.release.folder or ""), self), dict(settings.given)
        if (refused := trace.refusal(given)) is None:
            return
        handed_to = trace.handed_to
        suspects = (key for name in reversed(trace.read) for key in given if re.search(rf"(^|[._]){name}$", key))
        without = {
            key: trace.refusal({name: value for name, value in given.items() if name != key})
            for key in list(dict.fromkeys(suspects))[:_MOST_SUSPECTS]
        }
        # Where no one setting clears the way, a second fault may wait behind this one.
        moving = [key for key, other in without.items() if other and other.place != refused.place]
        if not (lifting := [key for key, other in without.items() if other is None][:2] or moving[:1]):
            return
        names = [settings.origin(key).setting for key in lifting]
        yield subject.fault(
            f"{settings.release} refuses {listing(names, 'with')}: {one_line(refused.reason, 300).rstrip('.')}.",
            f"Change the settings as it asks, or remove {listing(names, 'or')}.",
            about=lifting[0],
            evidence=[value.evidence() for key in lifting[1:] if (value := given[key])],
            in_source=refused.place.evidence(
                f"its own source stops here{f', unless {handed_to} changes the settings' if handed_to else ''}"
            ),
            certain=certain and not handed_to,
        )


class Validation(Trace):
    """A trace in which an `assert` can fail, and nothing is known of the machine or its variables."""

    def __init__(self, process: Process, folder: Path, validator: Validator) -> None:
        super().__init__(process, None)
        self.folder, self._validator = folder, validator
        self.roots.clear()
        self.lose(self.environ)
        self.stand_ins["builtins.super"] = lambda *_: self._super()
        self.stand_ins["builtins.hasattr"] = _has_attribute
        self._texts = {str(file): text_of(file) for pattern in validator.files for file in sorted(folder.glob(pattern))}
        # The names of the attributes that were read, the latest last.
        self.read: dict[str, None] = {}
        # A function that was not followed, and may have changed the config.
        self.handed_to = ""

    def refusal(self, given: Given) -> _Refused | None:
        self.steps_left, self.may_have_ended, self.read, self.handed_to = _STEPS, False, {}, ""
        self._modules.clear()
        try:
            self._validator.start(self, given)
        except (Raises, TooLong, RecursionError, InputError) as end:
            return end if isinstance(end, _Refused) and self.sure else None
        return None

    def definition(self, name: str, under: str = "") -> Any:
        """Find a function or class of the files that are followed; None unless exactly one has it."""
        pattern = re.compile(rf"^(?:class|def) {re.escape(name)}\b", re.M)
        files = [file for file, text in self._texts.items() if file.startswith(under) and pattern.search(text)]
        if len(files) != 1:
            return None
        module = self._modules.get(files[0]) or self.run_module(Module(files[0], files[0]), "")
        return module.variables.get(name)

    def validate(self, name: str, config: Any) -> None:
        """Call the function of that name, or the method of a class."""
        first, *methods = name.split(".")
        self.call(reduce(self.attribute, methods, self.definition(first)), Call([config], {}, Place("", 0)))

    @staticmethod
    def overridden(defaults: Mapping[str, Any], given: Given) -> dict[str, Any]:
        """Lay a job's overrides over the defaults, by dotted key, with the types that OmegaConf gives them."""
        values = {key: None if raw is None else _typed(raw) for key, raw in defaults.items()}
        return values | {key: value and _typed(value.value) for key, value in given.items()}

    @staticmethod
    def section(name: str, values: Mapping[str, Any]) -> dict[str, Any]:
        """Take the values under that dotted name, with their keys from there on."""
        return {key.removeprefix(f"{name}."): value for key, value in values.items() if key.startswith(f"{name}.")}

    def namespace(self, values: Mapping[str, Any]) -> Instance:
        """Make an object with these attributes. Dotted names make objects within it."""
        attributes = Table({key: value for key, value in values.items() if "." not in key})
        for section in {key.partition(".")[0] for key in values if "." in key}:
            attributes[section] = self.namespace(self.section(section, values))
        return Instance(None, attributes)

    def fields(self, name: str) -> dict[str, str]:
        """List the fields of the dataclass of that name, each with its annotation."""
        of = self.definition(name)
        return {key: field.annotation for key, field in dataclass_fields(of).items()} if isinstance(of, Class) else {}

    def dataclass(self, name: str, values: Mapping[str, Any]) -> Any:
        """Make the dataclass of that name, and those within it that dotted keys reach. Their `__post_init__` runs.

        With a `_target_`, Hydra makes it, and within it only the sections that name their class in the same way.
        """
        arguments = {key: value for key, value in values.items() if "." not in key and key != "_target_"}
        for key, annotation in self.fields(name).items():
            if inner := self.section(key, values):
                named = inner.get("_target_") if "_target_" in values else re.sub(r"^Optional\[|\]$", "", annotation)
                arguments[key] = self.dataclass(named.rpartition(".")[2], inner) if isinstance(named, str) else UNKNOWN
        return self.call(self.definition(name), Call([], arguments, Place("", 0)))

    def _parse(self, module: Module) -> ast.Module:
        return parse_python(self._texts[module.file], module.file)

    def visit_ImportFrom(self, node: ast.ImportFrom) -> None:
        home = os.path.join(self.scope.module.file, *[".."] * node.level) if node.level else str(self.folder.parent)
        under = os.path.normpath(os.path.join(home, *(node.module or "").split(".")))
        super().visit_ImportFrom(node)
        for alias in node.names:
            if (found := self.definition(alias.name, under)) or node.level:
                self.assign(ast.Name(alias.asname or alias.name), found or Foreign(alias.name))

    def _super(self) -> Foreign:
        owner = self.scope.variables.get("self")
        lineage = owner.of.lineage if isinstance(owner, Instance) and owner.of else []
        methods = Table()
        for base in reversed([base for base in lineage if isinstance(base, Class)]):
            own = {name: one for name, one in base.variables.items() if isinstance(one, Function)}
            if any(one.node is self._running[-1] for one in own.values()):
                break
            methods |= {name: replace(one, args=(owner,)) for name, one in own.items()}
        return Foreign("super", attributes=methods)

    def attribute(self, owner: Any, name: str) -> Any:
        if isinstance(owner, Instance):
            self.read.pop(name, None)
            self.read[name] = None
        return super().attribute(owner, name)

    def record(self, function: Foreign, call: Call) -> Any:
        is_harmless = function.package in sys.stdlib_module_names or function.name in self._validator.only_read
        if any(isinstance(value, Instance) for value in call.values) and not is_harmless:
            self.handed_to = self.handed_to or function.name
        return super().record(function, call)

    def _holds(self, test: ast.expr) -> bool | None:
        """Decide a condition, also where one unknown part does not matter."""
        if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
            return None if (holds := self._holds(test.operand)) is None else not holds
        if isinstance(test, ast.Compare) and len(test.ops) > 1:
            links = zip(test.ops, pairwise([test.left, *test.comparators]), strict=True)
            return self._holds(ast.BoolOp(ast.And(), [ast.Compare(one, [op], [other]) for op, (one, other) in links]))
        if not isinstance(test, ast.BoolOp):
            return truth(self.visit(test))
        decisive, is_sure = isinstance(test.op, ast.Or), True
        for part in test.values:
            if (holds := self._holds(part)) is decisive:
                return decisive
            is_sure &= holds is not None
        return not decisive if is_sure else None

    def visit_If(self, node: ast.If) -> bool:
        if (holds := self._holds(node.test)) is not None:
            return self.block(node.body if holds else node.orelse)
        self._perhaps(node.body, node.orelse)
        return False

    def visit_Assert(self, node: ast.Assert) -> None:
        if self._holds(node.test) is False:
            raise _Refused(self.place(node), self._said(node.msg) or f"it asserts {ast.unparse(node.test)}")

    def visit_Raise(self, node: ast.Raise) -> None:
        words = node.exc.args if isinstance(node.exc, ast.Call) else []
        raise _Refused(self.place(node), self._said(next(iter(words), None)) or ast.unparse(node))

    def _said(self, node: ast.expr | None) -> str:
        """Spell an error's message, with dots for what is not known."""
        if isinstance(node, ast.JoinedStr):
            parts = (part.value if isinstance(part, ast.FormattedValue) else part for part in node.values)
            return "".join(self._said(part) or "..." for part in parts)
        return str(value) if node and is_known(value := self.visit(node)) else ""


def _has_attribute(trace: Trace, call: Call) -> Any:
    return (isinstance(call.argument(0, ""), str | list) and call.argument(1, "") == "__len__") or UNKNOWN


def _typed(raw: Any) -> Any:
    """Convert an override's text as OmegaConf does, where it is plainly a switch, a number or a name."""
    if not isinstance(raw, str):
        return raw if isinstance(raw, int | float) else UNKNOWN
    for convert in (lambda text: {"true": True, "false": False}[text.lower()], int, float):
        with suppress(KeyError, ValueError):
            return convert(raw)
    is_name = re.fullmatch(r"[\w/][\w/.+-]*", raw) and raw.lower() not in ("yes", "no", "on", "off")
    return raw if is_name else UNKNOWN

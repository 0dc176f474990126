"""Settings that a script computes, from dataclass defaults, a file of its own or another module: found by a trace."""

import ast
from functools import cached_property
from typing import TYPE_CHECKING, Any

from rldoctor.plugin import Origin, Role, Value, shown
from rldoctor.plugin.readers import Flags, Given, Launch, launched

from .keys import TRL

if TYPE_CHECKING:
    from rldoctor.plugin.tracing import Result, Trace


class Traced:
    """The script is followed only once something is asked, which is where its own text does not tell."""

    def __init__(self, launch: Launch) -> None:
        self._launch = launch

    @cached_property
    def _trace(self) -> "Trace":
        from rldoctor.plugin.tracing import Trace

        from .inputs.stand_ins import STAND_INS

        trace = Trace(launched(self._launch, "the script", Role.TRAINER), None)
        trace.stand_ins |= STAND_INS
        trace.run()
        return trace

    def _only_call(self, *names: str) -> "Result | None":
        calls = self._trace.calls(TRL.package, *names)
        return calls[0] if len(calls) == 1 and calls[0].sure else None

    def config_arguments(self, name: str, written: dict[str, ast.expr]) -> Given | None:
        """All the keywords of the one call of that config class; None where they are not known."""
        from rldoctor.plugin.tracing import is_known

        config = self._only_call(name)
        if config is None or config.call.open or config.lost or len(config.call.args) > 1:
            return None
        flags, (file, line) = Flags(self._launch.arguments), config.call.place
        given: Given = {}
        for key, value in (config.call.kwargs | dict(config.stores)).items():
            node = written.get(key)
            flag = flags.last(node.attr) if isinstance(node, ast.Attribute) else None
            origin = flag.origin if flag else Origin(key, shown(file), node.lineno if node else line)
            if key in config.attributes or not is_known(value) or isinstance(value, dict):
                given[key] = Value(None, origin, f"{shown(file)} computes it")
            else:
                given[key] = None if value is None else Value(_plain(value), origin)
        return given

    def model(self, trainer: str) -> Value[str] | None:
        from .inputs.trainer import pretrained_name

        built = self._only_call(trainer)
        return pretrained_name(built.call.argument(0, "model"), built.call.place) if built else None


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return value if isinstance(value, int | float | None) else str(value)

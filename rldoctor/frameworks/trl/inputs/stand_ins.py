"""Stand-ins for TRL's parser and dataset loader (scripts/utils.py, 1.17.1), for a trace to go through them."""

from collections.abc import Mapping
from typing import Any

from rldoctor.plugin import InputError
from rldoctor.plugin.readers import Fit, table
from rldoctor.plugin.tracing import Call, DataclassParser, Foreign, Instance, Items, Table, Trace

from ..keys import CONFIGS, TRL


class _Parser(DataclassParser):
    def foreign_defaults(self, of: Foreign) -> Mapping[str, Any] | None:
        settings, folder = self.trace.process.settings, self.trace.folder_of(TRL.package)
        if not (settings and of.package == TRL.package and (folder or settings.release.fit is Fit.EXACT)):
            return None
        if of.name in CONFIGS.values():
            return settings.defaults if of.name == CONFIGS.get(settings.program) else None
        try:
            return TRL.read(folder, of.name) if folder else table(TRL).group(of.name, settings.release.version)
        except InputError:
            return None

    def do_parse_args_and_config(self, call: Call) -> Any:
        words, given = self.words(call), None
        if words and "--config" in words[:-1]:
            at = words.index("--config")
            given = self.settings_in(words[at + 1])
            words = None if given is None else words[:at] + words[at + 2 :]
        return self.fill(call, words, given, lenient=call.argument(1, "return_remaining_strings", False))


def _get_dataset(trace: Trace, call: Call) -> Any:
    """A mixture of one dataset comes to a `load_dataset`."""
    mixture = call.argument(0, "mixture_config")
    listed = mixture.attributes.get("datasets") if isinstance(mixture, Instance) else None
    if not (isinstance(listed, Items) and len(listed) == 1 and isinstance(listed[0], Table)):
        return NotImplemented
    arguments = Call([], {"split": "train", **listed[0]}, call.place)
    return Table(train=trace.record(Foreign("load_dataset", Foreign("datasets")), arguments))


STAND_INS = {
    **{f"{module}.TrlParser": _Parser for module in ("trl", "trl.scripts", "trl.scripts.utils")},
    "transformers.HfArgumentParser": _Parser,
    "trl.get_dataset": _get_dataset,
}

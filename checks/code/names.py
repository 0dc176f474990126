"""Names that the program will surely use, and that nothing defines."""

import difflib
import sys
from collections.abc import Iterator

from rldoctor.plugin import Finding, shown
from rldoctor.plugin.inputs import Reading
from rldoctor.plugin.tracing import may_define

# IPython gives these to a notebook, and later Pythons than ours have the others.
_MAYBE_BUILT_IN = ("display", "get_ipython", "In", "Out", "_", "ExceptionGroup", "BaseExceptionGroup", "frozendict")


def name_findings(reading: Reading) -> Iterator[Finding]:
    """Only the first, since the program ends there. It may come after the training, which no rehearsal reaches."""
    trace = reading.trace
    if any("builtins" in module.text for module in trace.read_modules):
        return
    for use in reading.unbound:
        name, tree = use.name, use.module.tree
        if tree is None or name in _MAYBE_BUILT_IN or may_define(tree, name):
            continue
        if any(path.endswith(f".{name}") for path in trace.patched):
            continue
        close = difflib.get_close_matches(name, list(map(str, use.module.variables)), 1)
        fix = f"Did you mean `{close[0]}`?" if close else f"Define or import it in {shown(use.module.file)}."
        fix = f"Add `import {name}`." if name in sys.stdlib_module_names else fix
        message = f"The job uses `{name}`, which {shown(use.module.file)} neither defines nor imports."
        doubt = "the job may have saved its results by then" * use.follows_saving
        yield reading.fault("user-code", message, [use.place.evidence(f"{name} is not defined")], fix, doubt)
        return

"""Whether the installed vLLM's class for an architecture has pipeline parallelism, read without importing it."""

import re
from pathlib import Path

from rldoctor.plugin import Evidence, InputError, read_text_file

# Bases that add no behaviour. Any other may bring SupportsPP with it.
_PLAIN_BASE = re.compile(r"(torch\.)?nn\.Module|(Supports(?!PP)|Has|Is)[A-Z]\w*")


def class_without_pp(vllm_folder: Path, architecture: str) -> Evidence | None:
    """Find the definition of vLLM's class for an architecture, if it certainly lacks pipeline parallelism."""
    models = vllm_folder / "model_executor" / "models"
    try:
        registry = read_text_file(models / "registry.py").text
        entries = set(re.findall(rf'"{re.escape(architecture)}": \(\s*"(\w+)",\s*"(\w+)"', registry))
        if len(entries) != 1:
            return None
        module, name = entries.pop()
        path = models / f"{module}.py"
        source = read_text_file(path).text
    except InputError:
        return None
    definition = re.search(rf"^class {name}\(([^)]*)\):", source, re.MULTILINE)
    if definition is None or "supports_pp" in source:
        return None
    bases = definition[1].replace(",", " ").split()
    if not all(map(_PLAIN_BASE.fullmatch, bases)):
        return None
    line = source.count("\n", 0, definition.start()) + 1
    return Evidence(f"class {name}({', '.join(bases)}) lacks SupportsPP", str(path), line)

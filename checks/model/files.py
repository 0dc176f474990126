"""Whether a model's JSON files parse as transformers reads them: as UTF-8, with Python's own parser."""

import json
import os
from collections.abc import Iterator
from pathlib import Path

from rldoctor.plugin import Evidence, Finding, Value, listing, shown
from rldoctor.plugin.inputs import Reading
from rldoctor.plugin.rules import CONFIG_LIMIT

from ..data.reading import LFS_POINTER

# Each file's cause, and why the job may do without it.
_FILES = {
    "config.json": ("model-access", ""),
    "model.safetensors.index.json": ("model-access", ""),
    "generation_config.json": ("model-access", "transformers may go on with its defaults for generation"),
    "tokenizer_config.json": ("tokenizer-setup", ""),
    "tokenizer.json": ("tokenizer-setup", ""),
    "special_tokens_map.json": ("tokenizer-setup", "transformers reads it only for older tokenizers"),
    "chat_template.json": ("tokenizer-setup", "only a processor reads it"),
}
_PARSED_WHOLE = 1 << 20  # a vocabulary takes longer to parse than the whole check may
_OTHER_CONFIGS = ("adapter_config.json", "params.json", "*.gguf")


def file_findings(reading: Reading, name: Value[str], folder: Path) -> Iterator[Finding]:
    tokenizer = reading.inputs.tokenizer
    has_tokenizer = tokenizer is not None and tokenizer.name.value == name.value
    for file, (cause, doubt) in _FILES.items():
        path = folder / file
        if reading.trace.files.content(str(path)) or not (damage := _damage(path)):
            continue
        reason, line = damage
        if cause == "tokenizer-setup" and not has_tokenizer:
            doubt = "the job may take its tokenizer from elsewhere"
        message = f"{shown(str(path))} {reason}{f', at line {line}' if line else ''}, so {name.value} can't be loaded."
        fix = "Fetch it:\n  git lfs pull" if "LFS" in reason else "Mend the file, or copy it again."
        evidence = [Evidence(f"it {reason}", shown(str(path)), line), name.evidence()]
        yield reading.fault(cause, message, evidence, fix, doubt or reading.may_change(folder))
    if not (os.path.lexists(folder / "config.json") or any(any(folder.glob(other)) for other in _OTHER_CONFIGS)):
        yield from _no_config(reading, name, folder)


def _no_config(reading: Reading, name: Value[str], folder: Path) -> Iterator[Finding]:
    if "snapshots" in folder.parts or reading.may_change(folder):  # the hub's client fetches what its cache lacks
        return
    below = sorted(shown(str(path.parent)) for depth in ("*", "*/*") for path in folder.glob(f"{depth}/config.json"))
    fix = f"Point {name.origin.setting} at the model's own folder" + (
        f": {listing(below[-3:], 'or')}" if below else "."
    )
    message = f"The folder {name.value} has no config.json, so no model can be loaded from it."
    yield reading.fault("model-access", message, [name.evidence()], fix, reading.inputs.own_models)


def _damage(path: Path) -> tuple[str, int | None] | None:
    """What is wrong with a file, and the line."""
    try:
        if not path.is_file():
            return None
        limit = _PARSED_WHOLE if path.name == "tokenizer.json" else CONFIG_LIMIT
        with open(path, "rb") as file:
            data = file.read(limit + 1)
            if len(data) > limit:
                file.seek(-64, os.SEEK_END)
                return None if file.read().rstrip().endswith(b"}") else ("is cut short", None)
        if data.startswith(LFS_POINTER):
            return "is a Git LFS pointer", None
        json.loads(data.decode("utf-8"))
    except UnicodeDecodeError:
        return "is not saved as UTF-8", None
    except json.JSONDecodeError as error:
        if error.doc.startswith("\ufeff"):
            return "starts with a byte order mark, which Python's JSON parser refuses", 1
        before = error.doc[: error.pos].rstrip()
        if before.endswith(",") and error.doc[error.pos : error.pos + 1] in ("}", "]"):
            return "has a trailing comma, which JSON does not allow", before.count("\n") + 1
        return f"is not valid JSON: {error.msg.removesuffix(' at').lower()}", error.lineno
    except (OSError, RecursionError, ValueError):
        pass
    return None

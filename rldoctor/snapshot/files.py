"""Cheap fingerprints of a job's model, tokenizer, data and code."""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

from ..job.model import PathUse, Process
from ..job.values import known
from ..models import model_on_disk

_MODEL_PARTS = {
    "the model's config": ("config.json", "generation_config.json"),
    "the model's weights": ("*.safetensors", "pytorch_model*.bin"),
    "the tokenizer": ("tokenizer*", "chat_template.*", "special_tokens_map.json", "added_tokens.json"),
}
_KINDS = {PathUse.DATA: "data", PathUse.SCRIPT: "code"}
_WHOLE_BYTES = 256 << 10
_SAMPLE_BYTES = 8 << 10
_SAMPLES = 5
_MOST_FILES = 8


def fingerprints(process: Process) -> dict[str, str]:
    """Fingerprint the model, data and code of a process, by name. What is not on this machine is left out."""
    groups: dict[str, Iterable[Path]] = {}
    if model := model_on_disk(process):
        groups = {part: [f for name in names for f in model.folder.glob(name)] for part, names in _MODEL_PARTS.items()}
    named = [(_KINDS[one.use], known(one.path)) for one in process.paths if one.use in _KINDS]
    named += [("code", process.program.target.text)] if process.program and process.program.kind == "script" else []
    for kind, name in named[: _MOST_FILES * 2]:
        if name and "\0" not in name:
            path = Path(process.cwd or "", os.path.expanduser(name))
            groups[f"the {kind} {name}"] = path.glob("*") if os.path.isdir(path) else [path]
    return {name: digest for name, files in groups.items() if (digest := _fingerprint(files))}


def _fingerprint(paths: Iterable[Path]) -> str:
    """Hash the files' contents alone, so that a copy has the same hash. Of many files, only the first few are read."""
    digest = hashlib.sha256()
    try:
        files = sorted(filter(os.path.isfile, paths))
        digest.update(repr([file.stat().st_size for file in files]).encode())
        for file in files[:_MOST_FILES]:
            digest.update(_sample(file))
    except OSError:
        return ""
    return digest.hexdigest()[:16] if files else ""


def _sample(path: Path) -> bytes:
    """Read all of a small file, and a few evenly spaced pieces of a large one."""
    with open(path, "rb", buffering=0) as file:
        size = os.fstat(file.fileno()).st_size
        if size <= _WHOLE_BYTES:
            return file.read(size)
        starts = (index * (size - _SAMPLE_BYTES) // (_SAMPLES - 1) for index in range(_SAMPLES))
        return b"".join(os.pread(file.fileno(), _SAMPLE_BYTES, start) for start in starts)

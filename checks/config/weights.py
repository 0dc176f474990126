"""Models and checkpoints that are there by name, but can't be loaded."""

import itertools
import json
import os
from pathlib import Path

from rldoctor.plugin import Evidence, Level, PathUse, known, resolve, shown, size, to_paste
from rldoctor.plugin.inputs import read_inputs
from rldoctor.plugin.readers import is_hub_name
from rldoctor.plugin.rules import Faults, Rule, Subject, model_of, model_on_disk, offline_switch

from .paths import is_judged_here

_MOST_FILES = 64  # each costs a round trip on a network file system
_HEADER_LIMIT = 32 << 20
_LFS_POINTER = b"version "
_WEIGHTS = (".safetensors", ".bin", ".pt", ".distcp")


def _sees_the_disk(subject: Subject) -> bool:
    return subject.context.reaches(Level.QUICK) and is_judged_here(subject.process)


def offline_model_is_cached(subject: Subject) -> Faults:
    """From `quick`: an offline job's model is in the cache."""
    process, name = subject.process, known(subject.process.model)
    offline = offline_switch(process)
    if not (offline and name and is_hub_name(name) and _sees_the_disk(subject)):
        return
    if model_on_disk(process) or os.path.exists(resolve(name, process.cwd) or ""):
        return
    # An unknown variable may move the cache, and an earlier step may fill it.
    hidden = any(value.value is None for key, value in process.env.items() if "HF_" in key or "CACHE" in key)
    may_change = bool(process.env_uncertain or process.files.anywhere or process.files.handed)
    message = f"The job is offline, and {name} is not in this machine's Hugging Face cache."
    fix = "Fetch it first, where the hub can be reached:" + to_paste(f"HF_HUB_OFFLINE=0 hf download {name}")
    saved = read_inputs(subject.context, process).saves_model(Path(resolve(name, process.cwd) or ""))
    certain = not (hidden or may_change or saved)
    yield subject.fault(message, fix, about=process.model, evidence=[offline.evidence()], certain=certain)


def _damage(path: Path) -> str:
    """Say what is wrong with a safetensors file; empty if it is whole, or can't be judged."""
    try:
        if not path.is_file():
            return ""
        with open(path, "rb") as file:
            start, held = file.read(8), os.fstat(file.fileno()).st_size
            if start == _LFS_POINTER:
                return "is a Git LFS pointer, and not the weights"
            if (length := int.from_bytes(start, "little")) > _HEADER_LIMIT:
                return ""
            needed = 8 + length
            if held >= needed:
                tensors = [entry for name, entry in json.loads(file.read(length)).items() if name != "__metadata__"]
                needed += max((int(tensor["data_offsets"][1]) for tensor in tensors), default=0)
    except (OSError, ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError):
        return ""
    return f"is cut short, at {size(held)} of {size(needed)}" if held < needed else ""


def weights_are_whole(subject: Subject) -> Faults:
    """From `quick`: the model's safetensors files are whole."""
    process = subject.process
    model = model_of(process) if _sees_the_disk(subject) else None
    if model is None or process.files.may_create(str(model.folder)):
        return
    files = sorted(itertools.islice(model.folder.glob("model*.safetensors"), _MOST_FILES))
    if damaged := next(((path, damage) for path in files if (damage := _damage(path))), None):
        path, damage = damaged
        message = f"{model.name} can't be loaded: {path.name} {damage}."
        fix = f"Download or copy {shown(str(path))} again; in a Git clone, `git lfs pull` does that."
        yield subject.fault(message, fix, about=process.model, evidence=[Evidence(f"it {damage}", shown(str(path)))])


def checkpoint_holds_weights(subject: Subject) -> Faults:
    """A checkpoint to resume from holds weights (warns)."""
    process = subject.process
    for named in process.paths if is_judged_here(process) else ():
        folder = resolve(named.path.value or "", process.cwd) if named.use is PathUse.CHECKPOINT else None
        try:
            entries = list(itertools.islice(os.scandir(folder), 1000)) if folder else None
        except (OSError, ValueError):
            continue
        if entries is not None and not any(entry.name.endswith(_WEIGHTS) or entry.is_dir() for entry in entries):
            message = f"The checkpoint {named.path.value} holds no weights, as when saving it was cut off."
            fix = f"Point {named.path.origin.setting} at an earlier checkpoint that is complete."
            yield subject.fault(message, fix, about=named.path, certain=False)


RULES = (
    Rule("model-access", "the model's cache", offline_model_is_cached),
    Rule("model-access", "the model's files", weights_are_whole),
    Rule("checkpoint-resume", "the checkpoint", checkpoint_holds_weights),
)

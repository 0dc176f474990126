"""Find a model's folder as transformers would, without the network."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from ..core.errors import InputError
from ..core.textfile import read_text_file
from ..job.model import Process
from ..job.values import known, known_variables
from .config import read_json
from .model import CONFIG_FILE, Model

CONFIG_LIMIT = 16 << 20  # quantised models list thousands of modules
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")


def find_folder(name_or_path: str, cwd: str | None, env: Mapping[str, str]) -> Path | None:
    """The folder itself, or that of a hub name in the cache that `env` points at."""
    if not name_or_path:
        return None
    folder = Path(cwd or "", at_home(name_or_path, env))
    return folder if os.path.isdir(folder) else _cached(name_or_path, Path(cwd or "", _hub_cache(env)))


def read_model(name: str, folder: Path | None) -> Model | None:
    """None where its config.json can't be read."""
    config = read_json(folder / CONFIG_FILE, CONFIG_LIMIT) if folder else None
    return Model(name, folder, config) if folder and config else None


def find_model(name_or_path: str, cwd: str | None, env: Mapping[str, str]) -> Model | None:
    return read_model(name_or_path, find_folder(name_or_path, cwd, env))


def model_on_disk(process: Process) -> Model | None:
    """As it is now, whatever the script does to it first."""
    return model_for(process, known(process.model) or "")


def model_for(process: Process, name: str) -> Model | None:
    """Find a model where this process would look for it."""
    env = known_variables(process.env)
    found = find_model(name, process.cwd, env)
    if found or not (process.uses_modelscope and _HUB_NAME.fullmatch(name)):
        return found
    cache = Path(process.cwd or "", at_home(env.get("MODELSCOPE_CACHE") or "~/.cache/modelscope", env))
    older = f"models/{name.replace('.', '___')}"  # up to modelscope 1.37
    folders = (f"models/{name.replace('/', '--')}/snapshots/master", older, f"hub/{older}")
    return next(filter(None, (read_model(name, cache / folder) for folder in folders)), None)


def model_of(process: Process) -> Model | None:
    """As the process will find it."""
    model = model_on_disk(process)
    return None if model is None or is_edited(model, process) else model


def is_edited(model: Model, process: Process) -> bool:
    """Whether the script changes its config.json before the process starts."""
    path = os.path.abspath(model.folder / CONFIG_FILE)
    return process.files.content(path) is not None


def at_home(path: str, env: Mapping[str, str]) -> str:
    if path.partition("/")[0] != "~":
        return path
    return (env.get("HOME") or os.path.expanduser("~")) + path[1:]


def _hub_cache(env: Mapping[str, str]) -> str:
    places = (
        ("HF_HUB_CACHE", ""),
        ("HUGGINGFACE_HUB_CACHE", ""),
        ("TRANSFORMERS_CACHE", ""),
        ("HF_HOME", "/hub"),
        ("XDG_CACHE_HOME", "/huggingface/hub"),
    )
    return at_home(next((env[name] + rest for name, rest in places if env.get(name)), "~/.cache/huggingface/hub"), env)


def _cached(name: str, cache: Path) -> Path | None:
    if not _HUB_NAME.fullmatch(name):
        return None
    repository = cache / f"models--{name.replace('/', '--')}"
    try:
        return repository / "snapshots" / read_text_file(repository / "refs" / "main", limit=1024).text.strip()
    except InputError:
        pass
    try:  # a download by commit leaves no reference
        snapshots = list(repository.glob(f"snapshots/*/{CONFIG_FILE}"))
    except (OSError, ValueError):
        return None
    return snapshots[0].parent if len(snapshots) == 1 else None

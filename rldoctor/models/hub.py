"""A copy of a hub model's config and tokenizer, in scratch. The weights are never fetched."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..children.probe import ProbeResult
from ..job.files import resolve
from ..job.model import Process
from ..job.reading.base import is_hub_name
from ..job.values import Value, known

# Any one of these holds a tokenizer's vocabulary.
VOCABULARIES = ("tokenizer.json", "tokenizer.model", "vocab.json", "vocab.txt", "spiece.model", "tekken.json")
_FILES = (
    *VOCABULARIES,
    *("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "merges.txt"),
    *("chat_template.jinja", "chat_template.json", "generation_config.json"),
    *("preprocessor_config.json", "processor_config.json", "video_preprocessor_config.json"),
)
_ON = ("1", "ON", "YES", "TRUE")
# Xet, which serves large files, keeps a cache and logs of its own outside the folder that it is given.
_QUIET = {"HF_HUB_DISABLE_XET": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}


@dataclass(frozen=True)
class Fetched:
    """`folder` holds at least config.json. Short of a `complete` copy, `problem` says what went wrong."""

    folder: Path | None = None
    complete: bool = False
    problem: str = ""
    # The class of the client's error and the hub's HTTP status, where it did not get config.json.
    refusal: str = ""
    status: int | None = None


def offline_switch(process: Process) -> Value[str] | None:
    """The variable that keeps the process from asking the hub."""
    if process.uses_modelscope:
        return None
    values = (process.env.get(name) for name in ("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"))
    return next((value for value in values if (known(value) or "").upper() in _ON), None)


def will_ask_hub(process: Process, name: str) -> bool:
    """Whether the process takes this for the name of a model on the Hugging Face hub, and may go there for it."""
    path = resolve(name, process.cwd) if is_hub_name(name) else None
    elsewhere = any("USE_MODELSCOPE" in key and (known(one) or "1").upper() in _ON for key, one in process.env.items())
    return not (path is None or os.path.exists(path) or elsewhere or process.uses_modelscope or offline_switch(process))


def fetch(
    name: str, cache: Path, env: Mapping[str, str], probe: Callable[[dict[str, Any], dict[str, str]], ProbeResult]
) -> Fetched:
    """`probe` runs the hub probe with these arguments and this environment."""
    result = probe({"model": name, "cache": str(cache), "files": _FILES}, {**env, **_QUIET})
    if refused := result.last("refused"):
        return Fetched(problem=refused["message"], refusal=refused["kind"], status=refused["status"])
    config = result.last("config")
    return Fetched(Path(config["folder"]) if config else None, result.problem is None, result.problem or "")

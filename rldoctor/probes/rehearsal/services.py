"""Switch off trackers and uploads, and keep weights from being downloaded."""

from __future__ import annotations

import os
import re
import traceback
from fnmatch import fnmatch
from typing import Any

from . import events
from .failures import excusers
from .hooks import silence, when_imported, wrap
from .plan import Plan

_VARIABLES = {
    "WANDB_MODE": "disabled",
    "WANDB_ERROR_REPORTING": "false",
    "WEAVE_DISABLED": "true",
    "COMET_START_ONLINE": "0",
    "COMET_AUTO_LOG_DISABLE": "1",
    "CLEARML_OFFLINE_MODE": "1",
    "NEPTUNE_MODE": "debug",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_XET": "1",  # it writes from native code
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
}
_HUB_CHANGES = ("create_", "upload_", "preupload_", "delete_", "update_", "move_", "super_squash", "permanently_")
_WEIGHTS = ["*.safetensors", "*.bin", "*.pt", "*.pth", "*.gguf", "*.h5", "*.msgpack", "*.onnx", "*.ckpt", "*.ot"]


def switch_off(plan: Plan) -> None:
    os.environ.update(_VARIABLES, MLFLOW_TRACKING_URI="file:" + os.path.join(plan.scratch, "mlflow"))
    when_imported("wandb", _disable_tracker)
    when_imported("swanlab", _disable_tracker)
    when_imported("mlflow", lambda module: silence(module, "set_tracking_uri"))
    when_imported("trackio", lambda module: silence(module, "init", "log", "finish"))
    when_imported("huggingface_hub.hf_api", _no_uploads)
    when_imported("huggingface_hub._login", _no_login)
    when_imported("huggingface_hub.file_download", _no_weight_file)
    when_imported("huggingface_hub._snapshot_download", _no_weights_in_snapshot)
    when_imported("transformers.utils.hub", lambda module: silence(module.PushToHubMixin, "push_to_hub"))
    when_imported("datasets", lambda module: silence(module.Dataset, "push_to_hub"))
    when_imported("datasets", lambda module: silence(module.DatasetDict, "push_to_hub"))


def _disable_tracker(module: Any) -> None:
    silence(module, "login", result=True)
    excusers.append(_misses_its_tracker)

    @wrap(module, "init")
    def _(original: Any, *args: Any, **kwargs: Any) -> Any:
        run = original(*args, **{**kwargs, "mode": "disabled"})
        if isinstance(folder := getattr(run, "dir", None), str) and folder:
            os.makedirs(folder, exist_ok=True)  # a live run has it, and jobs write there
        return run


def _misses_its_tracker(error: BaseException) -> str | None:
    """Excuse a stumble over the None that a disabled run gives for an artifact, a file or its address."""
    lines = " ".join(frame.line or "" for frame in traceback.extract_tb(error.__traceback__))
    is_asked = re.search(r"wandb|swanlab|artifact|\.download\(|\brun\.(?:\w*url|restore)", lines)
    return "it needs an answer from its tracker, which is off" if is_asked and "NoneType" in str(error) else None


def _no_uploads(module: Any) -> None:
    """The module's own functions are methods that were bound before."""
    from unittest.mock import MagicMock

    names = [name for name in dir(module.HfApi) if name.startswith(_HUB_CHANGES)]
    for owner in (module.HfApi, module):
        silence(owner, *names, result=MagicMock())


def _no_login(module: Any) -> None:
    @wrap(module, "login")
    def _(original: Any, token: str | None = None, *args: Any, **kwargs: Any) -> None:
        if token:
            os.environ["HF_TOKEN"] = token


def _no_weight_file(module: Any) -> None:
    @wrap(module, "hf_hub_download")
    def _(original: Any, repo_id: str, filename: str, **kwargs: Any) -> Any:
        if kwargs.get("repo_type") in (None, "model") and any(fnmatch(filename, pattern) for pattern in _WEIGHTS):
            events.stop(f"the program downloads weights by itself ({filename} of {repo_id})")
        return original(repo_id, filename, **kwargs)


def _no_weights_in_snapshot(module: Any) -> None:
    @wrap(module, "snapshot_download")
    def _(original: Any, *args: Any, **kwargs: Any) -> Any:
        ignored = kwargs.get("ignore_patterns") or []
        kwargs["ignore_patterns"] = [*([ignored] if isinstance(ignored, str) else ignored), *_WEIGHTS]
        return original(*args, **kwargs)

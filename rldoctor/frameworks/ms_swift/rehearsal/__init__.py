"""ms-swift's rehearsal, which runs in the job's Python: a whole step of `swift rlhf`."""

from __future__ import annotations

import os
import runpy
import subprocess
import sys
from typing import Any

from rldoctor.probes import rehearsal
from rldoctor.probes.rehearsal import trainers

from . import engine, settings
from .script import OneStep

_RLHF = os.path.join("swift", "cli", "rlhf.py")
_WEIGHTS = ("*.safetensors", "*.bin", "*.pt", "*.pth", "*.gguf")


def prepare(plan: rehearsal.Plan) -> None:
    if plan.framework == "ms-swift":
        _stay_in_this_process()
        if os.path.basename(plan.target) == "megatron" or "_megatron" in plan.target:
            rehearsal.stop("Megatron's arguments cannot be built without GPUs")
    for module in ("swift.arguments.rlhf_args", "swift.llm.argument.rlhf_args"):
        rehearsal.when_imported(module, lambda module: settings.adapt(module.RLHFArguments, plan))
    rehearsal.when_imported(engine.MODULE, lambda module: engine.adapt(module, plan))
    rehearsal.when_imported("swift.hub.hub", _spare_the_hubs)
    trainers.direct(lambda trainer: OneStep(trainer, plan) if _is_swifts(trainer) else None)


def _is_swifts(trainer: Any) -> bool:
    return any(kind.__module__.startswith("swift.") for kind in type(trainer).__mro__)


def _stay_in_this_process() -> None:
    """The `swift` command starts its program as a child, under torchrun or not (swift/cli/main.py, 4.6)."""

    @rehearsal.wrap(subprocess, "run")
    def _(original: Any, command: Any, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        words = list(map(str, command)) if isinstance(command, list) else []
        start = next((index for index, word in enumerate(words) if word.endswith(_RLHF)), None)
        if start is None:
            return original(command, *args, **kwargs)
        sys.argv = words[start:]
        runpy.run_path(words[start], run_name="__main__")
        return subprocess.CompletedProcess(command, 0)


def _spare_the_hubs(module: Any) -> None:
    """ms-swift downloads a model whole before transformers sees its name, and a ModelScope dataset too."""

    def without_weights(
        original: Any, hub: Any, name: str, revision: Any = None, ignored: Any = None, **named: Any
    ) -> Any:
        ignored = named.pop("ignore_patterns", ignored)
        return original(hub, name, revision, [*(ignored or ()), *_WEIGHTS], **named)

    for hub in (module.MSHub, module.HFHub):
        rehearsal.wrap(hub, "download_model")(without_weights)

    @rehearsal.wrap(module.MSHub, "load_dataset")
    def _(original: Any, hub: Any, name: str, *args: Any, **kwargs: Any) -> None:
        rehearsal.stage("data")
        rehearsal.stop(f"{name} is on ModelScope, where no sample can be taken of it")

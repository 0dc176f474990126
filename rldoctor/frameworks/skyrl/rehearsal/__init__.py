"""The rehearsal of SkyRL's entry points. It runs in the job's Python.

The entry point runs, with Ray in one process, until it has made its trainer: that takes its config and validation, its
tokenizer, datasets and generator. Sampled rows then go through the generator and their environments, with an engine
that makes its completions up. No model is built, since SkyRL's workers need CUDA from their first line.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any

from rldoctor.probes import rehearsal
from rldoctor.probes.rehearsal import hollow

from . import rollouts

# The driver imports these, and uses them only on the GPUs.
_GPU_PACKAGES = ("vllm", "vllm_router", "sglang", "flash_attn", "deepspeed", "megatron", "transformer_engine")
_WORKERS = ("fsdp_worker", "megatron_worker", "deepspeed_worker")
_TRAIN_PACKAGES = ("skyrl.train", "skyrl_train")


def prepare(plan: rehearsal.Plan) -> None:
    for package in _TRAIN_PACKAGES:
        rehearsal.when_imported(package, _begin)
        rehearsal.when_imported(f"{package}.utils.utils", _watch_start)
        rehearsal.when_imported(f"{package}.dataset.dataset", _watch_data)
        rehearsal.when_imported(f"{package}.utils.tracking", _watch_tracker)


def _begin(_: ModuleType) -> None:
    hollow.imports(never=_is_for_the_gpus)
    rehearsal.stage("settings", cause="config-key")


def _is_for_the_gpus(importer: str, module: str) -> bool:
    is_skyrls = importer.startswith(("skyrl.", "skyrl_train."))
    is_worker = module.startswith("skyrl") and module.rpartition(".")[2] in _WORKERS
    return is_worker or (is_skyrls and module.partition(".")[0] in _GPU_PACKAGES)


def _watch_start(utils: ModuleType) -> None:
    vars(utils)["peer_access_supported"] = lambda *_, **_keywords: True

    @rehearsal.wrap(utils, "prepare_runtime_environment")
    def _(original: Callable[..., Any], config: Any) -> Any:
        rehearsal.keep_rows(2 * config.trainer.train_batch_size)
        with rehearsal.standing_in("a driver with no GPU"):
            variables = original(config)
        rehearsal.stage("tokenizer", cause="tokenizer-setup")
        return variables


def _watch_data(module: ModuleType) -> None:
    @rehearsal.wrap(module.PromptDataset, "_read_files_and_tokenize")
    def _(original: Callable[..., None], dataset: Any) -> None:
        rehearsal.stage("data", cause="dataset-format")
        dataset.num_workers = 1  # further processes would each import torch anew
        original(dataset)
        # The experiment asserts next that the rows fill a batch, which a sample need not.
        if rehearsal.sampled() and len(dataset) < _experiment().cfg.trainer.train_batch_size:
            rehearsal.stop("the rows of the sample that fit the prompt limit don't fill a batch")


def _experiment() -> Any:
    """Find the experiment among the callers. Its class may lie in `__main__`, which no import hook sees."""
    frame = inspect.currentframe()
    while frame and not hasattr(type(frame.f_locals.get("self")), "get_trainer"):
        frame = frame.f_back
    if frame is None:
        rehearsal.stop("the program is not built on SkyRL's BasePPOExp")
    return frame.f_locals["self"]


def _watch_tracker(module: ModuleType) -> None:
    @rehearsal.wrap(module.Tracking, "__init__")
    def _(original: Callable[..., None], *arguments: Any, **keywords: Any) -> None:
        rehearsal.stage("trainer", cause="config-key")
        original(*arguments, **keywords)
        _take_over(_experiment())


def _take_over(experiment: Any) -> None:
    """The tracker is made just before the engines start."""
    if not hasattr(experiment, "get_inference_client"):
        rehearsal.stop("this release starts its engines next, and they need GPUs")
    engine = rollouts.Engine(experiment.tokenizer)
    experiment.get_inference_client = lambda: engine

    @rehearsal.wrap(type(experiment), "get_trainer")
    def _(original: Callable[..., Any], *arguments: Any, **keywords: Any) -> None:
        trainer = original(*arguments, **keywords)
        rollouts.show_data(trainer)
        parts = "settings, data and environments" if rollouts.judge(trainer, engine) else "settings and data"
        rehearsal.finish(f"SkyRL's {parts} work, up to building its models")

"""Clears the entry point's way to its request for GPUs, and names the stages that it passes."""

from __future__ import annotations

import os
import re
import threading
import traceback
from collections.abc import Callable
from types import ModuleType
from typing import Any

from rldoctor.probes import rehearsal
from rldoctor.probes.rehearsal import hollow

from .trainer import setting

# The classes of these modules are only handed to Ray, to be made on the GPUs.
_WORKER_MODULE = re.compile(r"(^|\.)(\w*_workers?|single_controller\.ray\.megatron)$")
_ENGINES = re.compile(r"\b(vllm|sglang|sgl_kernel|megatron|mbridge|transformer_engine|flash_attn|apex|triton)\b")
_BATCH_RULE = re.compile(r"batch|bsz|dataloader", re.IGNORECASE)
_at_the_gpus = threading.Event()


def watch() -> None:
    rehearsal.when_imported("verl", _verl_imported)
    rehearsal.when_imported("verl.utils.fs", _leave_files_where_they_are)
    rehearsal.when_imported("verl.utils.tokenizer", _name_the_tokenizer_stage)
    rehearsal.when_imported("verl.utils.config", lambda module: _name_the_rule(module, "validate_config"))
    rehearsal.when_imported("verl.trainer.ppo.ray_trainer", _name_the_trainers_rules)
    for home in ("verl.experimental", "recipe"):
        rehearsal.when_imported(f"{home}.fully_async_policy.fully_async_trainer", _go_on_to_the_rollouter)


def leave_stages_alone() -> None:
    """From here on the workers load tokenizers of their own, which is no new stage."""
    _at_the_gpus.set()


def _verl_imported(_: ModuleType) -> None:
    os.environ["HYDRA_FULL_ERROR"] = "1"  # or Hydra prints a summary and exits
    hollow.imports(failing=_worker_lacks_its_engine)
    rehearsal.when_imported("hydra._internal.hydra", _watch_settings)
    rehearsal.when_imported("transfer_queue", _do_without_the_queue)


def _worker_lacks_its_engine(module: str, error: Exception) -> bool:
    """Up to 0.7 the driver imports the workers, and with them Megatron or vLLM, which may not load without a GPU."""
    if not _WORKER_MODULE.search(module):
        return False
    files = [frame.filename for frame in traceback.extract_tb(error.__traceback__)]
    if not _ENGINES.search(" ".join([getattr(error, "name", None) or "", *files[-1:], str(error)])):
        return False
    rehearsal.finding(
        "package-mismatch",
        "warn",
        f"{module} does not import here, and the rehearsal went on without it. The job needs it where it runs.",
        evidence=[f"{type(error).__name__}: {error}"],
        fix="Run the same check on a GPU node, or install the engine that this verl was written for.",
    )
    return True


def _watch_settings(hydra: ModuleType) -> None:
    @rehearsal.wrap(hydra.Hydra, "compose_config")
    def _(original: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        rehearsal.stage("settings", cause="config-key")
        config = original(*arguments, **keywords)
        batches = [setting(config, f"data.{name}_batch_size") for name in ("train", "gen")]
        # With room for the rows that the length filter drops.
        rehearsal.keep_rows(4 * max((size for size in batches if isinstance(size, int)), default=0))
        return config


def _do_without_the_queue(queue: ModuleType) -> None:
    async def put(**_: Any) -> None:
        pass

    vars(queue).update(init=lambda *_: None, close=lambda: None, async_kv_batch_put=put)


def _go_on_to_the_rollouter(module: ModuleType) -> None:
    """The fully asynchronous trainer asks for its GPUs first. The data is with the rollouter, which comes next."""
    module.FullyAsyncTrainer.__ray_actor_class__.init_workers = lambda _: None


def _leave_files_where_they_are(fs: ModuleType) -> None:
    @rehearsal.wrap(fs, "copy_to_local")
    def _without_shared_memory(original: Callable[..., str], *arguments: Any, **keywords: Any) -> str:
        keywords.pop("use_shm", None)  # it downloads and copies the weights
        return original(*arguments, **keywords)

    @rehearsal.wrap(fs, "copy")
    def _without_hdfs(_copy: object, src: str, *_arguments: Any, **_keywords: Any) -> None:
        rehearsal.stop(f"{src} would have to be copied here")


def _name_the_tokenizer_stage(module: ModuleType) -> None:
    @rehearsal.wrap(module, "hf_tokenizer")
    def _(original: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        if _at_the_gpus.is_set():
            return original(*arguments, **keywords)
        rehearsal.stage("tokenizer", cause="tokenizer-setup")
        tokenizer = original(*arguments, **keywords)
        rehearsal.stage("trainer", cause="config-key")
        return tokenizer


def _name_the_trainers_rules(module: ModuleType) -> None:
    for method in ("_validate_config", "_create_dataloader"):
        _name_the_rule(getattr(module, "RayPPOTrainer", None), method)


def _name_the_rule(owner: object, name: str) -> None:
    """Many of verl's rules are bare assertions, so only the line of code says what they are about."""

    @rehearsal.wrap(owner, name)
    def _(original: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        try:
            return original(*arguments, **keywords)
        except (AssertionError, ValueError) as error:
            rule = f"{traceback.extract_tb(error.__traceback__)[-1].line} {error}"
            if "dataloader" in rule.lower() and rehearsal.sampled():
                rehearsal.stop("too few of the sampled rows pass the length filter to fill a batch")
            if _BATCH_RULE.search(rule):
                rehearsal.stage("settings", cause="batch-config")
            raise

"""Watches verl load its datasets. Its length filter drops rows in silence, also those that merely raise."""

from __future__ import annotations

import contextlib
import sys
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any
from unittest import mock

from rldoctor.probes import rehearsal

from .trainer import Trainer


@dataclass
class _Loading:
    tried: int = 0  # rows that went through the length filter
    kept: int = 0
    errors: list[BaseException] = field(default_factory=list)
    scale: float | None = 1  # how many rows each one stands for; None is unknown


_loadings: dict[int, _Loading] = {}  # by the dataset's id


def watch() -> None:
    rehearsal.when_imported("verl.utils.dataset.rl_dataset", _watch_dataset)


def _watch_dataset(module: ModuleType) -> None:
    @rehearsal.wrap(getattr(module, "RLHFDataset", None), "__init__")
    def _(original: Callable[..., None], dataset: Any, *arguments: Any, **keywords: Any) -> None:
        rehearsal.stage("data", cause="dataset-format")
        with _watching_the_filter() as loading:
            original(dataset, *arguments, **keywords)
        _loadings[id(dataset)] = loading
        if loading.tried:
            _judge_filtering(dataset, loading)


@contextlib.contextmanager
def _watching_the_filter() -> Iterator[_Loading]:
    """From 0.6.1 the filter prints a row's error and drops the row (utils/dataset/rl_dataset.py)."""
    import datasets

    loading, original = _Loading(), datasets.Dataset.filter

    def counting_filter(rows: Any, function: Any = None, *arguments: Any, **keywords: Any) -> Any:
        def counted(row: Any) -> Any:
            loading.tried += 1
            return function(row)

        if not str(keywords.get("desc")).startswith("Filtering prompts"):
            return original(rows, function, *arguments, **keywords)
        is_whole = rehearsal.sampled() is None
        kept = original(rows, counted, *arguments, **keywords)
        loading.kept, loading.scale = len(kept), len(rows) / max(loading.tried, 1) if is_whole else None
        return kept

    def keep_error(*_: Any, **_keywords: Any) -> None:
        if error := sys.exc_info()[1]:
            loading.errors.append(error)

    counting = mock.patch.object(datasets.Dataset, "filter", counting_filter)
    with counting, mock.patch.object(traceback, "print_exc", keep_error):
        yield loading
    if not loading.tried and rehearsal.sampled():
        loading.scale = None


def _judge_filtering(dataset: Any, loading: _Loading) -> None:
    errors = loading.errors
    rows = f"{loading.tried} {'' if loading.scale == 1 else 'sampled '}rows"
    files = ", ".join(map(str, getattr(dataset, "data_files", ()))) or "the data"
    if errors and not loading.kept:
        rehearsal.fail(errors[0], during=f"verl drops each of {rows} for this error, and has none left.")
    if errors:
        rehearsal.finding(
            "dataset-format",
            "warn",
            f"verl drops {len(errors)} of {rows} of {files}, whose prompts it cannot render.",
            evidence=[f"{type(errors[0]).__name__}: {errors[0]}"],
            fix="Give each row's prompt as a list of messages that the model's chat template accepts.",
        )
    too_long, limit = loading.tried - loading.kept - len(errors), getattr(dataset, "max_prompt_length", None)
    if too_long > loading.tried / 2:
        rehearsal.finding(
            "context-overflow",
            "fail" if not loading.kept and loading.scale == 1 else "warn",
            f"verl drops {too_long} of {rows} of {files}, whose prompts are over {limit} tokens.",
            evidence=[f"data.max_prompt_length={limit}", "data.filter_overlong_prompts=True"],
            fix="Raise data.max_prompt_length, or shorten the prompts.",
        )
    if not loading.kept:
        rehearsal.stop("no row is left")


def judge_size(trainer: Trainer) -> None:
    """Shows what is left to train on. The v1 trainer divides by its steps in an epoch, and never checks for 0."""
    kept, batch = len(trainer.training_set), trainer.setting("data.train_batch_size")
    loading = _loadings.get(id(trainer.training_set), _Loading(scale=None if rehearsal.sampled() else 1))
    loaded = max(loading.tried, kept)
    if loading.scale is None:
        rehearsal.show("rows kept", f"{kept} of a sample of {loaded}")
        return
    if loading.scale != 1:
        rehearsal.show("rows kept", f"about {kept * loading.scale:.0f} of {loaded * loading.scale:.0f}")
        rehearsal.show("steps in an epoch", f"about {kept * loading.scale // (batch or trainer.loader.batch_size):.0f}")
        return
    steps = getattr(trainer.own, "steps_per_epoch", len(trainer.loader))
    rehearsal.show("rows kept", kept if kept == loaded else f"{kept} of {loaded}")
    rehearsal.show("steps in an epoch", steps)
    if not steps and not trainer.setting("trainer.val_only"):
        rehearsal.finding(
            "batch-config",
            "fail",
            f"The {kept} training rows don't fill one batch of {batch}, so there is no step to take.",
            evidence=[f"data.train_batch_size={batch}"],
            fix=f"Add rows, or lower the batch, and the mini-batch with it:\n  data.train_batch_size={kept}",
        )
        rehearsal.stop("there is no batch")

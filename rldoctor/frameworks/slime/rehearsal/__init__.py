"""The rehearsal of slime's `train.py` and `train_async.py`. It runs in the job's Python.

The entry point runs until it asks Ray for GPUs. By then slime, Megatron and SGLang have parsed the flags, and the first
two have validated them. The job's data source and functions are then loaded as slime would load them, and sampled rows
go through its generate function and reward, with an engine that gives made-up answers.
"""

from __future__ import annotations

import importlib
import itertools
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

from rldoctor.probes import rehearsal
from rldoctor.probes.rehearsal import hollow

from . import rollout

ROWS = 2000


def prepare(plan: rehearsal.Plan) -> None:
    rows = _Rows()
    rehearsal.when_imported("slime", _start)
    rehearsal.when_imported("megatron.training.arguments", _assume_any_gpu)
    rehearsal.when_imported("slime.utils.arguments", lambda _: rehearsal.stage("settings", cause="config-key"))
    rehearsal.when_imported("slime.utils.data", rows.bound)
    rehearsal.when_imported("slime.utils.http_utils", rollout.answer_for_the_router)
    rehearsal.when_imported("slime.ray.placement_group", lambda module: _take_over(module, rows))


def _start(_slime: ModuleType) -> None:
    hollow.imports(never=lambda importer, module: importer.startswith("slime.ray.") and "sglang_engine" in module)
    rehearsal.excuse(r"No module named '(megatron|sglang)", "slime's parser needs Megatron and SGLang on Python's path")


def _assume_any_gpu(arguments: ModuleType) -> None:
    """Megatron asks the card's generation, and demands least of Blackwell's."""
    vars(arguments)["get_device_arch_version"] = lambda: 10


class _Rows:
    """slime reads a whole file into memory, and tokenizes it."""

    is_sample = False

    def bound(self, data: ModuleType) -> None:
        @rehearsal.wrap(data, "read_file")
        def _(original: Callable[..., Iterator[Any]], *arguments: Any) -> Iterator[Any]:
            __tracebackhide__ = True
            rows = list(itertools.islice(original(*arguments), ROWS + 1))
            self.is_sample |= len(rows) > ROWS
            return iter(rows[:ROWS])


def _take_over(placement: ModuleType, rows: _Rows) -> None:
    @rehearsal.wrap(placement, "create_placement_groups")
    def _(_original: object, args: Any) -> None:
        __tracebackhide__ = True
        source = _load_data(args, rows)
        _load_functions(args)
        parts = "arguments, data and functions"
        if why := rollout.why_not(args, source):
            rehearsal.left_out(f"the rollout, since {why}")
        elif rollout.judge(args, source.dataset.samples):
            parts = "arguments, data, generate function and reward"
        rehearsal.finish(f"slime's {parts} work; Megatron's training and SGLang need GPUs")


def _load(path: str) -> Any:
    __tracebackhide__ = True
    return importlib.import_module("slime.utils.misc").load_function(path)


def _load_data(args: Any, rows: _Rows) -> Any:
    __tracebackhide__ = True
    rehearsal.stage("data", cause="dataset-format")
    source = _load(getattr(args, "data_source_path", "slime.ray.rollout_data_source.RolloutDataSource"))(args)
    samples = getattr(getattr(source, "dataset", None), "samples", None)
    if samples is None:
        return source
    rehearsal.show("rows kept", f"a sample of {len(samples)}" if rows.is_sample else len(samples))
    if not samples:
        if not rows.is_sample:
            message = "No row is left, so slime has nothing to draw its rollouts from."
            rehearsal.finding("dataset-format", "fail", message, "Check the file, and --rollout-max-prompt-len.")
        rehearsal.stop("there is no row")
    rehearsal.show("first prompt", samples[0].prompt)
    if not rows.is_sample:
        rehearsal.show("steps in an epoch", len(samples) // args.rollout_batch_size)
    return source


def _load_functions(args: Any) -> None:
    """Import those that the rollout manager runs. Megatron's hooks and losses are for the GPUs."""
    __tracebackhide__ = True
    rehearsal.stage("functions", cause="user-code")
    for name, path in vars(args).items():
        is_for_rollouts = name.startswith(("rollout_", "eval_", "custom_r", "custom_generate", "dynamic_", "buffer_"))
        if is_for_rollouts and name.endswith("_path") and isinstance(path, str):
            _load(path)

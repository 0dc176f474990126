"""`rldoctor.check` and `rldoctor.explain`. Both read rldoctor.toml as the commands do, and print nothing."""

from __future__ import annotations

import os
import traceback
from collections.abc import Sequence
from typing import TYPE_CHECKING

from .checking.option_sources import load_settings, merge_settings, options_from
from .core.errors import InputError

if TYPE_CHECKING:
    from .checking.runner import OnResult, Progress
    from .core.options import Options
    from .core.results import CheckReport
    from .logs import Explanation

PathName = str | os.PathLike[str]


def check(
    command: str | Sequence[str] | None = None,
    *,
    script: PathName | None = None,
    level: str | None = None,
    only: str | Sequence[str] | None = None,
    skip: str | Sequence[str] | None = None,
    python: PathName | None = None,
    ports: int | Sequence[int] | None = None,
    server: str | None = None,
    broadcast: bool = False,
    rehearse: bool = False,
    baseline: PathName | None = None,
    wait: float | None = None,
    model: PathName | None = None,
    gpus: int | None = None,
    tp: int | None = None,
    pp: int | None = None,
    executor: str | None = None,
    gpu_memory: str | float | None = None,
    logs: PathName | Sequence[PathName] | None = None,
    strict: bool | None = None,
    timeout: float | None = None,
    cluster: str | None = None,
    mid_job: bool | None = None,
    ignore: str | Sequence[str] | None = None,
    config: PathName | None = None,
) -> CheckReport:
    """Will this job run here? Each argument is the option of `rldoctor check` of that name. Raises InputError."""
    return run_options(options_from(merge_settings(locals())))


def run_options(options: Options, progress: Progress | None = None, on_result: OnResult | None = None) -> CheckReport:
    if options.cluster:
        from .cluster import check_cluster

        return check_cluster(options, progress)
    from .checking.runner import run_checks

    return run_checks(options, progress, on_result)


def explain(
    *logs: PathName | Sequence[PathName] | BaseException, text: str | None = None, config: PathName | None = None
) -> Explanation:
    """Why did the job die? Takes the paths of its logs, a log's text, or the exception. Raises InputError."""
    from .logs import explain_paths, explain_text

    folders = load_settings(None if config is None else os.fspath(config)).get("cause_folders", ())
    given = [one for log in logs for one in ([log] if isinstance(log, str | os.PathLike | BaseException) else log)]
    paths = [os.fspath(one) for one in given if not (isinstance(one, BaseException) or _is_log_text(one))]
    if text is None and len(paths) == len(given):
        return explain_paths(paths, cause_folders=folders)
    if paths:
        raise InputError("give the paths of logs, or text and exceptions, not both")
    texts = ["".join(traceback.format_exception(one)) if isinstance(one, BaseException) else str(one) for one in given]
    explanation = explain_text("\n".join(texts if text is None else [text, *texts]), cause_folders=folders)
    if not explanation.files:
        raise InputError("the log is empty, which says nothing about the job")
    return explanation


def _is_log_text(given: PathName) -> bool:
    """Several lines, or one like `ValueError: why`, that name no file."""
    return isinstance(given, str) and ("\n" in given or ": " in given) and not os.path.lexists(given)

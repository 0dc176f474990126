"""`rldoctor.check` and `rldoctor.explain`. Both read rldoctor.toml as the commands do, and print nothing."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from .checking.option_sources import load_settings, merge_settings, options_from

if TYPE_CHECKING:
    from .checking.runner import Progress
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


def run_options(options: Options, progress: Progress | None = None) -> CheckReport:
    if options.cluster:
        from .cluster import check_cluster

        return check_cluster(options, progress)
    from .checking.runner import run_checks

    return run_checks(options, progress)


def explain(*paths: PathName | Sequence[PathName], config: PathName | None = None) -> Explanation:
    """Why did the job that wrote these logs die? Raises InputError."""
    from .logs import explain_paths

    names = [os.fspath(one) for path in paths for one in ([path] if isinstance(path, str | os.PathLike) else path)]
    settings = load_settings(None if config is None else os.fspath(config))
    return explain_paths(names, cause_folders=settings.get("cause_folders", ()))

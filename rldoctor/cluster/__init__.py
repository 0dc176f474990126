"""`check --cluster`: one coordinator, and an agent on each node that the cluster's own engine starts."""

import os
import time
from dataclasses import replace

from ..checking.context import open_context
from ..checking.registry import select_checks
from ..checking.runner import Progress, run_checks
from ..core.options import Options
from ..core.results import CheckReport
from ..host.scheduler import in_task_prolog


def check_cluster(options: Options, progress: Progress | None = None) -> CheckReport:
    """Check every node. Raises InputError."""
    if in_task_prolog(os.environ):  # it runs on every node already, and rldoctor.toml may say `cluster` all the same
        return run_checks(replace(options, cluster=None), progress)
    # Imported here: a node needs none of them, and may lack what they need.
    from .schedulers import env, ray, slurm

    engine = {"slurm": slurm, "ray": ray, "env": env}[str(options.cluster)]
    started = time.monotonic()
    with open_context(options) as context:
        select_checks(options.only, options.skip)  # wrong usage shows before any node is started
        report: CheckReport = engine.check(context, progress or (lambda check_id, text: None))
    return replace(report, duration_s=time.monotonic() - started)

"""Set up one run: its deadline, its workspace, the Host and the Job."""

import os
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from ..children.workspace import Workspace
from ..core.deadline import Deadline, call_within
from ..core.errors import InputError
from ..core.options import Level, Options
from ..core.text import one_line
from ..host import Host
from ..host.proxies import is_proxy_variable
from ..job.manual import unread_job, with_flags
from ..job.model import Job
from ..job.values import inherited
from ..judging.check import Context
from .address_space import make_threads_small, tight_limit

# These describe the machine and shell that rldoctor runs in, which `static` must not judge by.
_MACHINE_STATE = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "MASTER_ADDR", "MASTER_PORT")
# The part of the time limit that is kept for cleaning up and reporting.
_WRAP_UP_SHARE = 0.1
_WRAP_UP_MOST_S = 2.0


@contextmanager
def open_context(options: Options) -> Iterator[Context]:
    """Read the job and give the checks' context, whose children and scratch files end with it. Raises InputError."""
    if tight_limit():
        make_threads_small()
    limit = options.time_limit
    deadline = Deadline.after(limit - min(_WRAP_UP_MOST_S, limit * _WRAP_UP_SHARE))
    for log in options.logs:
        if log != "-" and not os.access(log, os.R_OK):
            raise InputError(f"{log}: {'Permission denied' if os.path.exists(log) else 'No such file or directory'}")
    with Workspace() as workspace:
        host = Host(dict(os.environ), workspace, deadline)
        yield Context(_build_job(options, host, deadline), host, options, deadline, workspace)


def _build_job(options: Options, host: Host, deadline: Deadline) -> Job:
    env = inherited(host.environ)
    if options.level is Level.STATIC:
        env = {name: value for name, value in env.items() if not (name in _MACHINE_STATE or is_proxy_variable(name))}
    python = _find_python(options.python) if options.python else None
    try:
        cwd = os.getcwd()
    except OSError:
        raise InputError("the current folder no longer exists") from None
    job = unread_job(env, python)

    def read() -> Job:
        from ..job.reader import read_job

        return read_job(
            command=options.command,
            script=options.script,
            python=python,
            env=env,
            cwd=cwd,
            interpreter=host.interpreter,
        )

    if options.command or options.script:
        # The likely Python answers while the readers are imported.
        threading.Thread(target=host.interpreter, args=[job.python], daemon=True).start()
        try:
            job = call_within(deadline.within(60, share=0.7), read)  # a file on a dead mount never answers
        except InputError:
            raise
        except Exception as error:
            job = replace(job, unread_because=one_line(f"{type(error).__name__}: {error}"))
    return with_flags(job, options, env)


def _find_python(name: str) -> str:
    path = os.path.expanduser(name)
    found = shutil.which(os.path.join(path, "bin", "python")) or shutil.which(path)
    if not found:
        raise InputError(f"--python {name}: {'not a program' if os.path.exists(path) else 'no such program'}")
    return os.path.abspath(found)  # links stay: a virtual environment is known by its link

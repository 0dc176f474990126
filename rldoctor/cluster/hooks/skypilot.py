"""The hook for SkyPilot: lines for a task."""

import json
import shlex
from textwrap import indent

from .common import Hook, gate
from .source import find_source


def whole(hook: Hook) -> str:
    source = find_source(hook.source)
    job = shlex.join(hook.command) if hook.command else "# The job's own command goes here."
    call = f"rldoctor check {hook.arguments('--cluster env')} </dev/null"
    path = json.dumps(source.requirement, ensure_ascii=False)
    mounts = f"file_mounts:\n  {path}: {path}\n" if source.is_local else ""
    return (
        "# Add these lines to a SkyPilot task. The check is in `run`, where the nodes know of one another.\n"
        f"{mounts}setup: |\n  pip install {shlex.quote(source.requirement)}\n"
        f"run: |\n{indent(gate(call) + job, '  ')}\n"
    )

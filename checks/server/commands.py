"""The command that starts the right kind of server for this job."""

import shlex

from rldoctor.plugin.machine import means_this_machine
from rldoctor.plugin.servers import VLLM, Kind

from .target import Target


def serve_command(target: Target, kind: Kind | None, model: str | None = None) -> str:
    name = shlex.quote(target.model or model or "MODEL")
    return (kind or VLLM).command(name, None if means_this_machine(target.host) else "0.0.0.0", target.port)


def expected_command(target: Target) -> str:
    expectation = target.expectation()
    return serve_command(target, expectation.kinds[0] if expectation else None)

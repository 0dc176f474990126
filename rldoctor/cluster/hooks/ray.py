"""The hook for Ray: a job's entrypoint."""

import shlex

from .common import EXAMPLE_JOB, Hook, find_program, gate


def whole(hook: Hook) -> str:
    default = f'[ "$#" -gt 0 ] || set -- {shlex.join(hook.command)}\n' if hook.command else ""
    job = "" if hook.names_script else ' ${1:+--} "$@"'
    call = f'"$rldoctor_program" check {Hook(hook.options).arguments("--cluster ray")}{job} </dev/null'
    usage = shlex.join(("sh", "rldoctor-ray.sh", *(() if hook.command else EXAMPLE_JOB)))
    return (
        "#!/bin/sh\n"
        "# A Ray job's entrypoint: it checks every node in the job's runtime environment, then becomes the job.\n"
        "# Only the head needs rldoctor. Save this as rldoctor-ray.sh in the working directory, then:\n"
        f"#   ray job submit --working-dir . -- {usage}\n"
        f'{default}{find_program(hook)}{gate(call)}exec "$@"\n'
    )

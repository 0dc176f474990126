"""The hook for Kubernetes: an init container, and the Dockerfile of its image."""

import json
import os
import shlex
from textwrap import indent

from .common import EXAMPLE_JOB, Hook, gate
from .source import find_source

_MOUNTED_AT = "/tmp/rldoctor"


def dockerfile(hook: Hook) -> str:
    source = find_source(hook.source)
    build, requirement, mount = ["docker", "build", "-t", _checking_image(hook.image)], source.requirement, ""
    if source.is_local:
        folder, name = (requirement, "") if os.path.isdir(requirement) else os.path.split(requirement)
        build += ["--build-context", f"rldoctor={folder}"]
        requirement, mount = os.path.join(_MOUNTED_AT, name), f"--mount=from=rldoctor,target={_MOUNTED_AT},rw "
    return (
        "# The job's own image with rldoctor added, so that the check sees the job's packages. Build it with:\n"
        f"#   {shlex.join(build)} - < Dockerfile\n"
        f"FROM {hook.image}\n"
        f"ARG RLDOCTOR={shlex.quote(requirement)}\n"
        f'RUN {mount}python3 -m pip install --no-cache-dir "$RLDOCTOR"\n'
    )


def _checking_image(image: str) -> str:
    name = image.partition("@")[0]
    return f"{name}-rldoctor" if ":" in name.rpartition("/")[2] else f"{name}:rldoctor"


def _strings(words: tuple[str, ...]) -> str:
    """Write words as a JSON list, with `$` escaped: Kubernetes would expand `$(NAME)` in them."""
    return json.dumps([word.replace("$", "$$") for word in words])


def manifest(hook: Hook) -> str:
    # /dev/termination-log is a mounted file, which `--output` could not replace; it holds 4 KiB.
    verdict = "sed -En '/^(FAIL|Failed|No)/,$p' | head -c 4000"
    message = f"printf '%s\\n' \"$rldoctor_report\" | {verdict} >/dev/termination-log || true\n"
    script = indent(gate('rldoctor check "$@"', message), " " * 14)
    arguments = ("--skip", "server", *hook.options, *(("--", *hook.command) if hook.command else ()))
    return f"""\
apiVersion: batch/v1
kind: Job
metadata:
  name: rl-job
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      initContainers:
        # It needs the trainer's variables, mounts and GPUs, so the anchors below share them.
        - name: rldoctor
          image: {json.dumps(_checking_image(hook.image))}
          command:
            - sh
            - -c
            - |
{script}\
            - rldoctor
          # It ends before the Pod's other containers start, so a server among them is not up yet.
          # For several Pods, add "--cluster", "env".
          args: {_strings(arguments)}
          terminationMessagePath: /dev/termination-log
          terminationMessagePolicy: FallbackToLogsOnError
          env: &env []
          resources: &resources
            limits:
              nvidia.com/gpu: 1
          volumeMounts: &mounts
            - name: shm
              mountPath: /dev/shm
      containers:
        - name: trainer
          image: {json.dumps(hook.image)}
          command: {_strings(hook.command or EXAMPLE_JOB)}
          env: *env
          resources: *resources
          volumeMounts: *mounts
      volumes:
        - name: shm
          emptyDir:
            medium: Memory
"""


def whole(hook: Hook) -> str:
    return (
        "# The init container's image is built from this Dockerfile (`--part dockerfile`):\n"
        f"#\n{indent(dockerfile(hook), '#   ')}#\n"
        f"{manifest(hook)}"
    )

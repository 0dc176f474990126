"""What `ray start` needs, and what a job asks of Ray against what it gives Ray."""

import os

from rldoctor.plugin import Level, Role, count, known, to_paste
from rldoctor.plugin.machine import VISIBLE_DEVICES
from rldoctor.plugin.readers import Flags, as_number, assignment
from rldoctor.plugin.rules import (
    Faults,
    Rule,
    Subject,
    mention,
    more_gpus,
    one_of,
    ray_head_of,
    ray_workers,
    visible_count,
)

_TOKEN_VARIABLES = {"RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"}
_TOKEN_BY_DEFAULT = (2, 61)


def node_has_its_gpus(node: Subject) -> Faults:
    """`ray start --num-gpus` declares no more GPUs than it can see."""
    gpus = node.process.gpus
    if node.process.role is not Role.RAY or gpus is None:
        return
    visible, source = visible_count(node)
    listed = known(node.process.env.get(VISIBLE_DEVICES))
    if node.need(gpus) > visible:
        # Ray only counts the variable's entries, and takes its word on the rest.
        refused = listed is not None and node.need(gpus) > len(listed.split(",") if listed else ())
        outcome = "so `ray start` will fail" if refused else "so some of its workers will find no GPU"
        message = f"Ray is told of {count(node.need(gpus), 'GPU')}, but can see only {visible}, {outcome}."
        fix = one_of(assignment(gpus.origin, visible), more_gpus(node.process, node.need(gpus), source))
        yield node.fault(message, fix, about=gpus, evidence=[source])


def entrypoint_fits(job: Subject) -> Faults:
    """A Ray job's entry point asks for no more CPUs or GPUs than `ray start` declares.

    `ray job submit` waits until one node has what its entry point asks for.
    """
    process = job.process
    head = ray_head_of(process, job.processes)
    if not (head and head.program) or ray_workers(job, head):
        return
    for kind, asked in process.entrypoint_resources.items():
        given = Flags(head.program.arguments).integer(f"--num-{kind}")
        if given and (wanted := job.need(as_number(asked))) > (has := job.need(given)):
            message = f"The job's entry point waits for {wanted:g} {kind[:3].upper()}s, and Ray has {has}."
            yield job.fault(message, one_of(assignment(asked.origin, has)), about=asked, others=[head])


def node_has_a_token(node: Subject) -> Faults:
    """From `quick`: `ray start` has an authentication token, on Ray 2.61+ or with `RAY_AUTH_MODE=token`.

    `ray.init()` makes itself a token, and `ray start` doesn't.
    """
    process, context = node.process, node.context
    if process.role is not Role.RAY or process.has_own_packages or process.remote:
        return
    if not context.reaches(Level.QUICK) or context.job.handles_ray_token or process.env.keys() & _TOKEN_VARIABLES:
        return
    version, mode = context.python.version("ray"), process.env.get("RAY_AUTH_MODE")
    release = version.release[:2] if version else ()
    if not (node.need(mode).lower() == "token" and release >= (2, 52) if mode else release >= _TOKEN_BY_DEFAULT):
        return
    path = os.path.join(node.need(process.env.get("HOME")), ".ray", "auth_token")
    if not (os.path.lexists(path) or process.files.may_create(path)):
        message = f"Ray {version} will not start without an authentication token, and {path} does not exist."
        fix = "Make one, and give every node the same:" + to_paste("ray get-auth-token --generate")
        evidence = [mention(process.origin, "neither RAY_AUTH_TOKEN nor RAY_AUTH_TOKEN_PATH is set for `ray start`")]
        certain = not process.env_uncertain and (mode is not None or release == _TOKEN_BY_DEFAULT)
        yield node.fault(message, fix, evidence=evidence, certain=certain)


RULES = (
    Rule("ray-cluster", "Ray's token", node_has_a_token, any_job=True),
    Rule("ray-resources", "what the entry point asks of Ray", entrypoint_fits, any_job=True),
    Rule("gpu-not-visible", "the number of GPUs", node_has_its_gpus, any_job=True),
)

"""What it means when a stage of a sync with the user's server goes wrong."""

import shlex

from rldoctor.plugin import Evidence, Finding, Severity
from rldoctor.plugin.servers import (
    SGLANG,
    Fault,
    Group,
    NoReply,
    Protocol,
    Sample,
    Session,
    Stage,
    StageFailed,
    Trouble,
    health,
    sglang,
)

from ..server.commands import serve_command
from ..server.target import Target
from .verdicts import NCCL_FIX, explained

_READ_ITS_LOG = "Let its log name the cause, then restart it:\n  rldoctor explain server.log"
# The first is told by _death. The others may come of the tensor that we made up, which no trainer sends.
_SAY_NOTHING_NEW = ("peer-died", "user-code", "weight-sync-mismatch")


def diagnose(target: Target, session: Session, failure: StageFailed) -> list[Finding]:
    """Explain a sync that stopped. No finding is a failure where the fault is our own, or can't be told."""
    findings = (_cause(target, session, failure), _aftermath(session, failure))
    return [finding for finding in findings if finding]


def _cause(target: Target, session: Session, failure: StageFailed) -> Finding | None:
    opening = f"Weight sync with {target.url} stopped at stage '{failure.stage}'."
    evidence = [Evidence(str(failure))]
    if failure.stage is Stage.SENDER or failure.fault is Fault.HURRIED:
        return None
    if death := _death(target):
        message = f"{opening} The server died in the middle of it."
        return Finding("peer-died", Severity.FAIL, message, [Evidence(death), *evidence], _READ_ITS_LOG)
    if failure.fault is Fault.OURS:
        return None
    if not session.protocol.transport.uses_nccl and failure.stage in (Stage.COMMUNICATOR, Stage.TRANSFER):
        return None  # gloo is our stand-in, and the trainer will not use it
    known = explained(target.context, f"{failure.trace}\n{failure}", opening, Severity.FAIL)
    if known and known.cause not in _SAY_NOTHING_NEW:
        return known
    if reading := _reading(target, session, failure):
        cause, meaning, fix = reading
        return Finding(cause, Severity.FAIL, f"{opening} {meaning}", evidence, fix)
    return None


def _reading(target: Target, session: Session, failure: StageFailed) -> tuple[str, str, str] | None:
    """The cause, the meaning and the fix that go with this stage and kind of fault."""
    match failure.stage, failure.fault:
        case Stage.HTTP, Fault.NO_COMPLETION:
            return "server-unreachable", "It passes for healthy, but does not generate.", _READ_ITS_LOG
        case Stage.RENDEZVOUS, Fault.REFUSED:
            fix = f"Start it like this, from the trainer's environment:\n  {_restart(target, session.protocol)}"
            return "server-api-mismatch", "The server did not take the request for a group.", fix
        case Stage.RENDEZVOUS, Fault.TIMED_OUT:
            return "rendezvous-timeout", *_nobody_came(session.group)
        case Stage.LOAD, Fault.NO_COMPLETION | Fault.TIMED_OUT:
            return "weight-sync-mismatch", "Since it was sent a tensor, it does not answer as it did.", _READ_ITS_LOG
        case Stage.TRANSFER, Fault.BROKEN_OFF:
            return "peer-died", "A worker of the server left in the middle of it.", _READ_ITS_LOG
        case (Stage.COMMUNICATOR, _) | (Stage.TRANSFER, Fault.TIMED_OUT):
            meaning = "The two sides met, but cannot exchange data, or the server's communicator is disabled."
            return "nccl-transport", meaning, f"See that the server has no VLLM_DISABLE_PYNCCL. {NCCL_FIX}"
        case Stage.RELEASE, Fault.NO_COMPLETION:
            return "weight-sync-stale-group", "Since it let go of the group, it does not generate.", _READ_ITS_LOG
    return None


def _restart(target: Target, protocol: Protocol) -> str:
    return serve_command(target, protocol.server.kind, protocol.server.model)


def _death(target: Target) -> str | None:
    """The evidence, if the server is gone."""
    try:
        reply = health(target.client(), patience=3)
    except NoReply as failure:
        return str(failure) if failure.trouble in (Trouble.REFUSED, Trouble.CUT_OFF) else None
    return str(reply) if reply.status >= 500 else None


def _nobody_came(group: Group) -> tuple[str, str]:
    if not group.we_listen:
        what = f"The server answered 200, but never opened {group.host}:{group.port}, or not all its workers came."
        return what, f"Only its log says why; Errno 98 there means that the port is taken. {_READ_ITS_LOG}"
    fix = (
        f"From the server's machine, {group.host} must be this node and port {group.port} open. "
        "If the server reaches this node at another address, set that for the trainer:\n  export VLLM_HOST_IP=ADDRESS"
    )
    return f"Not all of the server's workers called us back at {group.host}:{group.port}.", fix


def _aftermath(session: Session, failure: StageFailed) -> Finding | None:
    """What a sync that broke off may have left."""
    if not session.asked_to_join:
        return None
    server = session.protocol.server
    if server.kind.leads:
        left = f"{server.kind} does not outlive an error in its worker, though it still answers 200."
    elif (server.world_size or 1) > 1 and failure.fault is Fault.REFUSED:
        left = "After an error in one of several workers, the server's replies can be out of step."
    elif failure.fault is not Fault.REFUSED and not session.heard("released"):
        left = "The server did not confirm that it let go of our group, and may still be waiting for it."
    elif failure.stage in (Stage.TRANSFER, Stage.LOAD):
        left = "Our update failed. The server was told to close it, but nothing shows that its model is whole."
    else:
        return None
    evidence = [Evidence(f"the sync stopped at stage '{failure.stage}'")]
    return Finding("weight-sync-stale-group", Severity.WARN, left, evidence, "Restart the server before training.")


def group_remains(target: Target, protocol: Protocol, group: Group) -> Finding:
    server, release = protocol.server, protocol.release(group)
    if release:
        message = "The server did not let go of our group, which may keep the trainer from attaching."
        evidence = [Evidence(f"POST {release.path} had no effect in time")]
        fix = f"Restart the server, or ask again:\n  curl -X POST {shlex.quote(target.url + release.path)}"
        return Finding("weight-sync-stale-group", Severity.WARN, message, evidence, fix)
    stays = server.kind is SGLANG and not server.before(sglang.NAMED_GROUPS)
    message = (
        f"{server.name} has no way to release a group. Ours remains in its workers, with a little GPU memory, "
        + ("beside the trainer's." if stays else "until the trainer's replaces it.")
    )
    evidence = [Evidence(f"the group of {group.size} at {group.host}:{group.port}")]
    return Finding("weight-sync-stale-group", Severity.INFO, message, evidence, "Nothing: the trainer can attach.")


def outputs_changed(target: Target, protocol: Protocol, before: Sample, after: Sample) -> Finding:
    message = f"{target.url} answers differently after a sync that should have changed no weight."
    evidence = [
        Evidence(f"{when}: {one.logprobs or one.tokens}") for when, one in (("before", before), ("after", after))
    ]
    fix = f"Restart the server before training:\n  {_restart(target, protocol)}"
    return Finding("weight-sync-mismatch", Severity.FAIL, message, evidence, fix)


def other_barrier(target: Target) -> Finding:
    version = target.context.python.version("vllm")
    message = (
        "The server's vLLM and the trainer's are on either side of 0.9.0, so the trainer will hang in its first sync."
    )
    evidence = [Evidence(f"the server's barrier is not that of vLLM {version}")]
    fix = f"Install the trainer's release for the server too:\n  pip install vllm=={version}"
    return Finding("server-api-mismatch", Severity.FAIL, message, evidence, fix)

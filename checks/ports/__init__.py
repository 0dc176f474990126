"""Bind each port as the job will, and name whoever holds it."""

import os
import re

from rldoctor.plugin import (
    Check,
    Context,
    Evidence,
    Finding,
    IfBusy,
    Outcome,
    Port,
    PortUse,
    Process,
    Severity,
    Value,
    known,
    listing,
)
from rldoctor.plugin.machine import (
    Hold,
    PortState,
    ProcessInfo,
    in_our_allocation,
    inspect_port,
    place_of,
    resolve,
    running_server_ports,
    scheduler,
    user_name,
)

from .moving import master_is_local, move_port

_CONSEQUENCES = {
    PortUse.HTTP: "a rollout server cannot listen on it, and its trainer would call the holder instead",
    PortUse.MASTER: "the ranks cannot meet on it, and stop with 'address already in use'",
    PortUse.WEIGHT_GROUP: "the weight-sync group cannot form: Errno 98, even though the server answers 200",
    PortUse.RAY: "Ray cannot start on it",
    PortUse.OTHER: "the job cannot listen on it",
}
# What the rightful holder of each kind of port has in its command line.
_PROPER_HOLDERS = {
    PortUse.HTTP: r"vllm|sglang",
    PortUse.WEIGHT_GROUP: r"vllm",
    PortUse.RAY: r"gcs_server|raylet|\bray\b",
    PortUse.OTHER: r"vllm|sglang",
}


def run(context: Context) -> Outcome:
    findings: list[Finding] = []
    states: dict[int, bool] = {}
    untested: list[str] = []
    numbers = {port.number.value or 0 for process in context.job.processes for port in process.ports}
    for process in context.job.local_processes:
        for port in process.ports:
            number = port.number.value
            if number is None:
                untested.append(f"{port.number.origin.setting} is not known yet")
            elif _bound_elsewhere(context, process, port):
                untested.append(f"{number} is bound on the first node")
            elif 0 < number < 65536 and number not in states:
                state = inspect_port(number, _bind_address(context, port))
                states[number] = state.taken or state.hold is Hold.FORBIDDEN
                findings += _judge(context, process, port, state, numbers)
        findings += _unset_master_port(context, process, numbers)
    findings = list({finding.message: finding for finding in findings}.values())
    if not states:
        return Outcome.skip("; ".join(untested) or "the job has no fixed port here; name one with --port", findings)
    taken, free = ([number for number in states if states[number] is wanted] for wanted in (True, False))
    parts = [
        f"{listing(group)} {'is' if len(group) == 1 else 'are'} {word}"
        for group, word in ((taken, "taken"), (free, "free"))
        if group
    ]
    return Outcome("; ".join([*parts, *dict.fromkeys(untested)]), findings)


def _bound_elsewhere(context: Context, process: Process, port: Port) -> bool:
    if not (port.agreed_by_nodes or (port.use is PortUse.MASTER and port.variable and not context.job.recognised)):
        return False
    return bool(place_of(context.host.environ).rank) or master_is_local(context, process) is False


def _bind_address(context: Context, port: Port) -> str:
    try:
        return min(resolve(port.host or "0.0.0.0", context.deadline.within(2, share=0.3)), key=lambda ip: ":" in ip)
    except OSError:
        return "0.0.0.0"


def _judge(context: Context, process: Process, port: Port, state: PortState, used: set[int]) -> list[Finding]:
    number = port.number.value
    label = f"Port {number}" + ("" if port.use is PortUse.OTHER else f" ({port.use})")
    source = port.number.evidence()
    if state.hold in (Hold.FREE, Hold.TIME_WAIT):
        return []
    if state.hold is Hold.NO_SUCH_ADDRESS:
        message = f"{port.host} is not an address of this machine, so {process.name} cannot listen on it here."
        fix = "Listen on every interface:\n  --host 0.0.0.0"
        return [Finding("network-interface", Severity.WARN, message, [source], fix)]
    holders = listing(owner.describe() for owner in state.owners)
    pids = listing(owner.pid for owner in state.owners if owner.pid)
    evidence = [Evidence(f"{port.host}:{number} is {state.hold}" + (f", in pid {pids}" if pids else "")), source]
    if _is_the_jobs_own(context, port, state):
        message = f"{label} is held by the job's own {holders}."
        return [
            Finding(
                "port-in-use", Severity.INFO, message, evidence, "Nothing, unless that is left from an earlier run."
            )
        ]
    if state.hold is Hold.FORBIDDEN:
        message = f"{label} is not open to this user, so {_CONSEQUENCES[port.use]}."
    else:
        message = f"{label} is held by {holders}, so {_consequence(port, state)}."
    fix, exports = move_port(context, process, port, state, used)
    return [Finding("port-in-use", _severity(context, process, port, state), message, evidence, fix, exports)]


def _consequence(port: Port, state: PortState) -> str:
    if port.if_busy is IfBusy.MOVES:
        return "the job will take another"
    may_share = port.if_busy is IfBusy.SHARES or port.use is PortUse.OTHER or (port.guess and port.use is PortUse.HTTP)
    if state.shareable and may_share:
        return "a vLLM server either stops or, through SO_REUSEPORT, silently splits its requests with the holder"
    return _CONSEQUENCES[port.use] + (", if the job uses this port" if port.guess else "")


def _is_the_jobs_own(context: Context, port: Port, state: PortState) -> bool:
    environ = context.host.environ
    if port.number.value in running_server_ports(context) and port.use in (PortUse.HTTP, PortUse.OTHER):
        return True
    if "TORCHELASTIC_RUN_ID" in environ and environ.get("MASTER_PORT") == str(port.number.value):
        return True  # the store of the torchrun that started us

    def in_its_role(owner: ProcessInfo) -> bool:
        return context.options.mid_job or bool(re.search(_PROPER_HOLDERS.get(port.use, "$^"), owner.command, re.I))

    return bool(state.owners) and all(in_our_allocation(context, one) and in_its_role(one) for one in state.owners)


def _severity(context: Context, process: Process, port: Port, state: PortState) -> Severity:
    if port.if_busy is IfBusy.MOVES:
        return Severity.INFO
    me = user_name(os.getuid())
    # Without a job id to compare, or with a holder that hides its own, it may be an earlier step of this job.
    maybe_ours = context.options.mid_job and any(
        owner.user in (None, me) and not (owner.environ and scheduler.job_id(context.host.environ))
        for owner in state.owners
    )
    return Severity.WARN if port.guess or process.conditional or maybe_ours else Severity.FAIL


def _unset_master_port(context: Context, process: Process, used: set[int]) -> list[Finding]:
    """Report a MASTER_PORT that is no port.

    `0` and `auto` are meant as "any free port", which torch itself does not understand.
    """
    setting = process.env.get("MASTER_PORT")
    text = known(setting)
    if setting is None or not text or (re.fullmatch(r"\s*[0-9]{1,5}\s*", text) and 0 < int(text) < 65536):
        return []
    port = Port(Value(0, setting.origin), PortUse.MASTER, variable="MASTER_PORT")
    fix, exports = move_port(context, process, port, PortState(Hold.FREE), used)
    message = (
        f"MASTER_PORT is {text!r}, which is no port. Launchers override it, and some trainers pick a free "
        "one; plain torch.distributed stops or hangs on it."
    )
    severity = Severity.INFO if context.job.recognised else Severity.WARN
    return [Finding("config-key", severity, message, [setting.evidence()], fix, exports)]


check = Check("ports", "The job's ports can be bound, the hidden ones too", run)

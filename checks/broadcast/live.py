"""--broadcast: sync with the user's own server, in its own protocol, and leave it as it was."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from rldoctor.plugin import Context, Finding, Outcome, Severity, Status, one_line, size
from rldoctor.plugin.servers import (
    Client,
    Fault,
    Group,
    Protocol,
    Sample,
    Session,
    Stage,
    StageFailed,
    Stopwatch,
    Tensor,
    Transport,
    start_sender,
)

from ..gpus.for_probes import usable_gpus, why_no_gpu
from ..server import judge
from ..server.reaching import contact, state
from ..server.target import Target, targets
from .devices import env_on
from .diagnosis import diagnose, group_remains, other_barrier, outputs_changed
from .safety import judge_group_port, judge_use, trainers_group, why_no_tensor
from .verdicts import bandwidth, disabled_communicator, disables_nccl, out_of_time, stage_data, stage_times

# Loaders discard this name. The small one sets the connections up, so that the large one measures only them; that is
# smaller than the embedding of any real model, which the server must have room for anyway.
_DISCARDED = "model.layers.0.self_attn.rotary_emb.inv_freq"
_HARMLESS = (Tensor(_DISCARDED, (32,), "float32"), Tensor(_DISCARDED, (32 << 20,), "float32"))
# A rendezvous that we had to leave half-way would end the worker of TRL's server.
_LEAST_TIME_S = 10


def sync_with_users_server(context: Context) -> Outcome:
    target = next((target for target in targets(context)[0] if not target.endpoint.guess), None)
    if target is None:
        return Outcome.skip("the job calls no rollout server to send to; name one with --server")
    if context.options.mid_job:
        return Outcome.skip("the job may be training already, so its server is left alone")
    return _Sync(target).run()


class _Sync:
    def __init__(self, target: Target) -> None:
        self._target, self._context = target, target.context
        self._watch = Stopwatch(target.context.progress)
        self._gpus = usable_gpus(target.context)[:1]
        self._data: dict[str, Any] = {}

    def run(self) -> Outcome:
        target = self._target
        self._watch.enter(Stage.HTTP)
        found = contact(target)
        server, client = found.direct.server, found.direct.client
        failures = [finding for finding in judge(target, found) if finding.severity is Severity.FAIL]
        if failures or server is None:
            return self._stopped(f"{target.url} {state(found.direct)}", failures)
        protocol = server.kind.speak(server, has_gpu=bool(self._gpus), is_local=target.is_local)
        if isinstance(protocol, str):
            return self._stopped(f"{server.name} {protocol}")
        self._data["protocol"] = protocol.title
        group = trainers_group(target, protocol)
        if refusal := self._refusal(protocol, group, client):
            return refusal
        if lack := self._what_we_lack(protocol):
            return self._stopped(f"{server.name} answers and group port {group.port} is free, but {lack}")
        try:
            return self._sync(protocol, group, client)
        except OSError as error:
            return Outcome.error(one_line(f"could not start the sender: {error}"))

    def _refusal(self, protocol: Protocol, group: Group, client: Client) -> Outcome | None:
        """Refuse the sync, unless asking the server for a group can do no harm."""
        if signs := protocol.signs_of_use(client):
            return self._stopped("refused, as the server seems to be in use", [judge_use(self._target, signs)])
        self._watch.enter(Stage.GROUP_PORT)
        if finding := judge_group_port(self._target, group):
            return self._stopped(f"group port {group.port} cannot be used", [finding])
        return None

    def _what_we_lack(self, protocol: Protocol) -> str | None:
        python = self._context.python
        package = "vllm" if protocol.transport is Transport.VLLM else "torch"
        if python.folder(package) is None:
            return f"{python.executable} has no {package} to join the group with; see --python"
        return None

    def _sync(self, protocol: Protocol, group: Group, client: Client) -> Outcome:
        context = self._context
        env = {**env_on(context, self._gpus, self._target.process), **_scratch_caches(context)}
        with start_sender(context.workspace, context.job.python, protocol.transport, env, careful=True) as sender:
            session = Session(protocol, group, client, sender, self._watch)
            try:
                if obstacle := session.obstacle():
                    return self._no_communicator(obstacle)
                before = session.generate(Stage.HTTP)
                # Our imports took seconds, in which a trainer may have come.
                if refusal := self._refusal(protocol, group, client):
                    return refusal
                if context.deadline.remaining < _LEAST_TIME_S:
                    raise StageFailed(Stage.RENDEZVOUS, "too little left to begin it safely", Fault.HURRIED)
                return self._exchange(session, before)
            except StageFailed as failure:
                return self._failed(session, failure)

    def _exchange(self, session: Session, before: Sample) -> Outcome:
        target, protocol = self._target, session.protocol
        session.join(self._gpus[0].uuid if self._gpus else "none")
        withheld = why_no_tensor(target, protocol)
        if not withheld:
            session.send(_HARMLESS)
            session.generate(Stage.LOAD)  # TRL's server takes commands in order, so this is what shows the load
        findings = [] if session.release() else [group_remains(target, protocol, session.group)]
        after = session.generate(Stage.RELEASE)
        findings += [] if after.matches(before) else [outputs_changed(target, protocol, before, after)]
        findings += [other_barrier(target)] if session.heard("other-barrier") else []
        self._data.update(logprob={"before": before.first, "after": after.first}, transport=session.transport.lower())
        parts = [
            self._proven(session, withheld),
            f"its outputs {'are unchanged' if after.matches(before) else 'CHANGED'}",
        ]
        if session.transport != "NCCL":
            parts.append("NCCL not proven")
        return self._outcome("; ".join(parts), findings)

    def _proven(self, session: Session, withheld: str | None) -> str:
        server = session.protocol.server
        if withheld:
            # torch's NCCL groups connect only at their first collective.
            what = "rendezvous" if session.protocol.transport is Transport.TORCH_NCCL else "communicator"
            return f"{server.describe()}: {what} proven over {session.transport}, but not transfer or load: {withheld}"
        sent = session.heard("sent")[-1]
        rate, self._data["bandwidth"] = bandwidth(self._target.process, sent["bytes"], sent["seconds"])
        return f"{server.describe()} took {size(sent['bytes'])} over {session.transport} at {rate}"

    def _no_communicator(self, obstacle: str) -> Outcome:
        """Judge a sender that cannot join. Without a GPU this may be a login node, which says nothing of the job."""
        if obstacle == "disabled" and (disables_nccl(self._context) or self._gpus):
            return self._stopped("the communicator is disabled", [disabled_communicator(self._context)])
        why = "the job's torch sees no GPU" if self._gpus else why_no_gpu(self._context)
        return self._stopped(f"the group port is free, but the NCCL communicator is disabled here: {why}")

    def _failed(self, session: Session, failure: StageFailed) -> Outcome:
        findings = diagnose(self._target, session, failure)
        summary = (
            out_of_time(failure) if failure.fault is Fault.HURRIED else f"stopped at stage '{failure.stage}': {failure}"
        )
        return self._outcome(one_line(summary), findings, Status.ERROR, failure)

    def _stopped(self, why: str, findings: Sequence[Finding] = ()) -> Outcome:
        failed = any(finding.severity is Severity.FAIL for finding in findings)
        failure = StageFailed(self._watch.stage, why) if failed else None
        opening = f"stopped at stage '{failure.stage}': " if failure else ""
        return replace(self._outcome(f"{opening}{why}; nothing was sent", findings, Status.SKIP, failure), details=())

    def _outcome(
        self,
        summary: str,
        findings: Sequence[Finding],
        baseline: Status = Status.PASS,
        failure: StageFailed | None = None,
    ) -> Outcome:
        data = {**self._data, **stage_data(self._watch, failure)}
        return Outcome(summary, findings, data, stage_times(self._watch), baseline)


def _scratch_caches(context: Context) -> dict[str, str]:
    folder = str(context.workspace.folder("sender"))
    names = ("TMPDIR", "VLLM_CACHE_ROOT", "VLLM_CONFIG_ROOT", "TRITON_CACHE_DIR", "CUDA_CACHE_PATH", "XDG_CACHE_HOME")
    return dict.fromkeys(names, folder)

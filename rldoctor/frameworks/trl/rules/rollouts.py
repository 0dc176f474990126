"""A TRL trainer against its engine, or the server that it calls."""

from packaging.version import Version

from rldoctor.plugin import Process, Role, SyncProtocol, known, to_paste
from rldoctor.plugin.readers import assignment
from rldoctor.plugin.rules import (
    Faults,
    Inapplicable,
    Rule,
    Subject,
    engine_of,
    is_reshaped,
    mention,
    one_of,
    server_of,
    vllm_version,
)

DEV_MODE = "VLLM_SERVER_DEV_MODE"
_TRANSFER_FLAG = """--weight-transfer-config '{"backend": "nccl"}'"""


def completions_fit(trainer: Subject) -> Faults:
    """Prompt and completion fit the engine's length (warns).

    TRL asks for its lengths whatever the engine was started with.
    """
    server = server_of(trainer.process, trainer.processes)
    engine = (server or trainer.process).engine
    if trainer.process.role is not Role.TRAINER or engine is None or is_reshaped(engine):
        return
    if engine.max_model_len and engine.max_model_len.origin.parts:
        return
    completion = trainer.size("max_completion_length")
    length = completion + trainer.size("max_prompt_length", 0)
    limit = trainer.need(engine.max_model_len) if engine.max_model_len else trainer.model().context_limit
    if limit and length > limit:
        edits = [assignment(engine.max_model_len.origin, length)] if engine.max_model_len else []
        edits += [trainer.edit("max_completion_length", room)] if (room := limit - length + completion) > 0 else []
        message = f"Prompt and completion may take {length} tokens, but the engine stops at {limit}."
        fix = one_of(*edits, otherwise=f"Shorten prompt and completion to {limit} tokens together.")
        yield trainer.fault(message, fix, about="max_completion_length", certain=False)


def replicas_of_dense_model(server: Subject) -> Faults:
    """Up to 1.10, `trl vllm-serve` has no data parallelism for a dense model on vLLM 0.14+.

    TRL's own server runs its replicas offline, which vLLM keeps for mixtures of experts.
    """
    engine, version = engine_of(server), vllm_version(server)
    if server.process.role is not Role.SERVER or server.release.since("1.11") or not version:
        return
    if version >= Version("0.14") and server.size(engine.dp) > 1 and engine.dp:
        model = server.model()
        if model.counted and not model.counted.experts:
            message = f"vLLM {version} refuses TRL's data parallelism for a dense model such as {model.name}."
            yield server.fault(message, one_of(assignment(engine.dp.origin, 1)), about=engine.dp)


def server_speaks_protocol(trainer: Subject) -> Faults:
    """The server is `trl vllm-serve`, or from 1.11 a `vllm serve` with its weight-transfer routes on."""
    server, sync = server_of(trainer.process, trainer.processes), trainer.process.sync
    if server is None or sync is None or server.program is None:
        raise Inapplicable
    started = [mention(server.origin, f"the job starts the {server.name} on the port that the trainer calls")]
    native = sync.protocol is SyncProtocol.VLLM_NATIVE
    if server.framework == "sglang" or (server.framework == "vllm" and not native):
        message = f"{trainer.release} sends weights by routes that the {server.name} does not have."
        fix = "Start TRL's server in its place:" + to_paste(f"trl vllm-serve --model {known(server.model) or 'MODEL'}")
        yield trainer.fault(message, fix, evidence=started, others=[server])
    elif server.framework == "vllm":
        lacking = [] if _in_dev_mode(trainer, server) else [f"{DEV_MODE}=1"]
        backend = server.sync and trainer.need(server.sync.backend)
        lacking += [] if backend == "nccl" else [_TRANSFER_FLAG]
        if lacking:
            message = f"The {server.name} takes no weights from {trainer.release} without {' and '.join(lacking)}."
            unseen = backend == "nccl" and bool(server.env_uncertain)
            fix = "Start the server with:" + to_paste(*lacking)
            yield trainer.fault(message, fix, evidence=started, others=[server], certain=not unseen)


def _in_dev_mode(trainer: Subject, server: Process) -> bool:
    return DEV_MODE in server.env and trainer.need(server.env[DEV_MODE]).strip() not in ("0", "")


RULES = (
    Rule("parallel-layout", "data parallelism", replicas_of_dense_model),
    Rule("context-overflow", "the context length", completions_fit),
    Rule("server-api-mismatch", "the kind of server", server_speaks_protocol),
)

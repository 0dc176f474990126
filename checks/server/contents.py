"""Whether a server holds the job's model, has room for its completions, and keeps off the trainer's GPUs."""

import os
import re
import shlex
from collections.abc import Iterator

from rldoctor.plugin import Evidence, Finding, Severity, edit, known, listing, to_paste
from rldoctor.plugin.machine import VISIBLE_DEVICES, Gpu, claims, shares_the_hosts_pids, visible_gpus, with_descendants
from rldoctor.plugin.rules import Model, find_model
from rldoctor.plugin.servers import Server

from .commands import expected_command
from .target import Target

_HALF_PRECISION = {
    "bfloat16": "bfloat16",
    "bf16": "bfloat16",
    "float16": "float16",
    "fp16": "float16",
    "half": "float16",
}


def judge_contents(target: Target, server: Server) -> list[Finding]:
    return [*_model(target, server), *_dtype(target, server), *_context(target, server), *_gpus(target, server)]


def served_model(target: Target, server: Server) -> tuple[str | None, Model | None]:
    """The served model's name, which TRL's server shows only in its command line, and its files where they are here."""
    name, folder, env = server.model, target.process.cwd, target.env
    for listener in target.listeners():
        import psutil

        try:
            process = psutil.Process(listener.pid)
            words, folder, env = "\0".join(process.cmdline()), process.cwd(), listener.environ or env
        except (psutil.Error, OSError):
            continue
        if "vllm" in words and (flag := re.search(r"\0--model[=\0]([^\0]+)", words)):
            name = name or flag[1]
    return name, find_model(name, folder, env) if name else None


def job_model(target: Target) -> Model | None:
    return find_model(target.model, target.process.cwd, target.env) if target.model else None


def _model(target: Target, server: Server) -> Iterator[Finding]:
    if not (target.process.model and target.model) or target.process.model.origin.default:
        return
    (name, theirs), ours = served_model(target, server), job_model(target)
    if name is None:
        return
    evidence = [Evidence(f"the server loaded {name}"), target.process.model.evidence()]
    fix = f"Serve the model that is trained:\n  {expected_command(target)}"
    opening = f"{target.url} serves {name}, but the job trains {target.model}"
    # A relative path on another machine may be anything.
    if ours and theirs and (target.is_local or os.path.isabs(name) or not os.path.isdir(name)):
        if differences := _differences(theirs, ours):
            message = f"{opening}. Their shapes differ, so the first weight sync will fail."
            yield Finding("weight-sync-mismatch", Severity.FAIL, message, [*differences, *evidence], fix)
            return
        if os.path.realpath(ours.folder) == os.path.realpath(theirs.folder):
            return
    if _short_name(name) != _short_name(target.model):
        message = (
            f"{opening}. Unless they have one architecture and tokenizer, weight sync fails or rollouts are wrong."
        )
        yield Finding("weight-sync-mismatch", Severity.WARN, message, evidence, fix)


def _differences(theirs: Model, ours: Model) -> list[Evidence]:
    shapes = {
        "layers": (theirs.layers, ours.layers),
        "hidden size": (theirs.hidden_size, ours.hidden_size),
        "attention heads": (theirs.heads, ours.heads),
        "vocabulary": (theirs.text_config.size("vocab_size"), ours.text_config.size("vocab_size")),
    }
    return [Evidence(f"{what}: {a} served, {b} trained") for what, (a, b) in shapes.items() if a and b and a != b]


def _short_name(name: str) -> str:
    """A hub name, its folder in the hub's cache and a copy of it all come to the same."""
    cached = re.search(r"models--(?:[^/]+?--)?([^/]+)/snapshots/", name)
    return (cached[1] if cached else os.path.basename(os.path.normpath(name))).lower()


def _dtype(target: Target, server: Server) -> Iterator[Finding]:
    """The server converts what it gets, so float32 master weights are no mismatch."""
    training, model = target.process.training, job_model(target)
    stated = training and training.dtype and known(training.dtype) in _HALF_PRECISION and training.dtype
    ours = _HALF_PRECISION.get((known(stated) if stated else model and model.dtype) or "")
    theirs = _HALF_PRECISION.get(server.dtype or "", server.dtype)
    if ours and theirs and theirs != ours:
        message = (
            f"{target.url} computes in {theirs}, but the job's model is {ours}. "
            "Rollouts and training will disagree on log-probabilities."
        )
        source = (
            stated.evidence() if stated else Evidence(f"dtype is {ours}", str(model.config_path) if model else None)
        )
        evidence = [Evidence(f"the server's dtype is {theirs}"), source]
        yield Finding("weight-sync-mismatch", Severity.WARN, message, evidence, f"Start it with:\n  --dtype {ours}")


def _context(target: Target, server: Server) -> Iterator[Finding]:
    settings = target.process.settings
    completion = settings.integer("max_completion_length") if settings and target.process.sync else None
    length = known(completion)
    if not (settings and completion and length and server.context and length >= server.context):
        return
    message = (
        f"The trainer asks for completions of {length} tokens, but {target.url} stops at {server.context}, "
        "prompt included, and will answer 400."
    )
    evidence = [completion.evidence(), Evidence(f"/v1/models gives max_model_len {server.context}")]
    fix = "Restart the server with a --max-model-len that holds prompt and completion"
    shorter = edit(completion, server.context // 2)
    fix += f", or leave room for the prompt:{to_paste(shorter)}" if shorter else "."
    overridden = "generation_kwargs" in settings.given
    yield Finding("context-overflow", Severity.WARN if overridden else Severity.FAIL, message, evidence, fix)


def _gpus(target: Target, server: Server) -> Iterator[Finding]:
    if not target.listeners():
        return
    inventory = target.context.host.gpus()
    claim = next((claim for claim in claims(target.context.job, inventory) if claim.process is target.process), None)
    held, how = _server_gpus(target, server)
    if claim is None or not (shared := [gpu for gpu in claim.gpus if gpu in held]):
        return
    setting = target.process.env.get(VISIBLE_DEVICES)
    # Without a count, all that is sure is that a trainer takes the first GPU that it sees.
    certain = claim.needed is not None or (setting is not None and claim.gpus[0] in shared)
    message = (
        f"The server at {target.url} is on GPU {listing(gpu.label for gpu in shared)}, which the trainer "
        f"{'gets too' if certain else 'would get too'}. NCCL refuses two ranks on one GPU, so weight sync cannot start."
    )
    evidence = [
        Evidence(how),
        setting.evidence() if setting else Evidence(f"{VISIBLE_DEVICES} is not set for the trainer"),
    ]
    allowed = visible_gpus(inventory.gpus, target.context.host.environ.get(VISIBLE_DEVICES)).gpus
    free = ",".join(gpu.label for gpu in allowed if gpu.usable and gpu not in held)
    fix = f"Give the trainer other GPUs:\n  export {VISIBLE_DEVICES}={shlex.quote(free)}"
    if not free:
        fix = f"Set {VISIBLE_DEVICES} to GPUs that the server does not use. To see which:\n  nvidia-smi"
    yield Finding("gpu-shared", Severity.FAIL if certain else Severity.WARN, message, evidence, fix)


def _server_gpus(target: Target, server: Server) -> tuple[list[Gpu], str]:
    """The GPUs that the server's workers are on, and how we know."""
    cards, listener = target.context.host.gpus().gpus, target.listeners()[0]
    family = with_descendants(one.pid for one in target.listeners() if one.pid) if shares_the_hosts_pids() else set()
    if held := [gpu for gpu in cards if any(pid in family for pid, _ in gpu.processes)]:
        return held, f"NVML shows {listener.describe()} or its children there"
    if not listener.environ or server.world_size is None:
        return [], ""
    value = listener.environ.get(VISIBLE_DEVICES)
    held = [gpu for gpu in visible_gpus(cards, value).gpus[: server.world_size] if gpu.occupied]
    return held, f"{listener.describe()} has {VISIBLE_DEVICES} {'unset' if value is None else value}"

"""What any rollout engine demands of the model and of its environment."""

import shlex
from dataclasses import replace

from packaging.version import Version

from rldoctor.plugin import Evidence, known, shown, to_paste
from rldoctor.plugin.machine import VISIBLE_DEVICES
from rldoctor.plugin.readers import assignment
from rldoctor.plugin.rules import (
    Faults,
    Rule,
    Subject,
    context_evidence,
    engine_of,
    is_reshaped,
    may_exceed_context,
    one_of,
    other_tp,
    tensor_parallel_problem,
    vllm_version,
    worker_variable,
)

ALLOCATOR = "PYTORCH_CUDA_ALLOC_CONF"
_EXPANDABLE = "expandable_segments:True"
_SAVER_REFUSES, _SGLANG_PINS_THAT_SAVER = Version("0.0.9rc1"), Version("0.5.3")


def heads_divide(subject: Subject) -> Faults:
    """TP divides the attention heads, and divides or is a multiple of the key-value heads."""
    engine = engine_of(subject)
    # Under DP attention, SGLang splits the heads among fewer GPUs than TP.
    if any("attention" in origin.setting for origin in engine.unmodelled) or (tp := subject.size(engine.tp)) == 1:
        return
    model = subject.model()
    if problem := tensor_parallel_problem(model, tp):
        gpus = known(subject.process.gpus) if engine.colocated else None
        # An engine with GPUs of its own may have no more to grow into.
        edits = other_tp(subject, engine.tp, lambda size: gpus % size == 0 if gpus else size < tp)
        heads = Evidence(f"{model.heads} attention and {model.kv_heads} key-value heads", shown(str(model.config_path)))
        message = f"{model.name} can't be split by TP {tp}: {problem}."
        yield subject.fault(message, one_of(*edits), about=engine.tp, evidence=[heads])


def length_fits_model(subject: Subject) -> Faults:
    """The engine's length is within the model's context."""
    engine = engine_of(subject)
    if engine.has_own_length_rules or is_reshaped(engine):
        return
    length, model = subject.need(engine.max_model_len), subject.model()
    if engine.max_model_len and (limit := model.context_limit) and length > limit:
        origin, allowed = engine.max_model_len.origin, may_exceed_context(subject)
        outcome = "positions beyond that give nonsense or a crash" if allowed else "the engine will not start"
        message = f"The engine is asked for {length} tokens, but {model.name} has room for {limit}, so {outcome}."
        if origin.parts:
            rooms = {part: limit - length + size for part, size in reversed(origin.parts)}
            edits = [assignment(part, room) for part, room in rooms.items() if room > 0]
        else:
            edits = [assignment(origin, limit)]
        fix = one_of(*edits, otherwise=f"Lower {origin.setting} to {limit} in all.")
        yield subject.fault(
            message, fix, evidence=[context_evidence(model)], about=engine.max_model_len, certain=not allowed
        )


def allocator_allows_sleep(subject: Subject) -> Faults:
    """An engine that sleeps has no `expandable_segments:True`, in the releases that refuse it."""
    engine, setting = engine_of(subject), worker_variable(subject, ALLOCATOR)
    refusal = _sglang_refusal(subject) if engine.kind == "sglang" else _vllm_refusal(subject)
    if setting is None or refusal is None or engine.expandable_segments_off:
        return
    if _EXPANDABLE in (text := subject.need(setting)) and subject.need(engine.sleep_mode):
        rest = ",".join(part for part in text.split(",") if _EXPANDABLE not in part)
        message, certain = refusal
        fix = "Take it out of the variable:" + to_paste(
            f"export {ALLOCATOR}={shlex.quote(rest)}" if rest else f"unset {ALLOCATOR}"
        )
        if ALLOCATOR in subject.process.runtime_env or (setting.origin.file or "").endswith((".yaml", ".yml", ".py")):
            fix = f"Take {_EXPANDABLE} out of {ALLOCATOR}, at {setting.origin.file or 'the command'}"
            fix += f":{setting.origin.line}." if setting.origin.line else "."
        finding = subject.fault(message, fix, about=setting, certain=certain)
        yield replace(finding, exports={} if setting.origin.file else {ALLOCATOR: rest})


def _vllm_refusal(subject: Subject) -> tuple[str, bool] | None:
    """Say what this vLLM does when it is to sleep with expandable segments, and whether that is certain."""
    version = vllm_version(subject)
    if version and not Version("0.7") <= version < Version("0.20.1"):  # sleep mode came with 0.7
        return None
    which = f"vLLM {version}" if version else "Up to 0.20.0, vLLM"
    message = f"{which} refuses its sleep mode while expandable segments are on, so the engine will not start."
    return message, version is not None


def _sglang_refusal(subject: Subject) -> tuple[str, bool]:
    """Say the same of SGLang, which sleeps through torch-memory-saver (entrypoint.py, 0.0.9)."""
    process, python = subject.process, subject.context.python
    saver, sglang = python.version("torch-memory-saver"), python.version("sglang")
    if saver and saver < _SAVER_REFUSES:
        return "With expandable segments on, SGLang's memory saver frees nothing while the engine sleeps.", False
    message = "SGLang's memory saver refuses expandable segments, so the engine will not start."
    is_known = bool(saver or (sglang and sglang >= _SGLANG_PINS_THAT_SAVER))
    return message, is_known and not (process.remote or process.has_own_packages)


def devices_are_numbers(subject: Subject) -> Faults:
    """`CUDA_VISIBLE_DEVICES` holds no UUIDs, before vLLM 0.24."""
    engine_of(subject, "vllm")
    version, setting = vllm_version(subject), worker_variable(subject, VISIBLE_DEVICES)
    if version and version < Version("0.24") and (known(setting) or "").strip().startswith(("GPU-", "MIG-")):
        count = len(subject.need(setting).split(","))
        message = f"vLLM {version} reads {VISIBLE_DEVICES} as numbers, and stops at a UUID; 0.24 and later take them."
        fix = "List the cards by their indices in `nvidia-smi -L`, such as:" + to_paste(
            f"export CUDA_DEVICE_ORDER=PCI_BUS_ID {VISIBLE_DEVICES}={','.join(map(str, range(count)))}"
        )
        yield subject.fault(message, fix)


def internal_port_is_a_number(subject: Subject) -> Faults:
    """`VLLM_PORT` is no URL."""
    engine_of(subject, "vllm")
    setting = worker_variable(subject, "VLLM_PORT")
    if "://" in (known(setting) or ""):
        message = "VLLM_PORT holds an address, as Kubernetes sets it for a Service named vllm, and vLLM needs a number."
        yield subject.fault(message, "Before the job starts:" + to_paste("unset VLLM_PORT"), about=setting)


def memory_share_is_a_fraction(subject: Subject) -> Faults:
    """vLLM's memory share is a fraction."""
    share = engine_of(subject, "vllm").memory_utilization
    if share and share.value is not None and not 0 < share.value <= 1:
        meant = share.value / 100 if 1 < share.value <= 100 else 0.9
        message = f"vLLM takes its share of GPU memory as a fraction above 0 and up to 1, not {share.value:g}."
        yield subject.fault(message, one_of(assignment(share.origin, meant)), about=share)


RULES = (
    Rule("parallel-layout", "the heads against TP", heads_divide),
    Rule("context-overflow", "the context length", length_fits_model),
    Rule("allocator-conflict", "the allocator's settings", allocator_allows_sleep),
    Rule("gpu-not-visible", VISIBLE_DEVICES, devices_are_numbers),
    Rule("config-key", "VLLM_PORT", internal_port_is_a_number),
    Rule("config-key", "the engine's memory share", memory_share_is_a_fraction),
)

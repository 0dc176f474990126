"""vLLM's `--kv-cache-memory-bytes`, which is too small or not whatever the card."""

import re

from rldoctor.plugin import Evidence, Finding, Severity, engine_edit, size, to_paste
from rldoctor.plugin.readers import assignment

from .plan import Plan

_UNITS = {"": 1} | {unit: (1024 if unit.isupper() else 1000) ** ("kmgt".index(unit.lower()) + 1) for unit in "kmgtKMGT"}
_BLOCK = 128  # tokens: the largest usual block. vLLM rounds a sequence up to whole ones, and keeps one aside.


def stated_cache_findings(plan: Plan) -> list[Finding]:
    process, need = plan.process, plan.need
    setting = process.engine.kv_cache_bytes if process.engine else None
    stated = re.fullmatch(r"(\d{1,15}(?:\.\d{1,6})?)([kmgtKMGT]?)", setting.value or "") if setting else None
    if not (setting and stated and need and process.engine):
        return []
    room = int(float(stated[1]) * _UNITS[stated[2]])
    if not 0 < room < need.cache.least:
        return []
    certain = process.engine.unmodelled == (setting.origin,) and not (process.conditional or plan.vllm_is_unfamiliar)
    message = (
        f"vLLM is given {size(room)} for its KV cache, and one sequence of {need.tokens} tokens takes "
        f"{size(need.cache.least)}. It {'will' if certain else 'may'} refuse to start."
    )
    enough = need.cache.least * (need.tokens + 2 * _BLOCK) // need.tokens
    fix = "Give it more:" + to_paste(assignment(setting.origin, enough))
    tokens = (need.tokens * room // need.cache.least // _BLOCK - 1) * _BLOCK
    if tokens > 0:
        fix += "\nOr shorten the context:" + to_paste(engine_edit(process, "max_model_len", tokens))
    evidence = [value.evidence() for value in (setting, process.engine.max_model_len) if value]
    evidence.append(Evidence(f"one token takes {size(need.cache.least // need.tokens)}", str(plan.model.config_path)))
    return [Finding("kv-cache-too-small", Severity.FAIL if certain else Severity.WARN, message, evidence, fix)]

"""What a rollout engine needs on each of its GPUs before it will start."""

from typing import NamedTuple

from rldoctor.plugin import Engine, Process, Role, Value, known
from rldoctor.plugin.rules import Model

from .sizes import Part, element_bytes, least_parameters, quantized_bytes

_ANY_NUMBER = 1 << 20


class EngineNeed(NamedTuple):
    weights: Part
    cache: Part  # for one sequence
    tokens: int  # its length


def engine_need(process: Process, model: Model) -> EngineNeed | None:
    engine = process.engine
    if engine is None or not model.parameters or any(size and size.value is None for size in (engine.tp, engine.pp)):
        return None
    tp, pp = known(engine.tp) or 1, known(engine.pp) or 1
    stated = known(engine.max_model_len)
    # Only a server is sure to take the model's own length; a trainer works one out for its engine.
    takes_default = engine.max_model_len is None and process.role is Role.SERVER and engine.kind == "vllm"
    tokens = stated or ((model.default_context or 0) if engine.max_model_len is None and engine.kind == "vllm" else 0)
    cache = int(_sequence_bytes(engine, model, tokens, tp) / pp)
    # SGLang starts with any cache, and an architecture that we don't know may cache less than plain attention.
    certain = (
        (stated or takes_default) and engine.kind == "vllm" and model.counted and _is_settled(engine.kv_cache_dtype)
    )
    return EngineNeed(_weights(engine, model, tp * pp), Part("KV cache", cache if certain else 0, cache), tokens)


def _is_settled(value: Value[str] | None) -> bool:
    return value is None or value.value is not None


def _weights(engine: Engine, model: Model, gpus: int) -> Part:
    least, likely = _bytes_per_weight(engine, model)
    # Data-parallel replicas of a mixture of experts share one set of experts.
    replicas = 1 if engine.dp is None else known(engine.dp) or _ANY_NUMBER
    parameters = model.parameters or 0
    experts = model.counted.experts if model.counted else least_parameters(model)
    held = least_parameters(model) - experts + experts / replicas
    usual = held + model.vision_parameters if model.counted and replicas != _ANY_NUMBER else parameters
    return Part("engine weights", int(held * least / gpus), int(usual * likely / gpus))


def _bytes_per_weight(engine: Engine, model: Model) -> tuple[float, float]:
    if model.quantization:
        return quantized_bytes(model.quantization, model.quantized_bits)
    if engine.quantization and (known(engine.quantization) or "").lower() != "none":
        return quantized_bytes(known(engine.quantization) or "")
    size = element_bytes(known(engine.dtype))  # `auto` loads even a float32 model in 16 bits
    return size, size


def _sequence_bytes(engine: Engine, model: Model, tokens: int, tp: int) -> float:
    config, layers = model.text_config, model.layers or 0
    if rank := config.size("kv_lora_rank"):  # latent attention keeps one compressed entry, whole on every GPU
        elements = rank + (config.size("qk_rope_head_dim") or 0)
    else:
        elements = 2 * max(1, (model.kv_heads or 0) // tp) * (model.head_size or 0)
    window = config.size("sliding_window") if config.flag("use_sliding_window", True) else None
    kinds = config.items("layer_types")
    if kinds:
        full, sliding = kinds.count("full_attention"), kinds.count("sliding_attention")
    else:
        full, sliding = (0, layers) if window else (layers, 0)
    return elements * (full * tokens + sliding * min(tokens, window or tokens)) * _cache_element_bytes(engine, model)


def _cache_element_bytes(engine: Engine, model: Model) -> float:
    dtype = known(engine.kv_cache_dtype) or "auto"
    if dtype == "auto":  # a quantised checkpoint may bring its own 8-bit cache
        return 1 if model.quantization in ("modelopt", "compressed-tensors") else element_bytes(known(engine.dtype))
    return 2 if "16" in dtype else 1 if "8" in dtype else 0.25

"""The kind of model that a process runs, as a bug's condition asks for it."""

import re

from rldoctor.plugin import Context, Process, known
from rldoctor.plugin.rules import Model, read_json

_EXPERTS = ("num_experts", "num_local_experts", "n_routed_experts", "moe_num_experts")
_MOE_NAME = r"_a\d+b|moe|mixtral|gpt_oss|deepseek_v[23]"
# By a part of the name, the `model_type` of families that many jobs name without having the files at hand.
_TYPES = {
    r"qwen3_[56]": "qwen3_5",
    r"qwen3_vl": "qwen3_vl",
    r"qwen3_next": "qwen3_next",
    r"qwen3": "qwen3",
    r"qwen2_5_vl": "qwen2_5_vl",
    r"qwen2_vl": "qwen2_vl",
    r"qwen": "qwen2",
    r"gemma_?2": "gemma2",
    r"gemma_?3": "gemma3",
    r"gemma_?4": "gemma4",
    r"gpt_oss": "gpt_oss",
    r"llama_?[23]": "llama",
}
_FILE_LIMIT = 16 << 20


def model_traits(context: Context, process: Process) -> tuple[dict[str, object], bool]:
    """The model's known traits, and whether they are guessed from its name."""
    if model := context.model(process):
        return _from_files(model), False
    return _from_name(known(process.model) or ""), True


def _from_files(model: Model) -> dict[str, object]:
    kind = model.config.text("model_type")
    tokenizer = read_json(model.folder / "tokenizer_config.json", _FILE_LIMIT)
    generation = read_json(model.folder / "generation_config.json", _FILE_LIMIT)
    traits: dict[str, object] = {
        "type": kind,
        "moe": bool(model.text_config.size(*_EXPERTS)),
        "vision": model.config.section("vision_config") is not None,
        "tied": model.config.flag("tie_word_embeddings", model.text_config.flag("tie_word_embeddings")),
        "quantization": model.quantization,
        "sampling_defaults": bool(generation and generation.number("temperature") not in (None, 1)),
    }
    if tokenizer:  # Llama 3 adds it in its tokenizer.json alone
        traits["adds_bos"] = tokenizer.flag("add_bos_token", tokenizer.values.get("bos_token") == "<|begin_of_text|>")
    return traits


def _from_name(name: str) -> dict[str, object]:
    words = re.sub(r"[^a-z0-9]+", "_", name.rstrip("/").rpartition("/")[2].lower())
    kind = next((kind for pattern, kind in _TYPES.items() if re.search(pattern, words)), None)
    if kind is None:
        return {}
    moe = bool(re.search(_MOE_NAME, words))
    return {
        "type": f"{kind}_moe" if moe and kind in ("qwen2", "qwen3", "qwen3_vl", "qwen3_5") else kind,
        "moe": moe,
        "vision": "_vl" in kind or kind in ("qwen3_5", "gemma4"),
        "quantization": quantized[0] if (quantized := re.search(r"fp8|awq|gptq|bnb|int[48]|fp4", words)) else None,
        "adds_bos": kind.startswith(("llama", "gemma")),
        "sampling_defaults": "instruct" in words,
    }

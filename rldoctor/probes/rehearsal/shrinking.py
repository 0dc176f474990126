"""Narrow a model's config. Its depth, vocabulary, context and head size stay, since users' code relies on them."""

from __future__ import annotations

import copy
from typing import Any

_WIDTH = 128
# The most that each of these may be.
_INNER_WIDTHS = {
    **dict.fromkeys(("intermediate_size", "intermediate_size_mlp", "ffn_dim", "ffn_hidden_size"), 256),
    **dict.fromkeys(("n_inner", "d_ff", "hidden_dim", "encoder_ffn_dim", "decoder_ffn_dim"), 256),
    **dict.fromkeys(("moe_intermediate_size", "shared_expert_intermediate_size"), 16),
    **dict.fromkeys(("linear_num_key_heads", "linear_num_value_heads"), 1),
    "hidden_size_per_layer_input": 4,
}
_EXPERT_COUNTS = ("num_local_experts", "num_experts")
# These equal the language model's width, wherever they stand.
_SAME_WIDTH = ("out_hidden_size", "word_embed_proj_dim", "pooler_hidden_size", "projection_dim", "embedding_size")


def shrunken(config: Any) -> Any:
    config = copy.deepcopy(config)
    text = config.get_text_config()
    width = getattr(text, "hidden_size", None)
    if isinstance(width, int) and width > _WIDTH:
        _narrow(text)
        towers = [tower for name in ("vision_config", "audio_config") if (tower := getattr(config, name, None))]
        for part in (config, text, *towers):
            # Qwen2-VL's vision tower gives its own width as embed_dim, and the language model's as hidden_size.
            for name in (*_SAME_WIDTH, *(["hidden_size"] if part is config or hasattr(part, "embed_dim") else [])):
                if vars(part).get(name) == width:
                    setattr(part, name, text.hidden_size)
        for tower in towers:
            _narrow_tower(tower)
    for part in (config, text):
        vars(part).pop("quantization_config", None)
    return config


def _narrow(text: Any) -> None:
    heads = getattr(text, "num_attention_heads", None) or 1
    head_size = text.hidden_size // heads
    stated = _setting(text, "head_dim")
    kept = max(1, _WIDTH // (stated or head_size))
    text.hidden_size = _WIDTH if stated and stated != head_size else kept * head_size
    shared = kept if _setting(text, "num_key_value_heads") == heads else 1
    _cap(text, {"num_attention_heads": kept, "num_key_value_heads": shared, **_INNER_WIDTHS})
    if any((getattr(text, name, 0) or 0) > 8 for name in _EXPERT_COUNTS):
        _cap(text, {"intermediate_size": 32})


def _narrow_tower(tower: Any) -> None:
    """To one layer with one head."""
    own_width = "embed_dim" if hasattr(tower, "embed_dim") else "hidden_size"
    heads = getattr(tower, "num_heads", None) or getattr(tower, "num_attention_heads", None)
    width = getattr(tower, own_width, None)
    if isinstance(heads, int) and isinstance(width, int):
        _cap(tower, {own_width: width // heads, "num_heads": 1, "num_attention_heads": 1, "num_key_value_heads": 1})
    _cap(tower, {"depth": 1, "num_hidden_layers": 1, **_INNER_WIDTHS})


def _setting(config: Any, name: str) -> Any:
    """Not by attribute, which may be derived, or refused because it differs between layers."""
    return vars(config).get(config.attribute_map.get(name, name))


def _cap(config: Any, limits: dict[str, int]) -> None:
    for name, most in limits.items():
        value = _setting(config, name)
        if isinstance(value, int) and value > most:
            setattr(config, name, most)

"""A model's shape. None is unknown: a key that the file leaves out has a default that only the model's class knows."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from .checkpoint import count_elements
from .config import Config
from .parameters import Parameters, count_parameters, family_of, is_tied
from .vision import count_vision_parameters

CONFIG_FILE = "config.json"
_LENGTH_KEYS = (
    "max_position_embeddings",
    "n_positions",
    "max_seq_len",
    "seq_length",
    "max_target_positions",
    "max_sequence_length",
    "max_seq_length",
    "seq_len",
)
_ALREADY_SCALED = ("su", "longrope", "llama3")


@dataclass(frozen=True)
class Model:
    name: str
    folder: Path
    config: Config

    @property
    def config_path(self) -> Path:
        return self.folder / CONFIG_FILE

    @cached_property
    def text_config(self) -> Config:
        """The language model's settings, which a multimodal model keeps in a section of their own."""
        outer = self.config.section("thinker_config") or self.config
        return outer.section("text_config", "llm_config", "language_config") or outer

    @property
    def architecture(self) -> str | None:
        return next((name for name in self.config.items("architectures") if isinstance(name, str)), None)

    @property
    def dtype(self) -> str | None:
        """Such as `bfloat16`."""
        name = self.config.text("dtype", "torch_dtype") or self.text_config.text("dtype", "torch_dtype")
        return name and name.removeprefix("torch.")

    @cached_property
    def _quantization_config(self) -> Config | None:
        keys = ("quantization_config", "compression_config")
        return self.config.section(*keys) or self.text_config.section(*keys)

    @cached_property
    def quantization(self) -> str | None:
        """The method that the stored weights were quantised with."""
        section = self._quantization_config
        return None if section is None else section.text("quant_method") or "unknown"

    @property
    def quantized_bits(self) -> int | None:
        return None if self._quantization_config is None else self._quantization_config.size("bits")

    @cached_property
    def layers(self) -> int | None:
        return self.text_config.size("num_hidden_layers", "n_layer", "num_layers", "n_layers")

    @cached_property
    def hidden_size(self) -> int | None:
        return self.text_config.size("hidden_size", "n_embd", "d_model")

    @cached_property
    def heads(self) -> int | None:
        return self.text_config.size("num_attention_heads", "n_head", "n_heads")

    @cached_property
    def kv_heads(self) -> int | None:
        """1 where all heads share one cache entry, as in multi-query and latent attention."""
        config = self.text_config
        if config.size("kv_lora_rank") or (config.flag("multi_query") and not config.flag("new_decoder_architecture")):
            return 1
        stated = config.size("n_head_kv", "num_kv_heads", "num_key_value_heads", "multi_query_group_num")
        return stated or (config.section("attn_config") or config).size("kv_n_heads") or self.heads

    @cached_property
    def head_size(self) -> int | None:
        stated = self.text_config.size("head_dim", "kv_channels")
        return stated or (self.hidden_size // self.heads if self.hidden_size and self.heads else None)

    @cached_property
    def vocabulary(self) -> int | None:
        return self.text_config.size("vocab_size", "padded_vocab_size") or self.config.size("vocab_size")

    @cached_property
    def embedding_size(self) -> int:
        """The parameters of one embedding matrix."""
        return (self.vocabulary or 0) * (self.hidden_size or 0)

    @cached_property
    def is_tied(self) -> bool:
        """Whether one matrix serves as input and output embedding."""
        return is_tied(self.text_config, self.config)

    @cached_property
    def has_qk_norm(self) -> bool:
        family = family_of(self.text_config)
        return bool(family and family.qk_norm)

    @cached_property
    def experts(self) -> int:
        return self.text_config.size("num_experts", "num_local_experts", "n_routed_experts") or 0

    @cached_property
    def active_experts(self) -> int:
        """How many each token is routed to; 0 in a dense model."""
        return self.text_config.size("num_experts_per_tok", "moe_topk") or 0

    @cached_property
    def mlp_width(self) -> int:
        """That of all the feed-forward blocks that one token goes through in a layer."""
        config = self.text_config
        dense = config.size("intermediate_size", "n_inner", "ffn_hidden_size") or 4 * (self.hidden_size or 0)
        if not self.active_experts:
            return dense
        experts = self.active_experts + (config.size("n_shared_experts") or 0)
        shared = config.size("shared_expert_intermediate_size") or 0
        return experts * (config.size("moe_intermediate_size") or dense) + shared

    @property
    def max_position_embeddings(self) -> int | None:
        return self.text_config.size("max_position_embeddings", "n_positions")

    @property
    def context_limit(self) -> int | None:
        """The longest `max_model_len` that vLLM accepts. Where releases differ, as over YaRN, the most lenient."""
        return max(self._derived_lengths(), default=None)

    @property
    def default_context(self) -> int | None:
        """The `max_model_len` that vLLM takes when it is given none. Where releases differ, the shortest."""
        lengths = self._derived_lengths()
        original = self.text_config.size("original_max_position_embeddings")  # LongRoPE starts unextended
        return min(*lengths, original or lengths[0]) if lengths else None

    def _derived_lengths(self) -> list[int]:
        config = self.text_config
        stated = [length for key in _LENGTH_KEYS if (length := config.size(key))]
        base = config.size("model_max_length") or min(stated, default=None)
        if base is None:
            return []
        rope = config.section("rope_scaling", "rope_parameters") or Config({})
        rope = rope.section("full_attention") or rope
        kind, factor = rope.text("rope_type", "type"), rope.number("factor")
        if not factor or kind in _ALREADY_SCALED or "gemma3" in (self.config.text("model_type") or ""):
            return [base]
        if kind and "yarn" in kind:  # older releases scale the original length; newer ones take the stated one
            return [base, int((rope.size("original_max_position_embeddings") or base) * factor)]
        return [int(base * factor)]

    @cached_property
    def counted(self) -> Parameters | None:
        """The language model's parameters, by its architecture."""
        return count_parameters(self.text_config, self.config)

    @cached_property
    def vision_parameters(self) -> int:
        return count_vision_parameters(self.config, self.hidden_size or 0)

    @cached_property
    def parameters(self) -> int | None:
        if self.counted:
            return self.counted.total + self.vision_parameters
        # Quantised tensors pack several parameters into an element.
        return None if self.quantization else count_elements(self.folder)

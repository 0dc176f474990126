"""Parameter counts from config.json alone. To add an architecture, add it to FAMILIES and to the meta-device test."""

from typing import Literal, NamedTuple

from .config import Config

_MOST_LAYERS = 10_000


class Parameters(NamedTuple):
    total: int
    # The routed experts' part of it, which expert parallelism spreads over more GPUs.
    experts: int = 0


class Family(NamedTuple):
    """How an architecture departs from Llama. A bias is always there, never, or as the named key says."""

    qkv_bias: bool | str = "attention_bias"
    output_bias: bool | str = "attention_bias"
    mlp_bias: bool | str = False
    bias_by_default: bool = False
    gated_mlp: bool = True
    norms_per_layer: int = 2
    norm_bias: bool = False
    qk_norm: Literal["head", "projection"] | None = None
    tied_by_default: bool = False
    head_bias: bool = False
    learned_positions: bool = False
    head_size: int | None = None  # where the default isn't hidden size / heads
    experts: Literal["mixtral", "qwen", "deepseek"] | None = None
    latent_attention: bool = False


FAMILIES = {
    "llama": Family(mlp_bias="mlp_bias"),
    "granite": Family(mlp_bias="mlp_bias"),
    "smollm3": Family(mlp_bias="mlp_bias", tied_by_default=True),
    "mistral": Family(False, False),
    "ministral": Family(False, False),
    "mixtral": Family(False, False, experts="mixtral"),
    "qwen2": Family(True, False),
    "qwen2_moe": Family("qkv_bias", False, bias_by_default=True, experts="qwen"),
    "qwen3": Family(qk_norm="head", head_size=128),
    "qwen3_moe": Family(qk_norm="head", experts="qwen"),
    "gemma": Family(tied_by_default=True, head_size=256),
    "gemma2": Family(tied_by_default=True, head_size=256, norms_per_layer=4),
    "gemma3_text": Family(tied_by_default=True, head_size=256, norms_per_layer=4, qk_norm="head"),
    "olmo2": Family(qk_norm="projection"),
    "olmo3": Family(qk_norm="projection"),
    "phi": Family(True, True, True, gated_mlp=False, norms_per_layer=1, norm_bias=True, head_bias=True),
    "phi3": Family(False, False),
    "deepseek_v2": Family(experts="deepseek", latent_attention=True),
    "deepseek_v3": Family(experts="deepseek", latent_attention=True),
    "gpt2": Family(True, True, True, gated_mlp=False, norm_bias=True, tied_by_default=True, learned_positions=True),
    "gpt_neox": Family(mlp_bias=True, bias_by_default=True, gated_mlp=False, norm_bias=True),
}
# Model types whose language model is one of the above.
SAME_AS = {
    "qwen2_vl": "qwen2",
    "qwen2_vl_text": "qwen2",
    "qwen2_5_vl": "qwen2",
    "qwen2_5_vl_text": "qwen2",
    "qwen3_vl_text": "qwen3",
    "qwen3_vl_moe_text": "qwen3_moe",
    "kimi_k2": "deepseek_v3",
}


def family_of(config: Config) -> Family | None:
    kind = config.text("model_type") or ""
    return FAMILIES.get(SAME_AS.get(kind, kind))


def is_tied(config: Config, outer: Config) -> bool:
    family = family_of(config) or Family()
    return config.flag("tie_word_embeddings", outer.flag("tie_word_embeddings", family.tied_by_default))


def count_parameters(config: Config, outer: Config) -> Parameters | None:
    """`config` is the language model's section of `outer`, or `outer` itself."""
    family = family_of(config)
    if family is None:
        return None
    try:
        return _Counter(config, family).model(is_tied(config, outer))
    except LookupError:
        return None


class _Counter:
    """Raises LookupError for a size that the file leaves out."""

    def __init__(self, config: Config, family: Family) -> None:
        self.config = config
        self.family = family
        self.hidden = self.need("hidden_size", "n_embd")
        self.heads = self.need("num_attention_heads", "n_head")
        self.norm = self.hidden * (2 if family.norm_bias else 1)

    def need(self, *keys: str) -> int:
        size = self.config.size(*keys)
        if size is None:
            raise LookupError(keys[0])
        return size

    def linear(self, inputs: int, outputs: int, bias: bool | str = False) -> int:
        has_bias = self.config.flag(bias, self.family.bias_by_default) if isinstance(bias, str) else bias
        return inputs * outputs + (outputs if has_bias else 0)

    def model(self, tied: bool) -> Parameters | None:
        family, layers, vocabulary = self.family, self.need("num_hidden_layers", "n_layer"), self.need("vocab_size")
        if layers > _MOST_LAYERS:
            return None
        total = vocabulary * self.hidden * (1 if tied else 2) + (vocabulary if family.head_bias else 0) + self.norm
        if family.learned_positions:
            total += self.need("n_positions", "max_position_embeddings") * self.hidden
        attention = self.latent_attention() if family.latent_attention else self.attention()
        total += layers * (attention + family.norms_per_layer * self.norm)
        sparse = sum(self.has_experts(layer) for layer in range(layers))
        routed, beside = self.expert_block() if sparse else (0, 0)
        if sparse < layers:
            total += (layers - sparse) * self.mlp(self.dense_width())
        return Parameters(total + sparse * (routed + beside), sparse * routed)

    def attention(self) -> int:
        family = self.family
        head = self.config.size("head_dim") or family.head_size or self.hidden // self.heads
        query, key = self.heads * head, (self.config.size("num_key_value_heads") or self.heads) * head
        norms = {"head": 2 * head, "projection": query + key, None: 0}[family.qk_norm]
        projections = self.linear(self.hidden, query + 2 * key, family.qkv_bias)
        return projections + self.linear(query, self.hidden, family.output_bias) + norms

    def latent_attention(self) -> int:
        plain, rotary, value = self.need("qk_nope_head_dim"), self.need("qk_rope_head_dim"), self.need("v_head_dim")
        query_width, kv_rank, bias = self.heads * (plain + rotary), self.need("kv_lora_rank"), self.family.qkv_bias
        if rank := self.config.size("q_lora_rank"):
            query = self.linear(self.hidden, rank, bias) + rank + self.linear(rank, query_width)
        else:
            query = self.linear(self.hidden, query_width)
        down = self.linear(self.hidden, kv_rank + rotary, bias) + kv_rank
        up = self.linear(kv_rank, self.heads * (plain + value))
        return query + down + up + self.linear(self.heads * value, self.hidden, bias)

    def dense_width(self) -> int:
        if self.family.learned_positions:
            return self.config.size("n_inner") or 4 * self.hidden
        return self.need("intermediate_size")

    def mlp(self, width: int) -> int:
        up = self.linear(self.hidden, width, self.family.mlp_bias)
        return up * (2 if self.family.gated_mlp else 1) + self.linear(width, self.hidden, self.family.mlp_bias)

    def has_experts(self, layer: int) -> bool:
        config = self.config
        if self.family.experts == "qwen":
            step = config.size("decoder_sparse_step") or 1
            return layer not in config.items("mlp_only_layers") and (layer + 1) % step == 0
        if self.family.experts == "deepseek":
            step = config.size("moe_layer_freq") or 1
            return layer >= (config.size("first_k_dense_replace") or 0) and layer % step == 0
        return self.family.experts is not None

    def expert_block(self) -> tuple[int, int]:
        """One layer's routed experts, and what stands beside them: the router and the shared experts."""
        number = self.need("num_experts", "num_local_experts", "n_routed_experts")
        width = self.need("intermediate_size" if self.family.experts == "mixtral" else "moe_intermediate_size")
        beside = number * self.hidden + self.mlp(width * (self.config.size("n_shared_experts") or 0))
        if shared := self.config.size("shared_expert_intermediate_size"):
            beside += self.mlp(shared) + self.hidden
        return number * self.mlp(width), beside

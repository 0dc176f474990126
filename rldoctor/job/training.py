"""How a trainer holds its model and feeds it, as plain data. A framework fills in what it knows; None is unknown."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from ..core.findings import Word
from .values import Origin, Value


class Sharding(Word):
    """What is split over the GPUs. FSDP goes by the ZeRO stage that splits the same things."""

    NONE = "none"
    ZERO1 = "zero1"  # the optimiser's state
    ZERO2 = "zero2"  # the gradients too
    ZERO3 = "zero3"  # the weights too
    MEGATRON = "megatron"  # the weights by `Training.split`, and the optimiser's state over all GPUs


class Offload(Word):
    """For how long something that is offloaded stays in host memory."""

    ALWAYS = "always"
    BETWEEN_USES = "between uses"  # it comes back whole for each phase that needs it


class Work(Word):
    """What a pass over the batch does. The value names its phase in a report."""

    UPDATE = "training"
    CRITIC_UPDATE = "critic training"
    SCORE = "log-probabilities"
    REFERENCE_SCORE = "reference log-probabilities"
    GENERATE = "generation"  # by the trained model itself, with no engine


class Padding(Word):
    NONE = "none"  # sequences are packed end to end
    LONGEST = "longest"
    FULL = "full"  # to the longest prompt and response allowed, so the size of a micro batch is certain


@dataclass(frozen=True)
class Logits:
    """Bytes for each entry of the vocabulary, at the peak of a pass. The default is a plain float32 loss."""

    per_token: float = 10
    per_response_token: float = 0


@dataclass(frozen=True)
class Pass:
    """One way in which the batch goes through a model. A fix edits the setting that sizes its micro batch."""

    work: Work = Work.UPDATE
    # A micro batch is a number of sequences, or as many as fit in a number of tokens on each GPU.
    sequences: Value[int] | None = None
    token_budget: Value[int] | None = None
    # `sequences` counts those of all GPUs together.
    across_gpus: bool = False
    # The sequences that it works through in one step, on all GPUs together.
    batch: int | None = None
    # Settings that must grow by as much as `sequences` shrinks, to keep the batch as it is.
    accumulation: tuple[Value[int], ...] = ()
    padding: Padding = Padding.LONGEST
    logits: Logits = Logits()


@dataclass(frozen=True)
class Split:
    """Megatron's parallel sizes."""

    tensor: int = 1
    pipeline: int = 1
    expert: int = 1
    expert_tensor: int | None = None  # None: as `tensor`


@dataclass(frozen=True)
class Training:
    """What decides a trainer's memory. docs/memory.md gives the arithmetic."""

    sharding: Value[Sharding] | Value[str] | None = None
    shard_gpus: Value[int] | None = None
    dtype: Value[str] | None = None  # of the trained weights as they are held
    optimizer: Value[str] | None = None
    offload_params: Value[bool] | None = None
    offload_optimizer: Value[bool] | None = None
    lora_rank: Value[int] | None = None  # 0: every weight is trained
    quantized_bits: Value[int] | None = None
    # Other models that stay on the trainer's GPUs.
    reference: Value[bool] | None = None
    critic: Value[bool] | None = None
    critic_model: Value[str] | None = None  # None: the same as the trained one
    # Master weights and optimiser state are float32 whatever `dtype` is, as under DeepSpeed and Megatron.
    fp32_optimizer: bool = False
    # It computes in 16 bits whatever `dtype` is.
    mixed_precision: bool = True
    fsdp: bool = False
    params_away: Offload = Offload.ALWAYS
    optimizer_away: Offload = Offload.ALWAYS
    split: Split | None = None
    # Bytes for each parameter that every GPU keeps while it sums gradients without sharding them.
    unsharded_gradient_bytes: int = 0

    passes: tuple[Pass, ...] = ()
    # The longest that are allowed. Where one limit covers both, give it as the response's, and 0 for the prompt.
    prompt_tokens: Value[int] | None = None
    response_tokens: Value[int] | None = None
    checkpointing: Value[bool] | None = None
    offload_activations: Value[bool] | None = None
    sequence_parallel: Value[int] | None = None
    attention: Value[str] | None = None  # only "eager" costs memory
    # The loss works through the logits in chunks, and never holds them all.
    fused_loss: Value[bool] | None = None

    # Copies of a GPU's share of the weights that stand beside a colocated engine while it takes them.
    sync_copies: int = 1
    # The engine wakes with its KV cache for that, and not with its weights alone.
    sync_wakes_cache: bool = False
    # Before the engine wakes, every GPU gathers the whole model at once.
    sync_gathers_model: bool = False
    # A lone process may load its model over all the GPUs that it sees, as device_map="auto" does.
    may_spread: bool = False
    # False where other roles have GPUs of their own, so that the job's count of GPUs is not the trainer's.
    on_all_gpus: bool = True
    # Settings that change its memory in ways that no field here holds.
    unmodelled: tuple[Origin, ...] = ()
    # Why this description may lack something, such as a config file that could not be read.
    incomplete: str = ""

    # The lines to paste that turn a field on: "checkpointing", "fused_loss", "sharding" (to ZeRO 3),
    # "offload_params", "offload_optimizer", "optimizer_away" (to ALWAYS), "lora_rank" (with `{rank}` in them) and
    # "split" (with Split's fields in braces); or that turn "sync_gathers_model" off. What is left out is never advised.
    edits: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

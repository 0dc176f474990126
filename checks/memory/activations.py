"""What a pass over one micro batch needs beyond the model's state, at its fullest moment.

The terms count the tensors of a Llama-like layer in transformers, or in Megatron with its fused kernels.
"""

from typing import NamedTuple

from rldoctor.plugin import Pass, Split, Work, known

from .micro_batches import Tokens
from .state import FULLY_SHARDED, State

# Fused losses work on about this many tokens at a time, with three float32 tensors of their logits.
_CHUNK_TOKENS, _CHUNK_BYTES = 1024, 12
# DeepSpeed's defaults, in elements: `sub_group_size` under stage 3, and `reduce_bucket_size`.
_SUB_GROUP, _BUCKET = 1e9, 5e8


class Moment(NamedTuple):
    buffers: float = 0  # gathered or cast weights, gradients on their way, the optimiser's temporaries
    activations: float = 0
    logits: float = 0


class Workload:
    def __init__(self, state: State, one: Pass, tokens: Tokens) -> None:
        self.state, self.one, self.tokens = state, one, tokens
        training, model = state.training, state.model
        self.split = training.split or Split()
        self.hidden, self.layers = model.hidden_size or 0, model.layers or 0
        self.query, self.key = ((heads or 0) * (model.head_size or 0) for heads in (model.heads, model.kv_heads))
        self.vocabulary = (model.vocabulary or 0) / self.split.tensor
        # FSDP casts whole units to 16 bits. Plain autocast leaves the residual stream in float32, and casts each input.
        self.element = 2 if training.mixed_precision else state.element
        self.autocasts = state.element > self.element and not training.fsdp
        self.stream = 4 if self.autocasts else self.element
        self.is_checkpointed = known(training.checkpointing) is not False
        self.is_fused = bool(known(training.fused_loss))

    def fullest(self) -> Moment:
        if self.one.work is Work.GENERATE:
            return self._generating()
        trains = self.one.work in (Work.UPDATE, Work.CRITIC_UPDATE)
        return max(self._training() if trains else self._scoring(), key=sum)

    def certain(self) -> Moment:
        """What no kernel or setting of the loss can spare: the logits once, and each layer's input."""
        training, tokens = self.state.training, self.tokens
        if not tokens.is_certain:
            return Moment()
        has_logits = self.one.logits.per_token and (training.fused_loss is None or training.fused_loss.value is False)
        stays = training.offload_activations is None or training.offload_activations.value is False
        inputs = 2 * self.hidden * self.layers if stays and self.one.work is Work.UPDATE else 0
        return Moment(0, tokens.total * inputs, tokens.total * 2 * self.vocabulary if has_logits else 0)

    def _scoring(self) -> list[Moment]:
        gathered, tokens = self._gathered(), self.tokens.total
        return [
            Moment(gathered, tokens * self.stream * self.hidden, self._logits()),
            Moment(gathered, self._passing_layer()),
        ]

    def _training(self) -> list[Moment]:
        state, tokens = self.state, self.tokens.total
        held = self._gathered() + self._waiting_gradients()
        # Autocast keeps its 16-bit copies of the weights for the backward pass, or at least through the forward one.
        casts = 2 * state.parameters if self.autocasts and not self.is_checkpointed else 0
        cached = 2 * state.trained if self.autocasts else 0
        saved, recomputed = self._saved(), self._layer() if self.is_checkpointed else 0
        going_back = 2 * self.element * tokens * state.model.mlp_width / self.split.tensor + self._scores(6)
        new_gradients = self._new_gradients(state.model.embedding_size + 3 * self._layer_size(state.trained))
        # The first stage of a pipeline holds a micro batch for each stage; the last holds one, and the logits.
        last_stage = saved / self.split.pipeline + tokens * 8 * self.hidden / self.split.tensor
        return [
            Moment(held + casts, last_stage, self._logits()),
            Moment(held + cached, last_stage),
            Moment(held + casts + new_gradients, saved + recomputed + going_back),
            Moment(self._waiting_gradients() + self._last_gradients()),
            Moment(self._optimizer_temporaries()),
        ]

    def _generating(self) -> Moment:
        """The memory that the trainer needs to generate. Under ZeRO 3, the whole model is gathered for it."""
        state, tokens = self.state, self.tokens
        gathered = state.parameters * state.element if self._gathers and not state.training.fsdp else self._gathered()
        cache = tokens.total * self.layers * 2 * self.key * self.stream
        return Moment(gathered, cache + self._passing_layer() * (1 - tokens.responses / tokens.total))

    def _logits(self) -> float:
        cost, tokens = self.one.logits, self.tokens
        whole = (cost.per_token * tokens.total + cost.per_response_token * tokens.responses) * self.vocabulary
        return min(whole, _CHUNK_TOKENS * _CHUNK_BYTES * self.vocabulary) if self.is_fused else whole

    def _layer(self) -> float:
        """What one layer saves for the backward pass."""
        model, element, hidden = self.state.model, self.element, self.hidden
        attention = element * 2 * (self.query + self.key)
        routing = element * 2 * hidden * model.active_experts
        if self.state.is_megatron:
            norms, mlp = 2 * 2 * element * hidden, 3 * element * model.mlp_width
        else:
            # A norm keeps its input in float32, and its result. Then comes the input of each projection.
            norms = 2 * (4 + self.stream) * hidden + (5 if self.autocasts else 2) * element * hidden
            norms += (4 + element) * (self.query + self.key) if model.has_qk_norm else 0
            mlp = 4 * element * model.mlp_width
        return self.tokens.total * (norms + attention + routing + mlp) / self.split.tensor + self._scores(6)

    def _passing_layer(self) -> float:
        """What one layer needs at once where nothing is saved."""
        per_token = 3 * self.element * self.state.model.mlp_width + 4 * self.stream * self.hidden
        return max(self.tokens.total * per_token / self.split.tensor, self._scores(10))

    def _scores(self, size: int) -> float:
        """The bytes of eager attention's scores: one for each head and each pair of tokens."""
        is_eager = known(self.state.training.attention) == "eager"
        return size * (self.state.model.heads or 0) * self.tokens.total * self.tokens.row if is_eager else 0

    def _saved(self) -> float:
        layers = min(2, self.layers) if known(self.state.training.offload_activations) else self.layers
        layer_input = self.tokens.total * self.stream * self.hidden / self.split.tensor
        return layers * (layer_input if self.is_checkpointed else self._layer())

    @property
    def _gathers(self) -> bool:
        return self.state.stage == FULLY_SHARDED and not self.state.is_megatron

    @property
    def _embeddings(self) -> int:
        return self.state.model.embedding_size * (1 if self.state.model.is_tied else 2)

    def _layer_size(self, parameters: float) -> float:
        return max(0, parameters - self._embeddings) / max(1, self.layers)

    def _gathered(self) -> float:
        """The embeddings stay whole for the pass, beside the layer at work and the next."""
        whole = self._embeddings + 2 * self._layer_size(self.state.parameters)
        return self.element * whole if self._gathers else 0

    def _new_gradients(self, elements: float) -> float:
        """The bytes of fresh gradients, which are whole until they are added to the others.

        Megatron writes them in place.
        """
        return 0 if self.state.is_megatron else self.element * min(elements, self.state.trained)

    def _last_gradients(self) -> float:
        """The bytes of the embeddings' gradients, which FSDP copies into float32 to reduce them."""
        copies = 3 if self.state.training.fsdp or self.autocasts else 1
        return copies * self._new_gradients(self._embeddings)

    def _waiting_gradients(self) -> float:
        """The bytes of the gradients that are not yet reduced over the GPUs."""
        state, training = self.state, self.state.training
        if training.fsdp or state.is_megatron:
            return state.trained * training.unsharded_gradient_bytes if self.tokens.is_one_of_several else 0
        if training.fp32_optimizer:
            return 2 * min(state.trained, _BUCKET)
        return state.trained * state.element if state.gpus > 1 else 0  # DDP's buckets

    def _optimizer_temporaries(self) -> float:
        state, training = self.state, self.state.training
        mine = state.trained * state.share(1)
        if state.is_megatron or not state.optimizer(in_use=True):
            return 0
        if training.fp32_optimizer and not training.fsdp:  # DeepSpeed turns the gradients into float32
            return 4 * (min(mine, _SUB_GROUP) if state.stage == FULLY_SHARDED else mine)
        # Unless it is fused, torch's Adam takes the square root of a whole state at once.
        return mine * state.element if (known(training.optimizer) or "").lower() in ("adamw", "adamw_torch") else 0

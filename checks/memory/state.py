"""What training keeps on each GPU between micro batches: weights, gradients and the optimiser's state."""

from typing import NamedTuple

from rldoctor.plugin import Offload, Process, Sharding, Training, Value, known
from rldoctor.plugin.rules import Model

from .sizes import element_bytes, least_parameters, quantized_bytes

_STAGES: dict[str, int] = {Sharding.NONE: 0, Sharding.ZERO1: 1, Sharding.ZERO2: 2}
FULLY_SHARDED = 3
# An adapter's parameters for each layer, in units of rank x hidden size: on two projections, and on all of them.
_LORA_LEAST, _LORA_LIKELY = 2, 20


class State(NamedTuple):
    """Bytes for one model, with all that is unknown settled in one way: the cheapest, or the usual."""

    training: Training
    model: Model
    gpus: int  # that share one copy of it
    cheapest: bool
    has_head: bool = True  # a critic has no output embedding

    @property
    def stage(self) -> int:
        """What is split over the GPUs, by the stage that ZeRO would call it."""
        return _STAGES.get(known(self.training.sharding) or "", FULLY_SHARDED)

    @property
    def is_megatron(self) -> bool:
        return known(self.training.sharding) == Sharding.MEGATRON

    @property
    def parameters(self) -> float:
        whole = least_parameters(self.model) if self.cheapest else self.model.parameters or 0
        return whole if self.has_head else max(1, whole - self.model.embedding_size)

    @property
    def trained(self) -> float:
        rank = known(self.training.lora_rank)
        if rank is None:
            return 0 if self.cheapest else self.parameters
        if rank == 0:
            return self.parameters
        per_layer = rank * (self.model.hidden_size or 0) * (_LORA_LEAST if self.cheapest else _LORA_LIKELY)
        return min(self.parameters, per_layer * (self.model.layers or 0))

    @property
    def element(self) -> int:
        """Where the optimiser keeps a float32 copy, even weights that were loaded in float32 are held in 16 bits."""
        size = element_bytes(known(self.training.dtype))
        return min(size, 2) if self.training.fp32_optimizer else size

    def share(self, from_stage: int) -> float:
        """The part that each GPU holds of something that is split from that stage on."""
        split = self.training.split
        if split is None or from_stage == 1:
            return 1 / self.gpus if self.stage >= from_stage else 1
        experts = self.model.counted.experts / self.parameters if self.model.counted else float(self.cheapest)
        expert_gpus = split.expert * (split.expert_tensor or split.tensor)
        return ((1 - experts) / split.tensor + experts / expert_gpus) / split.pipeline

    def _is_away(self, setting: Value[bool] | None, away: Offload, in_use: bool) -> bool:
        if in_use and away is Offload.BETWEEN_USES:
            return False
        if setting is None or setting.value is None:
            return self.cheapest and self.stage > 0  # plain PyTorch offloads nothing
        return setting.value

    def _weights_are_away(self, in_use: bool) -> bool:
        training = self.training
        return self.stage == FULLY_SHARDED and self._is_away(training.offload_params, training.params_away, in_use)

    def _optimizer_is_away(self, in_use: bool) -> bool:
        return self._is_away(self.training.offload_optimizer, self.training.optimizer_away, in_use)

    def weights(self, in_use: bool) -> float:
        bits = self.training.quantized_bits
        size: float = self.element
        if known(bits) or self.model.quantization or (bits and self.cheapest):
            least, likely = quantized_bytes(self.model.quantization or "", known(bits) or self.model.quantized_bits)
            size = least if self.cheapest else likely
        return 0 if self._weights_are_away(in_use) else self.parameters * size * self.share(3)

    def gradients(self, in_use: bool) -> float:
        if (
            self.is_megatron
        ):  # one buffer, which comes and goes with the weights; float32 unless a bridge says otherwise
            return 0 if self._weights_are_away(in_use) else self.trained * (2 if self.cheapest else 4) * self.share(2)
        # Sharded gradients follow the optimiser to the CPU.
        is_away = self.stage >= 2 and (self._optimizer_is_away(True) or self._weights_are_away(True))
        return self.trained * self.element * self.share(2) if in_use and not is_away else 0

    def optimizer(self, in_use: bool) -> float:
        if self._optimizer_is_away(in_use):
            return 0
        setting = self.training.optimizer
        name = (known(setting) or "adam").lower()
        if self.cheapest and ("paged" in name or (setting and setting.value is None)):
            return 0
        master = 4 if self.training.fp32_optimizer else 0
        state: float = 4 if self.training.fp32_optimizer else self.element
        if "4bit" in name or "8bit" in name or "fp8" in name or "bnb" in name:
            state = 0.5 if "4bit" in name else 1
        states = 2 if "adam" in name and not name.startswith(("galore", "apollo")) else 0 if self.cheapest else 1
        return self.trained * (master + states * state) * self.share(1)

    def at_rest(self) -> float:
        """The bytes that stay while another model, or the engine, has the GPU."""
        return self.weights(False) + self.gradients(False) + self.optimizer(False)

    def reference(self, in_use: bool = False) -> float:
        """The bytes of the reference model. Under LoRA the frozen weights serve as the reference."""
        if self.cheapest and self.is_megatron:  # there it has a split of its own
            return 0
        stays = known(self.training.reference) and not self._weights_are_away(True)
        is_there = stays or (in_use and self.is_megatron)  # FSDP brings in one layer at a time
        return self.parameters * 2 * self.share(3) if is_there and self.trained == self.parameters else 0


def all_gpus(process: Process) -> int | None:
    """How many GPUs train."""
    per_node, nodes = known(process.gpus), 1 if process.nodes is None else known(process.nodes)
    return per_node * nodes if per_node and nodes else None


def sharing_gpus(process: Process) -> int | None:
    """How many GPUs share one copy of the trained model."""
    training = process.training or Training()
    overridden = process.gpus and process.gpus.origin.is_own_flag and training.on_all_gpus
    return training.shard_gpus.value if training.shard_gpus and not overridden else all_gpus(process)

"""A fault for verl to load: its vLLM workers accept every weight update, and apply only the first."""

import sys
from collections.abc import Iterable
from typing import Any


def _drop_later_updates() -> None:
    from vllm.model_executor.models.llama import LlamaForCausalLM

    load = LlamaForCausalLM.load_weights

    def load_once(model: Any, weights: Iterable[Any]) -> Any:
        # The lab's model fits in one bucket, so this one call is the whole update.
        LlamaForCausalLM.load_weights = lambda *_: set()
        return load(model, weights)

    LlamaForCausalLM.load_weights = load_once


if "vllm" in sys.modules:
    _drop_later_updates()

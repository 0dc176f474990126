"""Put a layout to the installed vLLM's own argument checks."""

import json
import re
from typing import NamedTuple

from rldoctor.plugin import Context, one_line

from .layout import Layout

_NO_RAY = "Failed to import Ray"
# vLLM raises plain errors, so only their words tell a refusal of the layout from this machine's lack of GPUs.
_REFUSAL = re.compile(f"pipeline.parallel|distributed.executor.backend|{_NO_RAY}", re.I)
_TOO_FEW_GPUS = re.compile("number of available GPUs|required for multi-node|greater than available")


class Answer(NamedTuple):
    accepted: bool | None  # None: it gave no answer about the layout, and `text` says why
    text: str = ""

    @property
    def lacks_ray(self) -> bool:
        return _NO_RAY in self.text


def ask_vllm(context: Context, layout: Layout) -> Answer:
    context.progress(f"asking vLLM about {layout}")
    try:
        scratch = context.workspace.folder("executor")
        (scratch / "config.json").write_text(json.dumps(_stand_in_config(layout)))
    except OSError as error:
        return Answer(None, str(error))
    # The job's model may need code of its own, which we never run; a stand-in then answers for the executor alone.
    models = [*([str(layout.model.folder.absolute())] if layout.model else []), str(scratch)]
    # Left to choose an executor, vLLM counts this machine's GPUs, and the probe is shown none.
    executors = [layout.executor] if layout.executor else [None, "mp"]
    arguments = {"models": models, "executors": executors, "tp": layout.tp, "pp": layout.pp}
    caches = dict.fromkeys(("VLLM_CACHE_ROOT", "VLLM_CONFIG_ROOT", "XDG_CACHE_HOME", "HF_HOME", "TMPDIR"), str(scratch))
    quiet = {"HF_HUB_OFFLINE": "1", "VLLM_NO_USAGE_STATS": "1", "TRITON_CACHE_DIR": str(scratch)}
    first_rank = {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": str(layout.workers)}  # for the external launcher
    env = {**context.probe_env(process=layout.process), **caches, **quiet, **first_rank}
    result = context.probe("vllm_layout", arguments, context.deadline.within(240, share=0.8), env)
    errors = [event["message"] for event in result.events if event["event"] == "refused"]
    refusal = next((text for text in errors if _REFUSAL.search(text) and not _TOO_FEW_GPUS.search(text)), None)
    if refusal:
        return Answer(False, one_line(refusal))
    if result.last("accepted"):
        return Answer(True)
    return Answer(None, one_line(result.problem or errors[-1], 120))


def _stand_in_config(layout: Layout) -> dict[str, object]:
    """A Llama that any TP and PP divide. It needs no weights."""
    return {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "num_attention_heads": layout.tp,
        "hidden_size": 64 * layout.tp,
        "intermediate_size": 128 * layout.tp,
        "num_hidden_layers": layout.pp,
        "vocab_size": 256,
        "max_position_embeddings": 256,
        "torch_dtype": "float16",
    }

"""A tiny random Llama, written without torch: importing that would take longer than all the rest."""

import json
import math
import random
import struct
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

HEAD_SIZE = 64
CONTEXT = 128
# The one weight that every build computes from as it was loaded: on a CPU, linear layers use a packed copy.
NORM = "model.norm.weight"
# bfloat16, low byte first. The four high bytes give values of either sign between 1/128 and 1/8.
_ONE, _TWO = b"\x80\x3f", b"\x00\x40"
_SMALL = b"\x3c\x3d\xbc\xbd" * 64

Shapes = Mapping[str, tuple[int, ...]]


@dataclass(frozen=True)
class TinyModel:
    """A model on disk. `original` and `changed` are whole checkpoints that differ in NORM alone."""

    folder: Path
    shapes: Shapes
    original: Path
    changed: Path


def write_tiny_model(folder: Path, tp: int = 1, pp: int = 1) -> TinyModel:
    """Write the model and its tokenizer, sized so that this layout divides it."""
    heads, layers = math.lcm(2, tp), max(2, pp)
    hidden = heads * HEAD_SIZE
    vocabulary = 2 * hidden
    config = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "torch_dtype": "bfloat16",
        "vocab_size": vocabulary,
        "hidden_size": hidden,
        "intermediate_size": hidden,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": heads,
        "max_position_embeddings": CONTEXT,
        "tie_word_embeddings": False,
        "bos_token_id": 1,
        "eos_token_id": 2,
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in {"config.json": config, **_tokenizer_files(vocabulary)}.items():
        (folder / name).write_text(json.dumps(content))
    # Not named .safetensors, or a server would load it too.
    model = TinyModel(folder, _shapes(hidden, layers, vocabulary), folder / "model.safetensors", folder / "changed")
    chance = random.Random(0)
    values = {name: _values(shape, chance) for name, shape in model.shapes.items()}
    _write_safetensors(model.original, model.shapes, values)
    _write_safetensors(model.changed, model.shapes, {**values, NORM: _TWO * hidden})
    return model


def _shapes(hidden: int, layers: int, vocabulary: int) -> Shapes:
    shapes = {
        "model.embed_tokens.weight": (vocabulary, hidden),
        NORM: (hidden,),
        "lm_head.weight": (vocabulary, hidden),
    }
    for layer in range(layers):
        for linear in ("self_attn.q", "self_attn.k", "self_attn.v", "self_attn.o", "mlp.gate", "mlp.up", "mlp.down"):
            shapes[f"model.layers.{layer}.{linear}_proj.weight"] = (hidden, hidden)
        for norm in ("input", "post_attention"):
            shapes[f"model.layers.{layer}.{norm}_layernorm.weight"] = (hidden,)
    return shapes


def _values(shape: tuple[int, ...], chance: random.Random) -> bytes:
    if len(shape) == 1:
        return _ONE * shape[0]
    values = bytearray(chance.randbytes(2 * math.prod(shape)))
    values[1::2] = values[1::2].translate(_SMALL)
    return bytes(values)


def _write_safetensors(path: Path, shapes: Shapes, values: Mapping[str, bytes]) -> None:
    index: dict[str, object] = {"__metadata__": {"format": "pt"}}
    offset = 0
    for name, data in values.items():
        index[name] = {"dtype": "BF16", "shape": shapes[name], "data_offsets": [offset, offset + len(data)]}
        offset += len(data)
    header = json.dumps(index).encode()
    header += b" " * (-len(header) % 8)
    path.write_bytes(b"".join([struct.pack("<Q", len(header)), header, *values.values()]))


def _tokenizer_files(vocabulary: int) -> dict[str, object]:
    """One word for each token, for the servers that cannot start without a tokenizer."""
    words = {f"t{token}": token for token in range(vocabulary)}
    return {
        "tokenizer.json": {
            "version": "1.0",
            "added_tokens": [],
            "pre_tokenizer": {"type": "Whitespace"},
            "model": {"type": "WordLevel", "vocab": words, "unk_token": "t0"},
        },
        "tokenizer_config.json": {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "unk_token": "t0",
            "pad_token": "t0",
            "bos_token": "t1",
            "eos_token": "t2",
        },
    }

import json
import os

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from rldoctor.models import Model, find_model, tensor_parallel_problem, tensor_parallel_sizes
from rldoctor.models.config import Config
from rldoctor.models.parameters import FAMILIES
from rldoctor_checks.memory.phases import least_bytes_per_gpu
from tests.rigs.sizing import LLAMA_8B, LLAMA_70B, QWEN_30B_MOE, QWEN_HALF_B, engine, process, save_model, training


def model_with(folder, config):
    return find_model(save_model(folder, config), None, {})


@pytest.mark.parametrize(
    ("config", "parameters"),
    [
        (QWEN_HALF_B, 494_032_768),
        (LLAMA_8B, 8_030_261_248),
        (LLAMA_70B, 70_553_706_496),
        (QWEN_30B_MOE, 30_532_122_624),
    ],
)
def test_published_sizes(tmp_path, config, parameters):
    assert model_with(tmp_path, config).parameters == parameters


def test_relative_path_starts_at_the_process_folder(tmp_path):
    save_model(tmp_path / "modèles" / "m", QWEN_HALF_B)
    assert find_model("modèles/m", str(tmp_path), {}).heads == 14
    assert find_model("~/modèles/m", "/", {"HOME": str(tmp_path)}).heads == 14
    assert find_model("modèles/m", "/", {}) is None


@pytest.mark.parametrize(
    ("variable", "below"), [("HF_HUB_CACHE", "."), ("HF_HOME", "hub"), ("HOME", ".cache/huggingface/hub")]
)
def test_hub_cache_gives_the_main_revision(tmp_path, variable, below):
    repository = tmp_path / below / "models--org--name"
    save_model(repository / "snapshots" / "old", LLAMA_8B)
    save_model(repository / "snapshots" / "new", QWEN_HALF_B)
    assert find_model("org/name", "/", {variable: str(tmp_path)}) is None
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text("new")
    assert find_model("org/name", "/", {variable: str(tmp_path)}).heads == 14


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_config_as_windows_saves_it(tmp_path, encoding):
    (tmp_path / "config.json").write_text(json.dumps(LLAMA_8B, indent=1), encoding=encoding, newline="\r\n")
    assert find_model(str(tmp_path), None, {}).parameters == 8_030_261_248


@pytest.mark.parametrize("text", ["", "[1]", "{", "[" * 100_000], ids=["empty", "list", "cut", "deep"])
def test_unreadable_config(tmp_path, text):
    (tmp_path / "config.json").write_text(text)
    assert find_model(str(tmp_path), None, {}) is None


def test_names_and_files_that_are_no_model(tmp_path):
    os.mkfifo(tmp_path / "config.json")
    assert [find_model(name, None, {}) for name in (str(tmp_path), "", "a\0b", "x" * 5000)] == [None] * 4


def test_multimodal_model_is_read_from_its_text_section(tmp_path):
    model = model_with(tmp_path, {"model_type": "llava", "torch_dtype": "bfloat16", "text_config": LLAMA_8B})
    assert (model.heads, model.kv_heads, model.layers, model.dtype) == (32, 8, 32, "bfloat16")
    assert model.parameters == 8_030_261_248


@pytest.mark.parametrize(
    ("rope", "default", "limit"),
    [
        (None, 32768, 32768),
        ({"rope_type": "llama3", "factor": 8.0}, 32768, 32768),
        ({"type": "linear", "factor": 2}, 65536, 65536),
        ({"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32768}, 32768, 131072),
    ],
)
def test_context_under_rope_scaling(tmp_path, rope, default, limit):
    model = model_with(tmp_path, {**QWEN_HALF_B, "rope_scaling": rope})
    assert (model.default_context, model.context_limit) == (default, limit)


def test_unknown_architecture_is_sized_from_its_safetensors(tmp_path):
    config = {**QWEN_HALF_B, "model_type": "novel"}
    assert model_with(tmp_path, config).parameters is None
    (tmp_path / "model.safetensors").write_text("version 1 of a Git LFS pointer")
    assert model_with(tmp_path, config).parameters is None
    header = json.dumps({"__metadata__": {}, "w": {"shape": [30, 7], "data_offsets": [0, 420]}}).encode()
    (tmp_path / "model.safetensors").write_bytes(len(header).to_bytes(8, "little") + header)
    assert model_with(tmp_path, config).parameters == 210
    index = {"metadata": {"total_parameters": 999}, "weight_map": {"w": "not-downloaded.safetensors"}}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))
    assert model_with(tmp_path, config).parameters == 999


def test_tensor_parallel_sizes(tmp_path):
    model = model_with(tmp_path, QWEN_HALF_B)
    assert tensor_parallel_sizes(model) == [1, 2, 14]
    assert "14 attention heads" in tensor_parallel_problem(model, 4)
    assert "2 key-value heads" in tensor_parallel_problem(model, 7)


KEYS = [*QWEN_30B_MOE, "rope_scaling", "text_config", "quantization_config", "layer_types", "kv_lora_rank", "factor"]
JUNK = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(list(FAMILIES)),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=2),
    max_leaves=3,
)


@settings(derandomize=True, max_examples=100, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.dictionaries(st.sampled_from(KEYS), JUNK, max_size=3))
def test_any_values_give_sizes_or_unknowns(tmp_path, changes):
    model = Model("m", tmp_path, Config({**QWEN_30B_MOE, **changes}))
    job = process("trl", gpus=2, engine=engine(max_model_len=99), training=training(critic=True))
    sizes = [model.heads, model.kv_heads, model.parameters, model.context_limit, least_bytes_per_gpu(job, model)]
    assert all(size is None or (isinstance(size, int) and size >= 0) for size in sizes)

"""Our counts and verdicts beside those of real transformers and vLLM, which are imported once for all of them."""

import itertools
import json
import random
import subprocess
from pathlib import Path

import pytest

from rldoctor.models import find_model
from rldoctor.models.parameters import FAMILIES
from rldoctor_checks import executor
from tests.rigs.doctor import check, clean_env, job_python
from tests.rigs.sizing import LLAMA_8B, QWEN_30B_MOE, QWEN_HALF_B, engine, judge, process, save_model, shape

pytestmark = [pytest.mark.live, pytest.mark.slow]


def generated(kind, seed):
    """Odd sizes, so that no two terms of the count can be mistaken for each other."""
    chance = random.Random(f"{kind}{seed}")
    family, heads = FAMILIES[kind], chance.choice([4, 8])
    hidden, layers, vocabulary = heads * chance.choice([16, 24]), chance.randint(3, 5), chance.randint(300, 900)
    config = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    if seed:  # the first of each kind leaves these to the class's defaults
        config |= {key: chance.random() < 0.5 for key in ("tie_word_embeddings", "attention_bias")}
    if kind == "gpt2":
        sizes = {"n_layer": layers, "n_embd": hidden, "n_head": heads, "n_positions": 77, "vocab_size": vocabulary}
        return {**config, **sizes, "model_type": kind}
    kv_heads = heads if kind == "gpt_neox" or family.latent_attention else heads // 2
    config |= shape(kind, layers, hidden, chance.randint(100, 300), heads, kv_heads, vocabulary, 512)
    if family.experts == "mixtral":
        config |= {"num_local_experts": 5}
    if family.experts == "qwen":
        config |= {
            "num_experts": 9,
            "moe_intermediate_size": 34,
            "decoder_sparse_step": seed + 1,
            "mlp_only_layers": [0],
        }
    if kind == "qwen2_moe":
        config |= {"shared_expert_intermediate_size": 58}
    if family.latent_attention:
        config |= {"kv_lora_rank": 22, "qk_nope_head_dim": 12, "qk_rope_head_dim": 8, "v_head_dim": 14}
        config |= {"q_lora_rank": 26 if seed else None, "first_k_dense_replace": seed, "moe_intermediate_size": 34}
        config |= {"n_routed_experts": 8, "n_shared_experts": 2, "num_experts_per_tok": 2}
    elif kind == "ministral" or (seed == 2 and kind not in ("gpt_neox", "phi")):
        config |= {"head_dim": 40}
    return config


COUNTED = {f"{kind}-{seed}": generated(kind, seed) for kind in FAMILIES for seed in range(3)}
COUNTED |= {"qwen2.5-0.5b": QWEN_HALF_B, "llama-3.1-8b": LLAMA_8B, "qwen3-30b-a3b": QWEN_30B_MOE}


def multimodal(kind, text_kind, **tower):
    text = shape(text_kind, 2, 1024, 512, 8, 2, 1000, 512, head_dim=128, tie_word_embeddings=False, pad_token_id=0)
    return {"model_type": kind, "tie_word_embeddings": False, "text_config": text, "vision_config": tower}


QWEN_TOWER = {"depth": 24, "hidden_size": 1280, "intermediate_size": 3420, "out_hidden_size": 1024}
SIGLIP = {"model_type": "siglip_vision_model", "num_hidden_layers": 27, "hidden_size": 1152, "intermediate_size": 4304}
TOWERS = {
    "qwen2-vl": multimodal("qwen2_vl", "qwen2_vl_text", hidden_size=1024),
    "qwen2.5-vl": multimodal("qwen2_5_vl", "qwen2_5_vl_text", **QWEN_TOWER),
    "qwen3-vl": multimodal("qwen3_vl", "qwen3_vl_text", **QWEN_TOWER, deepstack_visual_indexes=[5, 11, 17]),
    "gemma3": multimodal("gemma3", "gemma3_text", **SIGLIP, num_attention_heads=16, vision_use_head=False),
}
LLAMA = shape("llama", 4, 384, 768, 6, 6, 256, 1024, architectures=["LlamaForCausalLM"])
SCALED = {
    "plain": LLAMA,
    "linear": {**LLAMA, "rope_scaling": {"rope_type": "linear", "factor": 2.0}},
    "dynamic": {**LLAMA, "rope_parameters": {"rope_type": "dynamic", "factor": 3.0, "rope_theta": 1e4}},
    "yarn": {**LLAMA, "rope_scaling": {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 1024}},
}
SERVED = {"llama": LLAMA, "bert": shape("bert", 4, 384, 768, 6, 6, 256, 512, architectures=["BertForMaskedLM"])}
LAYOUTS = [
    *itertools.product(["llama"], [1, 2, 4], [1, 2], [None, "mp", "ray", "uni", "rey"]),
    ("llama", 1, 2, "vllm.v1.executor.multiproc_executor.MultiprocExecutor"),
    ("llama", 2, 1, "vllm.v1.executor.multiproc_executor.MultiprocExecutor"),
    ("bert", 1, 1, "mp"),
    ("bert", 1, 2, "mp"),
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    for name, config in (COUNTED | TOWERS | SCALED | SERVED).items():
        save_model(root / name, config)
    return root


@pytest.fixture(scope="module")
def real(folder):
    questions = {name: ["parameters", str(folder / name)] for name in COUNTED}
    questions |= {name: ["multimodal_parameters", str(folder / name)] for name in TOWERS}
    questions |= {name: ["default_context", str(folder / name)] for name in SCALED}
    questions |= {str(layout): ["accepts", str(folder / layout[0]), *layout[1:]] for layout in LAYOUTS}
    (folder / "questions").write_text(json.dumps(questions))
    command = [job_python(), Path(__file__).with_name("real_packages.py"), folder / "questions", folder / "answers"]
    done = subprocess.run(command, env=clean_env(HOME=folder, HF_HUB_OFFLINE=1), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return json.loads((folder / "answers").read_text())


def test_parameter_counts_match_the_meta_device(folder, real):
    ours = {name: find_model(name, str(folder), {}).parameters for name in COUNTED}
    assert ours == {name: real[name] for name in COUNTED}


def test_vision_towers_are_counted_to_within_two_percent(folder, real):
    ours = {name: find_model(name, str(folder), {}).parameters for name in TOWERS}
    assert ours == pytest.approx({name: real[name] for name in TOWERS}, rel=0.02)


def test_contexts_match_vllm(folder, real):
    ours = {name: find_model(name, str(folder), {}).default_context for name in SCALED}
    assert ours == {name: real[name] for name in SCALED}


def test_static_verdicts_match_vllm_s_argument_checks(folder, real):
    (site,) = Path(job_python()).parent.parent.glob("lib/python*/site-packages")

    def accepted(model, tp, pp, name):
        job = process(None, str(folder / model), engine=engine(tp=tp, pp=pp, executor=name))
        return judge(executor.check, site, job).status != "fail"

    ours = {str(layout): accepted(*layout) for layout in LAYOUTS}
    assert ours == {name: real[name] for name in ours}
    assert set(ours.values()) == {True, False}


def test_full_level_on_a_real_environment(tmp_path):
    layout = ["--pp", 2, "--executor", "uni"]
    run = check("--only", "packages,executor", "--python", job_python(), *layout, env={"HOME": tmp_path})
    packages = run.check("packages")
    assert (packages["status"], packages["imported"]) == ("pass", ["ray", "torch", "vllm"])
    (finding,) = run.check("executor")["findings"]
    assert (finding["severity"], finding["cause"]) == ("fail", "pp-executor-unsupported")
    assert "NotImplementedError: Pipeline Parallelism" in finding["evidence"][0]["text"]
    assert not list(tmp_path.iterdir())

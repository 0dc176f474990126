import json

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from rldoctor.job.training import Padding, Pass, Work
from rldoctor.job.values import Origin
from rldoctor.models import model_of
from rldoctor_checks.memory import check
from rldoctor_checks.memory.phases import least_bytes_per_gpu
from tests.rigs import doctor
from tests.rigs.nvml import Card, gpu_machine
from tests.rigs.sizing import (
    GIB,
    LLAMA_8B,
    LLAMA_70B,
    LLAMA_405B,
    QWEN_30B_MOE,
    QWEN_HALF_B,
    cards,
    engine,
    install,
    judge,
    pasted,
    process,
    save_model,
    stated,
    training,
    unknown,
    verdicts,
)

OOM, TIGHT = [("fail", "gpu-oom")], [("warn", "gpu-oom")]
NO_CACHE, LITTLE_CACHE = [("fail", "kv-cache-too-small")], [("warn", "kv-cache-too-small")]


@pytest.fixture
def run(tmp_path):
    def run(framework, config, gib=80, vllm="0.24.0", machine=None, mid_job=False, **fields):
        if not any(tmp_path.glob("vllm-*")):
            install(tmp_path, "vllm", vllm)
        job = process(framework, save_model(tmp_path / "model", config), **fields)
        return judge(check, tmp_path, job, gpus=machine, mid_job=mid_job, gpu_memory=None if machine else gib * GIB)

    return run


@pytest.mark.parametrize(
    ("settings", "bytes_per_parameter"),
    [
        ({"sharding": "none", "fp32_optimizer": False}, 8),
        ({"sharding": "none", "dtype": "float32"}, 16),
        ({"sharding": "zero1"}, 4 + 12 / 8),
        ({"sharding": "zero2"}, 2 + 14 / 8),
        ({}, 16 / 8),
        ({"optimizer": "adamw_8bit", "fp32_optimizer": False}, 6 / 8),
        ({"offload_optimizer": True}, 2 / 8),
        ({"offload_optimizer": True, "offload_params": True}, 0),
        ({"offload_optimizer": unknown("x")}, 2 / 8),
        ({"sharding": "none", "fp32_optimizer": False, "offload_params": None, "offload_optimizer": None}, 8),
        ({"sharding": "zero2", "reference": True}, 4 + 14 / 8),
        ({"sharding": "none", "lora_rank": 8, "reference": True}, 2),
        ({"sharding": "none", "lora_rank": 8, "quantized_bits": 4}, 0.5),
        ({"critic": True}, (16 + 14 * 0.9346) / 8),
        ({"critic": True, "critic_model": "a/smaller-one"}, 16 / 8),
    ],
)
def test_training_lower_bound_on_eight_gpus(tmp_path, settings, bytes_per_parameter):
    job = process("trl", save_model(tmp_path, LLAMA_8B), gpus=8, training=training(**settings))
    model = model_of(job)
    assert least_bytes_per_gpu(job, model) / model.parameters == pytest.approx(bytes_per_parameter, abs=0.01)


@pytest.mark.parametrize(
    ("config", "gib", "settings", "expected"),
    [
        (LLAMA_70B, 80, {}, OOM),
        (LLAMA_70B, 80, {"tp": 2}, []),
        (LLAMA_70B, 80, {"pp": 2}, []),
        (LLAMA_70B, 80, {"quantization": "awq"}, []),
        ({**LLAMA_70B, "quantization_config": {"quant_method": "gptq", "bits": 4}}, 80, {}, []),
        (LLAMA_70B, 80, {"unmodelled": (Origin("--cpu-offload-gb"),)}, TIGHT),
        (LLAMA_70B, 80, {"tp": 2, "memory_utilization": 0.5}, NO_CACHE),
        (LLAMA_8B, 24, {}, NO_CACHE),
        (LLAMA_8B, 24, {"max_model_len": 8192}, []),
        (LLAMA_8B, 24, {"max_model_len": 49152}, LITTLE_CACHE),
        (LLAMA_8B, 24, {"max_model_len": 65536, "kv_cache_dtype": "fp8"}, []),
        (LLAMA_8B, 24, {"max_model_len": unknown("--max-model-len")}, []),
        (LLAMA_8B, 24, {"max_model_len": -1}, []),
        (LLAMA_8B, 24, {"kind": "sglang"}, []),
        ({**LLAMA_8B, "model_type": "mistral", "sliding_window": 4096}, 24, {}, []),
        (QWEN_30B_MOE, 40, {}, OOM),
        (QWEN_30B_MOE, 40, {"dp": 4}, []),
    ],
)
def test_server(run, config, gib, settings, expected):
    assert verdicts(run("vllm", config, gib, engine=engine(**settings))) == expected


def test_the_printed_context_fits(run):
    (line,) = pasted(run("vllm", LLAMA_8B, 24, engine=engine()).findings[0])
    flag, tokens = line.split()
    assert flag == "--max-model-len"
    assert run("vllm", LLAMA_8B, 24, engine=engine(max_model_len=int(tokens))).status == "pass"
    assert run("vllm", LLAMA_8B, 24, engine=engine(max_model_len=int(tokens) + 1024)).status == "warn"


def test_pp_across_nodes_is_advised_only_where_the_framework_has_it(run):
    (served,) = run("vllm", LLAMA_405B, engine=engine(tp=8)).findings
    assert pasted(served) == ["--its-tp 8", "--pipeline-parallel-size 2", "--distributed-executor-backend ray"]
    (trained,) = run(
        "verl", LLAMA_405B, gpus=8, nodes=4, engine=engine(tp=8, colocated=True, memory_utilization=0.8)
    ).findings
    assert pasted(trained) == ["--its-tp 16"]


def test_training_that_cannot_fit_and_its_remedy(run):
    outcome = run("trl", LLAMA_8B, 40, gpus=4, training=training(sharding="zero1", edits={"sharding": ("--stage 3",)}))
    assert verdicts(outcome) == OOM
    assert pasted(outcome.findings[0]) == ["--stage 3"]
    assert run("trl", LLAMA_8B, 40, gpus=4, training=training()).status == "pass"
    assert verdicts(run("trl", LLAMA_8B, 32, gpus=4, training=training())) == TIGHT


def test_an_engine_that_stays_awake_adds_to_training(run):
    def colocated(share, sleeps):
        rollout = engine(colocated=True, memory_utilization=share, sleep_mode=sleeps, max_model_len=2048)
        return run("trl", LLAMA_8B, gpus=2, engine=rollout, training=training(lora_rank=16, sharding="none"))

    assert colocated(0.3, False).status == "pass"
    assert verdicts(colocated(0.8, False)) == TIGHT
    assert colocated(0.7, True).status == "pass"
    rollout = engine(colocated=True, memory_utilization=0.3, sleep_mode=False)
    assert verdicts(run("trl", LLAMA_8B, gpus=2, engine=rollout, training=training(reference=True))) == OOM


@pytest.mark.parametrize(
    ("vllm", "used", "share", "expected"),
    [
        ("0.9.0", 20, None, []),
        ("0.9.1", 20, None, [("fail", "gpu-occupied")]),
        ("0.9.1", 20, 0.7, []),
        ("0.19.1", 7.4, None, []),
        ("0.20.0", 7.4, None, [("fail", "gpu-occupied")]),
        ("0.33.0", 0.4, None, []),
        ("0.34.0", 20, 0.9, []),
        ("0.34.0", 79.5, 0.9, [("fail", "gpu-occupied")]),
    ],
)
def test_start_up_test_of_free_memory(run, vllm, used, share, expected):
    rollout = engine(tp=2, memory_utilization=share)
    assert verdicts(run("vllm", QWEN_HALF_B, vllm=vllm, machine=cards(0, used, 79), gpus=2, engine=rollout)) == expected


def test_memory_in_use_may_be_the_running_job_s_own(run):
    assert run("vllm", QWEN_HALF_B, machine=cards(75), mid_job=True, gpus=1, engine=engine()).status == "pass"


def test_a_job_described_by_flags_fails_only_on_its_weights(run):
    assert verdicts(run(None, LLAMA_70B)) == OOM
    assert run(None, LLAMA_70B, gpus=4).status == "pass"
    assert run(None, LLAMA_70B, machine=cards(0, 0, 0, 0)).status == "pass"
    assert verdicts(run(None, LLAMA_8B, 24)) == LITTLE_CACHE


def test_what_cannot_be_sized_is_a_skip_that_says_why(run, tmp_path):
    skips = {
        "--model": judge(check, tmp_path, process(None)),
        "no readable config.json": judge(check, tmp_path, process("vllm", "org/absent", engine=engine())),
        "can't be sized": run("vllm", {"model_type": "novel"}, engine=engine()),
        "not known": run("trl", LLAMA_70B, gpus=unknown("--num_processes"), training=training()),
        "--gpu-memory": run("vllm", LLAMA_70B, 0, engine=engine()),
    }
    for why, outcome in skips.items():
        assert (outcome.status, why in outcome.summary) == ("skip", True)


def test_bars_and_figures(run):
    outcome = run("verl", LLAMA_405B, gpus=1, engine=engine(colocated=True), training=training(critic=True))
    assert all(line.isascii() and len(line) <= 76 for line in outcome.details)
    assert {"load", "training", "weights", "optimiser", "critic", "KV", "free"} <= {
        line.split()[0] for line in outcome.details
    }
    (budget,) = json.loads(json.dumps(outcome.data))["budgets"]
    assert budget["phases"][0]["parts"][0] == {
        "name": "weights",
        "least": 2 * budget["parameters"],
        "likely": 2 * budget["parameters"],
    }


def any_of(*values):
    return st.sampled_from([None, unknown("--x"), *values])


NUMBERS = any_of(-1, 0, 1, 2, 8, 4096, 10**400)
ENGINES = st.builds(
    engine,
    **dict.fromkeys(("tp", "pp", "dp", "max_model_len"), NUMBERS),
    memory_utilization=any_of(0.0, 0.3, 1.0, 90.0, float("nan")),
    sleep_mode=any_of(True, False),
    colocated=st.booleans(),
)
SIZES = NUMBERS.map(lambda number: stated("size", number))
PASSES = st.builds(
    Pass,
    st.sampled_from(Work),
    SIZES,
    st.none() | SIZES,
    st.booleans(),
    st.sampled_from([None, -8, 1, 512, 10**400]),
    st.lists(SIZES.filter(bool), max_size=2).map(tuple),
    st.sampled_from(Padding),
)
TRAININGS = st.builds(
    training,
    **dict.fromkeys(("shard_gpus", "lora_rank", "quantized_bits"), NUMBERS),
    **dict.fromkeys(("offload_params", "offload_optimizer", "reference", "critic"), any_of(True, False)),
    **dict.fromkeys(("prompt_tokens", "response_tokens", "sequence_parallel"), NUMBERS),
    sharding=any_of("none", "zero2", "megatron"),
    passes=st.tuples(PASSES),
)


@pytest.mark.slow
@settings(
    derandomize=True, max_examples=120, phases=[Phase.generate], deadline=None, suppress_health_check=list(HealthCheck)
)
@given(st.sampled_from([None, "trl", "verl", "vllm"]), ENGINES, st.none() | TRAININGS, NUMBERS, NUMBERS)
def test_any_settings_give_a_sound_budget(run, framework, rollout, trained, gpus, nodes):
    outcome = run(framework, LLAMA_8B, engine=rollout, training=trained, gpus=gpus, nodes=nodes)
    parts = [
        part for budget in outcome.data.get("budgets", ()) for phase in budget["phases"] for part in phase["parts"]
    ]
    assert all(0 <= part["least"] <= part["likely"] for part in parts)
    assert all(finding.fix and finding.evidence for finding in outcome.findings)


@pytest.mark.slow
def test_an_occupied_card_through_nvml_and_the_printed_fix(tmp_path):
    python, model = doctor.python_with(tmp_path / "env", vllm="0.24.0"), save_model(tmp_path / "m", QWEN_HALF_B)

    def serve(*flags, level="quick"):
        command = ["--only", "memory", "--level", level, "--python", python, "--", "vllm", "serve", model, *flags]
        return doctor.check(*command, env=gpu_machine(Card(used_gib=30))).check("memory")

    (finding,) = serve()["findings"]
    assert (finding["severity"], finding["cause"]) == ("fail", "gpu-occupied")
    assert serve(*finding["fix"].splitlines()[-1].split())["status"] == "pass"
    assert serve(level="static")["status"] == "skip"

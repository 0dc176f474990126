"""The three checks on scripts, read as the command reads them."""

import json

import pytest

from rldoctor_checks import executor, memory, packages
from tests.rigs.sizing import LLAMA_8B, LLAMA_70B, install, judge_script, pasted, save_model, verdicts

TRL = "-m trl.scripts.grpo --output_dir out --model_name_or_path"
VERL = "python -m verl.trainer.main_ppo actor_rollout_ref.rollout.name=vllm actor_rollout_ref.model.path"
BROKEN, RISKY = [("fail", "package-mismatch")], [("warn", "package-mismatch")]


@pytest.fixture
def run(tmp_path):
    save_model(tmp_path / "8b", LLAMA_8B)
    save_model(tmp_path / "70b", LLAMA_70B)

    def outcome(module, text, versions="trl=0.23.0 verl=0.6.1 vllm=0.11.0", gib=80):
        return judge_script(module.check, tmp_path, text, versions, gib)

    return outcome


@pytest.mark.parametrize(
    ("launcher", "program", "gib"),
    [
        ("accelerate launch --num_processes 8", f"{TRL} 8b", 40),
        ("accelerate launch --num_processes 2 --use_fsdp", f"{TRL} 8b", 24),
        (
            "accelerate launch --num_processes 2 --use_deepspeed --zero_stage 3",
            f"{TRL} 70b --use_vllm --vllm_mode colocate",
            80,
        ),
        ("", f"{VERL}=70b trainer.n_gpus_per_node=2 critic.model.path=70b", 80),
        ("", "vllm serve 70b", 24),
        ("", "python -m sglang.launch_server --model-path 70b", 80),
        ("", "vllm serve 8b --max-model-len 8192 --kv-cache-memory-bytes 512M", 80),
    ],
)
def test_a_job_fits_once_its_fix_is_pasted(run, launcher, program, gib):
    before = run(memory, f"{launcher} {program}", gib=gib)
    assert before.status == "fail"
    for line in (line for finding in before.findings for line in pasted(finding)):
        flags, _, note = line.partition("#")
        if "accelerate" in note or flags.startswith("--num_"):
            launcher += f" {flags}"
        else:
            program += f" {flags}"
    assert run(memory, f"{launcher} {program}", gib=gib).status == "pass", (launcher, program)


def test_deepspeed_holds_float32_weights_in_16_bits(run):
    job = f"accelerate launch --num_processes 8 --use_deepspeed --zero_stage 2 {TRL} 8b --dtype float32"
    assert run(memory, job, gib=44).status == "pass"


def test_a_deepspeed_file_is_where_its_stage_is_changed(run, tmp_path):
    (tmp_path / "ds.json").write_text(json.dumps({"zero_optimization": {"stage": 1}}))
    (finding,) = run(memory, f"torchrun --nproc-per-node 8 {TRL} 8b --deepspeed ds.json", gib=40).findings
    assert pasted(finding)[0].startswith('"stage": 3')


@pytest.mark.parametrize(("visible", "severity"), [("0", "fail"), ("0,1,2,3", "warn")])
def test_a_lone_trl_process_may_spread_its_model(run, visible, severity):
    outcome = run(memory, f"CUDA_VISIBLE_DEVICES={visible} python {TRL} 8b", gib=40)
    assert verdicts(outcome) == [(severity, "gpu-oom")]


@pytest.mark.parametrize(("flags", "said"), [("1g", ["fail"]), ("1G", []), ("1g --hf-overrides {}", ["warn"])])
def test_a_stated_cache_is_judged_without_a_card(run, flags, said):
    outcome = run(memory, f"vllm serve 8b --max-model-len 8192 --kv-cache-memory-bytes {flags}", gib=None)
    assert verdicts(outcome) == [(severity, "kv-cache-too-small") for severity in said]


def test_a_sweep_is_summed_up_once(run):
    sweep = "for tp in 1 2 2 2; do vllm serve 8b -tp $tp --seed $RANDOM; done"
    assert run(executor, sweep).summary.count("accepts") == 1
    assert run(executor, sweep).summary.count("TP") == 2
    assert run(memory, sweep, gib=None).summary.count("--gpu-memory") == 1
    assert len(run(memory, sweep, gib=12).findings) == 2


@pytest.mark.parametrize(
    ("before", "files", "expected"),
    [
        ("", {}, BROKEN),
        ("", {"site/verl-0.9.0.dist-info/direct_url.json": '{"archive_info": {}}'}, BROKEN),
        ("", {"site/verl-0.9.0.dist-info/direct_url.json": '{"dir_info": {"editable": true}}'}, RISKY),
        ("", {"verl/__init__.py": ""}, RISKY),
        ("export PYTHONPATH=fork;", {"fork/verl/__init__.py": ""}, RISKY),
        ("pip install vllm==0.24.0;", {}, []),
    ],
)
def test_a_version_that_may_not_be_the_code_s_fails_nothing(run, tmp_path, before, files, expected):
    install(tmp_path / "site", "verl", "0.9.0")
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert verdicts(run(packages, f"{before} {VERL}=8b", "vllm=0.11.0")) == expected


PINS = {
    "transformers/dependency_versions_check.py": 'pkgs_to_check_at_runtime = [\n    "python",\n    "tokenizers",\n]\n',
    "transformers/dependency_versions_table.py": (
        'deps = {\n    "tokenizers": "tokenizers>=0.22,<0.24",\n    "rich": "rich>=99",\n}\n'
    ),
}


@pytest.mark.parametrize(
    ("versions", "flags", "fix"),
    [
        ("tokenizers=0.19.1", "", "'tokenizers<0.24,>=0.22'"),
        ("tokenizers=0.22.1 rich=1", "--report_to none", None),
        ("", "--report_to wandb", "--report_to none"),
        ("wandb=1 tensorboardX=1", "--report_to wandb tensorboard", None),
    ],
)
def test_what_transformers_insists_on(run, tmp_path, versions, flags, fix):
    install(tmp_path / "site", "transformers", "4.57.1", files=PINS)
    outcome = run(packages, f"PYTHONPATH=src python {TRL} 8b {flags}", f"trl=0.23.0 {versions}")
    assert verdicts(outcome) == (BROKEN if fix else [])
    assert all(pasted(finding)[0].endswith(fix) for finding in outcome.findings)

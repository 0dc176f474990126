"""Our verdict on generated settings, against that of TRL's config classes, vLLM's arguments and verl's validation."""

import json
import random
import shlex
import subprocess
from pathlib import Path

import pytest

from rldoctor.frameworks.verl import rules as verl_rules
from rldoctor.frameworks.verl.rules import batches as verl_batches
from rldoctor.frameworks.verl.rules import layout as verl_layout
from rldoctor.host.interpreter import Interpreter
from rldoctor.job.reading.hydra import flattened
from tests.frameworks.jobs import TRAIN_PY
from tests.rigs.doctor import clean_env, job_python

pytestmark = [pytest.mark.live, pytest.mark.slow]
A, R = "actor_rollout_ref.actor", "actor_rollout_ref.rollout"


def verl_folder(python):
    return Path(python).parents[1] / "verl"


def ask(python, package, cases, folder):
    (folder / "cases.json").write_text(json.dumps(cases))
    command = [python, Path(__file__).with_name("real_frameworks.py"), package, "cases.json", "answers.json"]
    env = clean_env(HF_HUB_OFFLINE=1, PYTHONPATH=verl_folder(python) if package == "verl" else "")
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return json.loads((folder / "answers.json").read_text())


def views(python):
    """The environment as it is, read from its files; and with its metadata alone, read from our tables."""
    (site,) = Path(python).parents[1].glob("lib/python*/site-packages")
    folders = {name: str(site / name) for name in ("trl", "transformers", "vllm")}
    folders["verl"] = str(verl_folder(python) / "verl")
    return [Interpreter(python, (3, 12), (str(site), str(verl_folder(python))), known) for known in (folders, {})]


def assert_agreement(project, python, scripts, refusals):
    files, tables = views(python)
    disagreements = []
    for number, (script, refusal) in enumerate(zip(scripts, refusals, strict=True)):
        for view in (tables, files) if number % 10 == 0 else (tables,):
            fails = project.judge(script, python=view).found("fail")
            if bool(fails) != bool(refusal):
                disagreements.append((script, refusal, [finding.message for finding in fails]))
    assert not disagreements
    assert 0.15 < sum(map(bool, refusals)) / len(refusals) < 0.85


def drawn(rng, pattern, **choices):
    """Each setting with one of its choices; None leaves it out."""
    picked = {key: rng.choice(values) for key, values in choices.items()}
    return [word for key, value in picked.items() if value is not None for word in pattern.format(key, value).split()]


def trl_case(rng):
    flags = drawn(
        rng,
        "--{} {}",
        per_device_train_batch_size=[None, 1, 2, 3, 4, 6],
        gradient_accumulation_steps=[None, 2, 3, 4],
        num_generations=[None, 1, 2, 2, 3, 4, 4, 6],
        generation_batch_size=[None, None, None, None, 12, 24, 48],
        steps_per_generation=[None, None, None, 2, 3],
        eval_strategy=[None, None, "epoch"],
        per_device_eval_batch_size=[None, 1, 6],
        num_generations_eval=[None, None, 1, 3],
    )
    odd = ["--max_prompt_length 9", "--torch_dtype auto", "--num_generation 4", "--learning-rate 1", "--seeed 1"]
    extra = rng.choice(odd).split() if rng.random() < 0.2 else []
    return [rng.choice(["GRPO", "GRPO", "RLOO"]), str(rng.randint(1, 4)), "--output_dir", "out", *flags, *extra]


@pytest.mark.parametrize("environment", ["current", "older"])
def test_trl(project, environment):
    rng, python = random.Random(1), job_python(environment)
    cases = [trl_case(rng) for _ in range(200)]
    for trainer in ("GRPO", "RLOO"):
        project.write(f"{trainer}.py", TRAIN_PY.replace("GRPO", trainer))
    answers = ask(python, "trl", cases, project.folder)
    scripts = [
        f"torchrun --nproc_per_node {ranks} {trainer}.py {shlex.join(flags)}" for trainer, ranks, *flags in cases
    ]
    assert_agreement(project, python, scripts, answers["refusals"])
    assert_all_flags_are_taken(project, python, "python GRPO.py", answers["keys"])


def assert_all_flags_are_taken(project, python, command, flags):
    words = " ".join(f"{flag} 1" for flag in flags if flag.startswith("--") and flag not in ("--help", "--config"))
    for view in views(python):
        (process,) = project.judge(f"{command} {words}", python=view).job.processes
        assert len(process.settings.given) > 100
        assert not process.settings.refusals


def vllm_case(rng):
    flags = drawn(
        rng,
        "--{} {}",
        # vLLM meets 3, which divides the heads and not the key-value heads, only as it builds the model.
        **{"tensor-parallel-size": [None, 2, 4, 5, 6, 8, 12]},
        **{"max-model-len": [None, None, 2048, 4096, 4097, "4k", "4K", "5k", 16384]},
        **{"gpu-memory-utilization": [None, None, None, 0.5, 1, 90]},
    )
    odd = ["--swap-space 4", "--max_num_seqs 8", "--no-enable-prefix-caching", "--tensor-paralel-size 1", "-tp=2"]
    extra = rng.choice(odd).split() if rng.random() < 0.3 else []
    return [rng.choice(["models/small", "models/small", "models/scaled"]), *flags, *extra]


def test_vllm(project):
    rng, python = random.Random(2), job_python()
    project.model("models/scaled", rope_scaling={"rope_type": "linear", "factor": 2.0})
    cases = [vllm_case(rng) for _ in range(40)]
    answers = ask(python, "vllm", cases, project.folder)
    assert_agreement(project, python, [f"vllm serve {shlex.join(case)}" for case in cases], answers["refusals"])
    assert_all_flags_are_taken(project, python, "vllm serve m", answers["keys"])


def verl_case(rng):
    engine = rng.choice(["dp", "dp", "megatron"])
    parallel = "megatron.tensor_model_parallel_size" if engine == "megatron" else "ulysses_sequence_parallel_size"
    dynamic = rng.random() < 0.25
    choices = {
        "trainer.n_gpus_per_node": [None, 2, 4, 4, 6],
        "data.train_batch_size": [None, 96, 96, 192, 20],
        "algorithm.adv_estimator": ["grpo", "grpo", "grpo", None],
        "actor_rollout_ref.model.use_remove_padding": [None, None, None, False],
        f"{A}.{parallel}": [None, None, 2],
        f"{A}.use_dynamic_bsz": [dynamic or None],
        f"{A}.use_kl_loss": [None, None, True],
        f"{A}.ppo_mini_batch_size": [None, 16, 16, 32, 48, 48],
        f"{A}.ppo_micro_batch_size": [*[None] * 9, 8],
        f"{A}.ppo_micro_batch_size_per_gpu": [None, *[1, 2, 4] * 4],
        f"{R}.n": [None, 3, 4],
        f"{R}.mode": [*[None] * 15, "sync"],
        f"{R}.log_prob_micro_batch_size_per_gpu": [None, *[4] * 12],
        "actor_rollout_ref.ref.log_prob_micro_batch_size_per_gpu": [None, 4, 4, 4],
        "critic.ppo_micro_batch_size_per_gpu": [None, 2, 2, 2],
    }
    odd = ["data.batch_size=8", "+data.batch_size=8", "+data.shuffle=False", "++data.shuffle=False", "+data.seed=1"]
    extra = [rng.choice(odd)] if rng.random() < 0.25 else []
    return [f"model_engine={engine}", f"{R}.name=vllm", *drawn(rng, "{}={}", **choices), *extra]


def test_verl(project, monkeypatch):
    later = (verl_layout.rollout_layout, verl_batches.mini_batch_over_gpus)  # what verl's workers meet after it
    monkeypatch.setattr(verl_rules, "RULES", [rule for rule in verl_rules.RULES if rule.judge not in later])
    rng, python = random.Random(3), job_python()
    cases = [verl_case(rng) for _ in range(60)]
    answers = ask(python, "verl", cases, project.folder)
    scripts = [f"python -m verl.trainer.main_ppo {shlex.join(case)}" for case in cases]
    assert_agreement(project, python, scripts, answers["refusals"])

    composed = {".".join(path): value for path, value in flattened(answers["keys"])}
    for view in views(python):
        settings = project.judge("python -m verl.trainer.main_ppo", python=view).job.processes[0].settings
        assert composed.keys() == {*settings.defaults, *settings.given} - {
            key for key in settings.defaults if any(name.startswith(f"{key}.") for name in composed)
        }
        whole = {key: value for key, value in composed.items() if isinstance(value, int)}
        assert {key: settings.defaults[key] for key in whole} == whole

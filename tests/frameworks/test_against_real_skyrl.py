"""Our verdict on generated settings, and our reading of each traceback, against SkyRL's own validation."""

import json
import random
import subprocess
from pathlib import Path

import pytest

from rldoctor.host.interpreter import Interpreter
from rldoctor.logs import explain_text
from tests.frameworks.test_skyrl import A, E, M, P
from tests.rehearsal.ray_projects import TYPED_DICT, overlays
from tests.rigs.doctor import clean_env, job_python

pytestmark = [pytest.mark.live, pytest.mark.slow]
ODDITIES = (
    *("trainer.epoch=1", "+trainer.epochs=1", "generator.backend=vllm", f"{E}.engine_init_kwargs.seed=1"),
    *(f"{A}.advantage_estimator={name}" for name in ("gae", "rloo", "ppo")),
    *(f"{A}.policy_loss_type={name}" for name in ("gspo", "gpso")),
    *(f"{A}.loss_reduction={name}" for name in ("sequence_mean", "seq_mean_token_sum_norm", "mean")),
    *(f"{A}.use_kl_in_reward=true", "trainer.max_ckpts_to_keep=0", f"{E}.async_engine=true"),
    *(f"generator.max_input_length={length}" for length in (256, 512, 1024)),
    *(f"{E}.expert_parallel_size=2", f"{E}.distributed_executor_backend=mp", "trainer.critic.model.path=models/small"),
)


def case(rng):
    """What `build_models` and the workers assert later is kept right, since the validation does not reach it."""
    gpus, tp = rng.choice([2, 4, 6, 8]), rng.choice([1, 1, 2])
    settings = {
        "trainer.logger": "console",
        **{f"{P}.{role}_num_gpus_per_node": gpus for role in ("policy", "ref", "critic")},
        f"{P}.colocate_all": rng.choice(["true", "true", "false"]),
        f"{E}.num_engines": gpus // tp + (rng.random() < 0.1),
        f"{E}.tensor_parallel_size": tp,
        "trainer.train_batch_size": rng.choice([24, 48, 48, 96, 32]),
        "trainer.policy_mini_batch_size": rng.choice([1, 4, 8, 12, 24, 24, 48]),
        "trainer.critic_mini_batch_size": rng.choice([5, 8, 24]),
        "trainer.micro_train_batch_size_per_gpu": rng.choice([1, 1, 1, 2, 4]),
        "generator.n_samples_per_prompt": rng.choice([1, 4, 5, 8]),
        "generator.max_turns": rng.choice([1, 3]),
    }
    if rng.random() < 0.3:
        settings["trainer.strategy"] = "megatron"
        settings |= {f"{M}.{kind}_model_parallel_size": rng.choice([1, 1, 2, 3]) for kind in ("tensor", "pipeline")}
    else:
        settings["trainer.policy.sequence_parallel_size"] = rng.choice([1, 1, 2])
    if settings[f"{P}.colocate_all"] == "false" and rng.random() < 0.2:
        settings[f"{P}.ref_num_nodes"] = 2
    return [f"{key}={value}" for key, value in settings.items()] + rng.sample(ODDITIES, rng.choice([0, 1]))


def test_the_rules_agree_with_skyrls_validation(project):
    site, rng = overlays("skyrl-0.3"), random.Random(0)
    cases = [case(rng) for _ in range(400)]
    project.write("cases.json", json.dumps(cases))
    command = [job_python("verl"), Path(__file__).with_name("real_skyrl.py"), "cases.json", "answers.json"]
    done = subprocess.run(command, env=clean_env(PYTHONPATH=f"{site}:{TYPED_DICT}"), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    refusals = json.loads(Path("answers.json").read_text())
    files, table = (Interpreter("python", (3, 11), (site,), folders) for folders in ({"skyrl": f"{site}/skyrl"}, {}))
    disagreements = []
    for number, (arguments, refusal) in enumerate(zip(cases, refusals, strict=True)):
        script = " ".join(["python -m skyrl.train.entrypoints.main_base", *arguments])
        fails = project.judge(script, python=table if number % 10 else files).fails
        explained = explain_text(refusal).root_cause.cause if refusal else None
        if explained not in (fails or [None]):
            disagreements.append((script, refusal and refusal.splitlines()[-1], explained, fails))
    assert not disagreements
    assert 0.15 < sum(map(bool, refusals)) / len(refusals) < 0.85

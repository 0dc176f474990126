"""SkyRL's data and memory, as `check` judges them."""

import json

import pytest

import rldoctor
from tests.frameworks.test_skyrl import NEW

pytestmark = pytest.mark.slow
CHAT = [{"role": "user", "content": "1 + 1?"}]
ROW = {"prompt": CHAT, "reward_spec": {"ground_truth": "2"}}
SMALL = "trainer.train_batch_size=4 trainer.policy_mini_batch_size=4 environment.env_class=gsm8k"
QWEN_7B = {"hidden_size": 3584, "intermediate_size": 18944, "num_hidden_layers": 28, "vocab_size": 152064}


def findings(command, only, **options):
    (check,) = rldoctor.check(command, level="quick", only=only, **options).checks
    assert check.status not in ("skip", "error"), check.summary
    return [finding for finding in check.findings if finding.severity != "info"]


@pytest.mark.parametrize(
    ("rows", "causes"),
    [
        ([ROW] * 4, []),
        ([ROW] * 3, ["batch-config"]),
        ([{**ROW, "prompt": "1 + 1?"}] * 4, ["dataset-format"]),
        ([{"prompt": CHAT, "reward_model": ROW["reward_spec"]}] * 4, ["dataset-format"]),
    ],
)
def test_the_rows_are_held_to_what_skyrl_and_the_environment_read(project, rows, causes):
    project.write("rows.jsonl", "\n".join(map(json.dumps, rows)))
    found = findings(f"{NEW} {SMALL} data.train_data=[rows.jsonl]", "data")
    assert [finding.cause for finding in found] == causes


def test_memory_is_judged_and_mended_in_skyrls_keys(project):
    project.model("models/7b", **QWEN_7B, num_attention_heads=28, num_key_value_heads=4)
    command = f"{NEW} trainer.policy.model.path=models/7b"
    assert findings(command, "memory", gpu_memory=80) == []
    (large,) = findings(f"{command} trainer.micro_train_batch_size_per_gpu=160", "memory", gpu_memory=80)
    assert large.severity == "warn" and "trainer.micro_train_batch_size_per_gpu=" in large.fix
    assert "fail" in [finding.severity for finding in findings(command, "memory", gpu_memory=24)]

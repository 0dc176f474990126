"""Against the source of real verl, which says what is asked of the data and of the reward."""

import json
import subprocess

import pytest

from rldoctor.plugin import Level
from tests.inputs.projects import chat
from tests.rigs.doctor import job_python

pytestmark = pytest.mark.live
COMMAND = (
    "python -m verl.trainer.main_ppo data.train_files=train.jsonl data.val_files=train.jsonl data.train_batch_size=8 "
    "data.max_prompt_length=16 actor_rollout_ref.model.path=./model actor_rollout_ref.rollout.name=vllm"
)
OWN = "reward.custom_reward_function.path=reward.py"
REWARD = "def compute_score(data_source, solution_str, ground_truth, extra_info=None): ..."
TO_PARQUET = """\
import json, sys, pyarrow, pyarrow.parquet
pyarrow.parquet.write_table(pyarrow.Table.from_pylist(json.load(sys.stdin)), "a.parquet", row_group_size=500)
"""


def rows(count=8, **changes):
    row = {"data_source": "openai/gsm8k", "prompt": chat("1 + 1"), "reward_model": {"ground_truth": "2"}} | changes
    return [{key: value for key, value in row.items() if value is not ...}] * count


@pytest.fixture
def job(project):
    project.python, project.command = job_python("verl"), COMMAND
    return project.write({"train.jsonl": rows(), "reward.py": REWARD})


@pytest.mark.parametrize(
    ("data", "flags", "said"),
    [
        (rows(), "", "pass"),
        (rows(data_source="aime2031"), "", "pass"),
        (rows(data_source="riddles"), OWN, "pass"),
        (rows(data_source="riddles"), "", "dataset-format"),
        (rows() + rows(1, data_source="riddles"), "", "dataset-format?"),
        (rows(reward_model={"style": "rule"}), "", "dataset-format"),
        (rows(reward_model=...), "reward.reward_model.enable=True", "pass"),
        (rows(prompt="1 + 1"), "", "dataset-format"),
        (rows(prompt="1 + 1"), "data.custom_cls.path=mine.py", "skip"),
        (rows(), "data.prompt_key=question", "dataset-format"),
        (rows(7), "", "batch-config"),
    ],
)
def test_data(job, data, flags, said):
    assert job.write({"train.jsonl": data}).check("data", flags).said == said


@pytest.mark.parametrize(
    ("source", "flags", "said"),
    [
        (REWARD, OWN, "pass"),
        (REWARD, f"{OWN} reward.custom_reward_function.name=score", "user-code"),
        (REWARD.replace("solution_str", "text"), OWN, "user-code"),
        (REWARD.replace("extra_info=None", "extra_info, weight"), OWN, "user-code"),
        (REWARD.replace("=None", ", weight"), f"{OWN} +reward.custom_reward_function.reward_kwargs.weight=2", "pass"),
        (REWARD.replace(" ...", "\n    import wren"), OWN, "package-mismatch"),
    ],
)
def test_reward(job, source, flags, said):
    assert job.write({"reward.py": source}).check("code", flags).said == said


def test_a_template_that_raises_fails_only_where_verl_does_not_try_again(job):
    job.write({"model/chat_template.jinja": "{{ raise_exception('System role not supported') }}"})
    assert job.check("model", level=Level.FULL).said == "tokenizer-setup?"
    assert job.check("model", "data.filter_overlong_prompts=True", level=Level.FULL).said == "tokenizer-setup"


def test_a_fork_that_reads_other_columns_is_not_held_to_upstreams(job):
    job.write(
        {"train.jsonl": rows(reward_model=..., prompt=...), "verl/__init__.py": "", "verl/version/version": "0.9.1"}
    )
    job.write({"verl/utils/dataset/rl_dataset.py": "def row(self):\n    return self.table['question']"})
    assert job.check("data").said == "pass"


def test_parquet_is_read_with_the_jobs_pyarrow_and_long_prompts_are_counted(job):
    data = rows(1500) + rows(500, prompt=chat("word " * 39))
    subprocess.run([job.python, "-c", TO_PARQUET], input=json.dumps(data), text=True, check=True)
    files = "data.train_files=a.parquet data.filter_overlong_prompts=True"
    verdict = job.check("data", files, level=Level.FULL)
    assert (verdict.said, verdict.outcome.data["datasets"][0]["rows"]) == ("context-overflow?", 2000)
    assert verdict.outcome.data["prompt_tokens"] == {
        "least": 4,
        "median": 4,
        "most": 40,
        "limit": 16,
        "over_limit": 256,
    }
    assert verdict.outcome.details[-1].endswith("256  dropped")
    with open("a.parquet", "r+b") as file:
        file.truncate(900)
    assert "not a whole Parquet file" in job.check("data", files).finding.message


@pytest.mark.parametrize(("skip", "said"), [(("bugs",), "config-key"), ((), "skip")])
def test_the_ignored_reward_key_is_told_by_one_check(job, skip, said):
    assert job.check("code", OWN.removeprefix("reward."), skip=skip).said == said

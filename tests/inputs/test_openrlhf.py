import pytest

from tests.inputs.projects import TOKENIZER

pytestmark = pytest.mark.slow
COMMAND = (
    "python -m openrlhf.cli.train_ppo_ray --pretrain ./model --prompt_data train.jsonl --rollout_batch_size 8 "
    "--input_key prompt --label_key answer --remote_rm_url reward.py"
)


@pytest.fixture
def job(project):
    project.command = COMMAND
    return project.write({"reward.py": "def reward_func(queries, prompts, labels): ..."})


@pytest.mark.parametrize(
    ("flags", "said", "fix"),
    [
        ("--apply_chat_template --input_key input", "dataset-format", "--input_key prompt"),
        ("--apply_chat_template --label_key answers", "dataset-format", "--label_key answer"),
        ("--apply_chat_template --rollout_batch_size 9", "batch-config", "--rollout_batch_size 8"),
        ("", "dataset-format", "--apply_chat_template"),
    ],
)
def test_its_data_is_judged_by_its_own_flags(job, flags, said, fix):
    assert job.check("data", "--apply_chat_template").said == "pass"
    verdict = job.check("data", flags)
    assert (verdict.said, verdict.finding.fix.endswith(fix)) == (said, True)


def test_the_template_is_needed_only_where_it_is_applied(job):
    job.write({"model/tokenizer_config.json": TOKENIZER | {"chat_template": None}})
    assert job.check("model", "--apply_chat_template").said == "tokenizer-setup"
    assert job.check("model").said == "pass"


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("def reward_func(a, b, c, **more): ...", "pass"),
        ("from os.path import join as reward_func", "pass"),
        ("def reward_func(queries, prompts): ...", "user-code"),
        ("def reward(queries, prompts, labels): ...", "user-code"),
    ],
)
def test_its_reward_file_has_a_function_of_three_arguments(job, source, said):
    assert job.write({"reward.py": source}).check("code").said == said

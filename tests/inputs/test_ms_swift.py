"""ms-swift's data, as its preprocessors hand it to the rewards."""

import pytest

from tests.inputs.projects import TOKENIZER, chat

pytestmark = pytest.mark.slow
COMMAND = "swift rlhf --rlhf_type grpo --model ./model --dataset train.jsonl --external_plugins plugin.py"
PLUGIN = """
from swift.rewards import ORM, orms

class Exact(ORM):
    def __call__(self, completions, answer, **kwargs): ...

class Strict(ORM):
    def __call__(self, completions): ...

orms["exact"] = Exact
orms["strict"] = Strict
"""


@pytest.fixture
def job(project):
    project.command = COMMAND
    return project.write({"plugin.py": PLUGIN})


@pytest.mark.parametrize(
    ("row", "flags", "said"),
    [
        ({"messages": chat("1 + 1"), "solution": "2"}, "--reward_funcs accuracy", "pass"),
        ({"problem": "1 + 1", "solution": "2"}, "--reward_funcs accuracy", "pass"),
        ({"messages": chat("1 + 1"), "answer": "2"}, "--reward_funcs accuracy", "dataset-format"),
        ({"problem": "1 + 1", "gold": "2"}, """--reward_funcs accuracy --columns '{"gold": "solution"}'""", "pass"),
        ({"messages": chat("1 + 1"), "answer": "2"}, "--reward_funcs exact", "pass"),
        ({"question": "1 + 1", "answer": "2"}, "--reward_funcs exact", "dataset-format"),  # it becomes a message
        ({"riddle": "1 + 1"}, "--reward_funcs format", "dataset-format"),
        ({"riddle": "1 + 1"}, """--reward_funcs format --columns '{"riddle": "query"}'""", "pass"),
    ],
)
def test_rewards_get_the_columns_that_they_need(job, row, flags, said):
    job.write({"train.jsonl": [row] * 8})
    verdict = job.check("data", flags)
    assert verdict.said == said
    assert said == "pass" or "--columns" in verdict.finding.fix or "another name" in verdict.finding.fix


def test_a_reward_must_take_what_it_is_passed(job):
    assert "can't take messages" in str(job.check("code", "--reward_funcs strict").outcome.findings)
    assert "can't take" not in str(job.check("code", "--reward_funcs exact").outcome.findings)


def test_a_model_needs_no_chat_template_of_its_own(job):
    job.write({"model/tokenizer_config.json": TOKENIZER | {"chat_template": None}})
    assert job.check("model", "--reward_funcs format").said == "pass"

"""The rehearsal of real OpenRLHF, where DeepSpeed and flash-attn are not even installed."""

import pytest

from tests.rehearsal.ray_projects import chat, interpreter, overlays, rehearse, write_model, write_rows

pytestmark = [pytest.mark.live, pytest.mark.slow]

FLAGS = {
    "0.11": "--actor.model_name_or_path ./model --data.prompt_dataset rows.jsonl --data.input_key prompt "
    "--data.label_key answer --rollout.batch_size 8 --rollout.n_samples_per_prompt 4 --train.batch_size 8 "
    "--algo.advantage.estimator group_norm --vllm.num_engines 2 --reward.remote_url reward.py",
    "0.8": "--pretrain ./model --prompt_data rows.jsonl --input_key prompt --label_key answer --rollout_batch_size 8 "
    "--n_samples_per_prompt 8 --train_batch_size 8 --advantage_estimator group_norm --vllm_num_engines 2 "
    "--remote_rm_url reward.py --apply_chat_template",
}
TEMPLATE = "--data.apply_chat_template"
REWARD = """
import torch

def reward_func(queries, prompts, labels):
    right = [float(label in query[len(prompt):]) for query, prompt, label in zip(queries, prompts, labels)]
    return {"rewards": torch.tensor(right), "scores": torch.tensor(right), "extra_logs": {}}
"""
AGENT = """
import torch
from openrlhf.utils.agent import AgentInstanceBase, MultiTurnAgentExecutor

class Quiz(AgentInstanceBase):
    def __init__(self):
        self.turns = 0

    async def step(self, states, **_):
        self.turns += 1
        right = states["label"] in states["action_text"]
        return {"rewards": torch.tensor(float(right)), "environment_feedback": "Again.", "done": self.turns == 2}

class AgentExecutor(MultiTurnAgentExecutor):
    def __init__(self):
        super().__init__(Quiz)
"""


@pytest.fixture(scope="module")
def python():
    with interpreter() as python:
        yield python


@pytest.fixture
def openrlhf(tmp_path, python):
    def run(*flags, release="0.11", reward=REWARD):
        write_model(tmp_path / "model")
        write_rows(
            tmp_path / "rows.jsonl", [{"prompt": chat(f"{n} + 500?"), "answer": f"{n + 500}"} for n in range(20)]
        )
        command = ["python", "-m", "openrlhf.cli.train_ppo_ray", *FLAGS[release].split(), *flags]
        files = {"reward.py": reward, "agent.py": AGENT}
        return rehearse(
            tmp_path, python, ["ray", "job", "submit", "--", *command], files, overlays(f"openrlhf-{release}")
        )

    return run


@pytest.mark.parametrize(("release", "flags"), [("0.11", [TEMPLATE]), ("0.8", [])])
def test_a_healthy_job_shows_its_prompt_and_rewards(openrlhf, release, flags):
    done = openrlhf(*flags, release=release)
    assert done.status == "pass", done.text
    assert "<user>0 + 500?<assistant>" in done.text and "rubbish 0, ground truth 1" in done.text


def test_an_agent_plays_its_turns_under_the_async_trainer(openrlhf):
    done = openrlhf(TEMPLATE, "--train.agent_func_path", "agent.py", "--train.async_enable")
    assert done.status == "pass" and "ground truth 2" in done.text, done.text


def test_its_own_validation_judges_the_arguments(openrlhf):
    done = openrlhf(TEMPLATE, "--rollout.n_samples_per_prompt", "1")
    assert done.status == "fail" and "n_samples_per_prompt > 1" in done.text


def test_a_column_that_is_not_there(openrlhf):
    assert openrlhf(TEMPLATE, "--data.label_key", "solution").causes("fail") == ["dataset-format"]


def test_messages_without_the_chat_template(openrlhf):
    done = openrlhf()
    assert done.causes("fail") == ["dataset-format"] and TEMPLATE in done.findings("fail")[0]["fix"]


def test_the_rewards_error_that_openrlhf_only_logs(openrlhf):
    done = openrlhf(TEMPLATE, reward=REWARD.replace("label in query", "int(label) in query"))
    assert done.causes("fail") == ["user-code"] and "reward.py" in done.text and "TypeError" in done.text

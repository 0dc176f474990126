"""The rehearsal of real verl: 0.9.1, and older releases as forks vendor them."""

import pytest

from tests.rehearsal.ray_projects import TEMPLATE, chat, interpreter, overlays, rehearse, write_model, write_rows

pytestmark = [pytest.mark.live, pytest.mark.slow]

SETTINGS = (
    "algorithm.adv_estimator=grpo",
    "data.train_files=rows.parquet",
    "data.val_files=rows.parquet",
    "data.train_batch_size=8",
    "data.max_prompt_length=48",
    "data.max_response_length=96",
    "actor_rollout_ref.model.path=./model",
    "actor_rollout_ref.actor.ppo_mini_batch_size=8",
    "actor_rollout_ref.actor.ppo_micro_batch_size_per_gpu=1",
    "actor_rollout_ref.rollout.name=vllm",
    "actor_rollout_ref.rollout.n=4",
    "actor_rollout_ref.rollout.log_prob_micro_batch_size_per_gpu=1",
    "actor_rollout_ref.ref.log_prob_micro_batch_size_per_gpu=1",
    "trainer.n_gpus_per_node=4",
    "trainer.nnodes=2",
)
OWN_REWARD = "reward.custom_reward_function.path=reward.py"
FILTER = "data.filter_overlong_prompts=True"


def rows(count=40, **changes):
    return [
        {
            "data_source": "openai/gsm8k",
            "prompt": chat(f"What is {number} + 1?"),
            "reward_model": {"ground_truth": str(number + 1)},
            "extra_info": {"index": number},
            **changes,
        }
        for number in range(count)
    ]


def with_one(**changes):
    """Among more rows than are sampled, and at no round place."""
    return [*rows(101), *rows(1, **changes), *rows(99)]


def reward(body):
    return {"reward.py": f"def compute_score(data_source, solution_str, ground_truth, extra_info=None):\n    {body}\n"}


def rehearsing(folder, python, path=""):
    def run(*overrides, data=None, files=(), template=TEMPLATE, program=("-m", "verl.trainer.main_ppo")):
        write_model(folder / "model", template)
        write_rows(folder / "rows.parquet", data or rows())
        return rehearse(folder, python, ["python", *program, *SETTINGS, *overrides], files, path)

    return run


@pytest.fixture(scope="module")
def python():
    with interpreter() as python:
        yield python


@pytest.fixture
def verl(tmp_path, python):
    return rehearsing(tmp_path, python)


def test_a_healthy_job_on_two_nodes_shows_its_prompt_rows_and_rewards(verl):
    done = verl(FILTER, data=with_one(prompt=chat("long " * 20)))
    assert done.status == "pass", done.text
    for fact in ("<user>What is 0 + 1?<assistant>", "200 of 201", "rubbish 0, ground truth 1", "8 GPUs"):
        assert fact in done.text


def test_a_critic_megatron_sglang_and_a_reward_model_are_no_obstacle(verl):
    done = verl(
        "model_engine=megatron",
        "algorithm.adv_estimator=gae",
        "critic.model.path=./model",
        "critic.ppo_micro_batch_size_per_gpu=1",
        "actor_rollout_ref.rollout.name=sglang",
        "reward.reward_model.enable=True",
        "reward.reward_model.model_path=./model",
        data=rows(data_source="no scorer is needed"),
    )
    assert not done.causes("fail") and "the reward model needs a GPU" in done.text


def test_verls_own_validation_judges_the_batch(verl):
    assert verl("actor_rollout_ref.actor.ppo_mini_batch_size=16").causes("fail") == ["batch-config"]


def test_rows_with_no_ground_truth_cannot_score(verl):
    assert "dataset-format" in verl(data=rows(reward_model={"ground_truth": ""})).causes("warn")


def test_fewer_rows_than_a_batch(verl):
    done = verl(data=rows(4))
    assert done.causes("fail") == ["batch-config"] and "data.train_batch_size=4" in done.text


def test_the_error_that_the_length_filter_swallows_is_the_one_reported(verl):
    assert verl(FILTER, template=None).causes("fail") == ["tokenizer-setup"]


def test_a_length_filter_that_leaves_nothing(verl):
    assert verl(FILTER, "data.max_prompt_length=8").causes("fail") == ["context-overflow"]


def test_plain_prompts_never_reach_the_model(verl):
    done = verl(data=rows(prompt="What is 1 + 1?"))
    assert done.causes("fail") == ["dataset-format"] and "never see the question" in done.text


def test_one_cut_prompt_and_one_row_without_a_scorer_only_warn(verl):
    done = verl(data=[*with_one(prompt=chat("long " * 20)), *with_one(data_source="riddles")])
    assert not done.causes("fail") and set(done.causes("warn")) == {"context-overflow", "dataset-format"}
    assert "data.max_prompt_length=117" in done.text and "riddles" in done.text


def test_validation_rows_are_scored_too(verl, tmp_path):
    write_rows(tmp_path / "held-out.jsonl", rows(data_source="riddles"))
    done = verl("data.val_files=held-out.jsonl")
    assert done.causes("fail") == ["dataset-format"] and "validation rows" in done.text


def test_the_reward_under_its_old_key_is_ignored(verl):
    done = verl("custom_reward_function.path=reward.py", files=reward("return 1.0"))
    assert done.causes("fail") == ["config-key"] and OWN_REWARD in done.findings("fail")[0]["fix"]


def test_a_reward_that_raises_is_placed_in_its_file(verl):
    done = verl(OWN_REWARD, files=reward("return float(solution_str.split('####')[1] == ground_truth)"))
    assert done.causes("fail") == ["user-code"] and "reward.py" in done.text


def test_a_reward_that_needs_an_absent_judge_is_no_failure(verl):
    done = verl(OWN_REWARD, files=reward("import socket; socket.create_connection(('127.0.0.1', 0))"))
    assert not done.causes("fail") and "does not answer" in done.text


def test_the_jobs_own_dataset_class_is_used(verl):
    dataset = (
        "from verl.utils.dataset.rl_dataset import RLHFDataset\n"
        "class Plain(RLHFDataset):\n"
        "    def __getitem__(self, number):\n"
        "        row = super().__getitem__(number)\n"
        "        return {**row, 'raw_prompt': [{'role': 'user', 'content': 'Q: ' + row['prompt']}]}\n"
    )
    own = ("data.custom_cls.path=plain.py", "data.custom_cls.name=Plain")
    done = verl(*own, data=rows(prompt="1 + 1?"), files={"plain.py": dataset})
    assert done.status == "pass" and "<user>Q: 1 + 1?" in done.text


def test_the_trainer_before_v1_needs_the_same_keys_for_every_completion(verl):
    uneven = reward("return {'score': 1.0, 'hit': 1} if ground_truth in solution_str else {'score': 0.0}")
    done = verl(OWN_REWARD, "trainer.use_v1=False", files=uneven)
    assert not done.causes("fail") and done.causes("warn") == ["user-code"] and "'hit'" in done.text


FORK = """
import hydra, ray, torch, verl.trainer
from verl.trainer import main_ppo
from verl.workers import reward_manager

class Manager:
    def __init__(self, **_):
        pass

    def __call__(self, data):
        scores = torch.zeros_like(data.batch["responses"], dtype=torch.float32)
        scores[:, 0] = torch.tensor(data.{}, dtype=torch.float32).reshape(len(data), -1)[:, 0]
        return scores

reward_manager.NaiveRewardManager = Manager
hydra.main(verl.trainer.__path__[0] + "/config", "ppo_trainer", None)(main_ppo.run_ppo)()
"""


@pytest.fixture(scope="module")
def older_python():
    with interpreter("transformers-4") as python:
        yield python


@pytest.fixture
def older(tmp_path, older_python):
    return lambda release: rehearsing(tmp_path, older_python, overlays(f"verl-{release}", "transformers-4"))


@pytest.mark.parametrize("release", ["0.2", "0.5", "0.7"])
def test_a_healthy_job_reaches_its_rewards(older, release):
    done = older(release)()
    assert not done.causes("fail"), done.text
    assert "<user>What is 0 + 1?<assistant>" in done.text and "rubbish 0, ground truth 1" in done.text


def test_one_overlong_prompt_ends_an_older_job(older):
    assert older("0.5")(data=with_one(prompt=chat("long " * 20))).causes("fail") == ["context-overflow"]


@pytest.mark.parametrize(
    ("field", "causes"), [("non_tensor_batch['difficulty']", ["user-code"]), ("batch['token_level_scores']", [])]
)
def test_a_forks_reward_may_read_what_only_real_rollouts_have(older, field, causes):
    done = older("0.2")(program=["train.py"], files={"train.py": FORK.format(field)})
    assert done.causes("fail") == causes and field.split("'")[1] in done.text

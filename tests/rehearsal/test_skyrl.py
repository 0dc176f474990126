"""The rehearsal of real SkyRL, where flash-attn, Megatron and the router are not even installed."""

import pytest

from tests.rehearsal.ray_projects import TYPED_DICT, chat, interpreter, overlays, rehearse, write_model, write_rows

pytestmark = [pytest.mark.live, pytest.mark.slow]

KEYS = (
    "trainer.policy.model.path=./model data.train_data=[rows.jsonl] data.val_data=[rows.jsonl] trainer.logger=console "
    "trainer.train_batch_size=8 trainer.policy_mini_batch_size=4 trainer.placement.policy_num_gpus_per_node=2 "
    "trainer.placement.ref_num_gpus_per_node=2 generator.inference_engine.num_engines=2"
)
OWN_MAIN = """
import sys
import ray
from skyrl.train.config import SkyRLTrainConfig
from skyrl.train.entrypoints.main_base import BasePPOExp, validate_cfg
from skyrl.train.utils import initialize_ray
from skyrl_gym.envs import register
from skyrl_gym.envs.base_text_env import BaseTextEnv

class Sums(BaseTextEnv):
    def __init__(self, env_config, extras):
        super().__init__()
        self.answer = extras["reward_spec"]["ground_truth"]

    def step(self, action):
        return {"observations": [], "reward": float(int(action) == int(self.answer)), "done": True, "metadata": {}}

@ray.remote(num_cpus=1)
def start(cfg):
    register(id="sums", entry_point=Sums)
    BasePPOExp(cfg).run()

cfg = SkyRLTrainConfig.from_cli_overrides(sys.argv[1:])
validate_cfg(cfg)
initialize_ray(cfg)
ray.get(start.remote(cfg))
"""


@pytest.fixture(scope="module")
def python():
    with interpreter(path=TYPED_DICT) as python:
        yield python


@pytest.fixture
def skyrl(tmp_path, python):
    def run(*keys, module="skyrl.train.entrypoints.main_base", column="reward_spec"):
        write_model(tmp_path / "model")
        rows = [{"prompt": chat(f"{n} + 500?"), column: {"ground_truth": f"{n + 500}"}} for n in range(20)]
        write_rows(tmp_path / "rows.jsonl", rows)
        command = ["uv", "run", "--isolated", "-m", module, *KEYS.split(), *keys]
        return rehearse(tmp_path, python, command, {"mine.py": OWN_MAIN}, overlays("skyrl-0.3"))

    return run


@pytest.mark.parametrize("more", ["generator.batched=true", "trainer.strategy=megatron"])
def test_a_healthy_job_shows_its_prompt_and_rewards(skyrl, more):
    done = skyrl(more)
    assert done.status == "pass", done.text
    assert "<user>0 + 500?<assistant>" in done.text and "rubbish 0, ground truth 1" in done.text


def test_rows_that_the_environment_refuses_fail(skyrl):
    done = skyrl(column="reward_model")
    assert done.causes("fail") == ["dataset-format"], done.text


def test_too_few_prompts_within_the_limit_fail(skyrl):
    done = skyrl("trainer.max_prompt_length=5")
    assert done.causes("fail") == ["batch-config"] and "max_prompt_length" in done.text, done.text


def test_an_environment_of_the_jobs_own_that_raises_on_rubbish_fails(skyrl):
    done = skyrl("environment.env_class=sums", module="mine")
    assert done.causes("fail") == ["user-code"] and "mine.py" in done.text, done.text

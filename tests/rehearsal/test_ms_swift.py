"""Real ms-swift on a model that has no weights at all."""

import json

import pytest

from tests.rehearsal.plays import causes, place, rehearse
from tests.rehearsal.ray_projects import chat, write_model
from tests.rigs.doctor import clean_env, job_python
from tests.rigs.warm_python import warm_python

pytestmark = [pytest.mark.live, pytest.mark.slow]

COMMAND = (
    "swift rlhf --rlhf_type grpo --model ./model --model_type llama --template default --dataset rows.jsonl "
    "--external_plugins plugin.py --reward_funcs exact --per_device_train_batch_size 4 --num_generations 4"
)
FOR_GPUS = (
    "--use_vllm true --vllm_mode colocate --sleep_level 1 --offload_model true --torch_dtype bfloat16 "
    "--attn_impl flash_attn --padding_free true --split_dataset_ratio 0.2 --per_device_eval_batch_size 2"
)
PLUGIN = """\
from swift.rewards import ORM, orms

class Exact(ORM):
    def __call__(self, completions, solution, **kwargs):
        return [float(truth in text) for text, truth in zip(completions, solution)]

orms["exact"] = Exact
"""


@pytest.fixture(scope="module")
def python():
    modules = ["transformers.trainer", "peft", "datasets", "vllm.distributed.utils"]
    with warm_python(job_python("swift"), modules, clean_env(HF_HUB_OFFLINE=1, OMP_NUM_THREADS=1)) as python:
        yield python


@pytest.fixture
def swift(tmp_path, python, setenv):
    def run(command=COMMAND, plugin=PLUGIN, rows=20):
        setenv(HF_HUB_OFFLINE=1, HOME=tmp_path, VLLM_PLUGINS="")  # ms-swift's plug-in needs torchvision
        write_model(tmp_path / "model")
        data = [json.dumps({"messages": chat(f"{n} + 500?"), "solution": f"{n + 500}"}) for n in range(rows)]
        script = f"export PATH={job_python('swift').removesuffix('/python')}:$PATH\n{command}\n"
        return rehearse(tmp_path, {"job.sh": script, "plugin.py": plugin, "rows.jsonl": "\n".join(data)}, python)

    return run


def test_a_job_for_gpus_makes_a_step_and_shows_what_the_model_gets(swift):
    result = swift(f"NPROC_PER_NODE=2 {COMMAND} {FOR_GPUS}")
    assert "GRPOTrainer ran with its adapter, and the engine followed" in result.summary
    assert not causes(result)
    assert "+ 500?" in str(result.details) and "rubbish 0, ground truth 1" in str(result.details)


def test_a_weight_sync_that_is_cut_is_a_rollout_mismatch(swift):
    cut = "from swift.rlhf_trainers import GRPOTrainer\nGRPOTrainer._move_model_to_vllm = lambda *_, **named: None\n"
    result = swift(f"{COMMAND} --use_vllm true --vllm_mode colocate", plugin=PLUGIN + cut)
    assert causes(result) == ["rollout-mismatch"]


def test_the_jobs_own_server_is_not_called(swift):
    result = swift(f"{COMMAND} --use_vllm true --vllm_mode server --vllm_server_host 127.0.0.1 --vllm_server_port 1")
    assert "GRPOTrainer ran" in result.summary


def test_a_reward_that_breaks_on_rubbish_fails_at_its_line(swift):
    result = swift(plugin=PLUGIN.replace("float(truth in text)", "float(int(text) == int(truth))"))
    assert (causes(result), place(result)) == (["user-code"], ("plugin.py", 5))


def test_the_batch_is_judged_for_the_jobs_own_ranks(swift):
    assert causes(swift(f"NPROC_PER_NODE=3 {COMMAND} --num_generations 8")) == ["batch-config"]


def test_too_few_rows_for_a_batch_fail(swift):
    assert causes(swift(f"{COMMAND} --gradient_accumulation_steps 8", rows=4)) == ["batch-config"]


def test_megatron_is_not_rehearsed(swift):
    result = swift("megatron rlhf --rlhf_type grpo --model ./model --dataset rows.jsonl")
    assert "Megatron" in result.summary and not causes(result)

"""Real TRL on a model that has no weights at all."""

import json

import pytest

from tests.rehearsal.plays import causes, place, rehearse
from tests.rehearsal.trl_project import LLAMA, TRAIN, argument, project, rows, setting
from tests.rigs.doctor import clean_env, job_python
from tests.rigs.warm_python import warm_python

pytestmark = pytest.mark.live

GPT2 = {"model_type": "gpt2", "architectures": ["GPT2LMHeadModel"], "n_positions": 32, "n_layer": 1, "vocab_size": 99}
LORA = argument("peft_config=__import__('peft').LoraConfig(target_modules=['q_proj', 'v_proj'])")
CUT_SYNC = ("trainer.train()", "trainer.vllm_generation.sync_weights = lambda: None\ntrainer.train()")
FOR_GPUS = """\
import os, shutil, torch, wandb
from datasets import Dataset, load_dataset
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer
from trl import GRPOConfig, GRPOTrainer
from rewards import exact

torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
shutil.rmtree("data/prepared", ignore_errors=True)
wandb.init(project="p", mode="online")
load_dataset("json", data_files="data/train.jsonl")["train"].save_to_disk("data/prepared")
data = Dataset.load_from_disk("data/prepared").map(lambda row: row, num_proc=2)
AutoTokenizer.from_pretrained("model").save_pretrained("tokenizer")
model = AutoModelForCausalLM.from_pretrained("model", attn_implementation="flash_attention_2", device_map="auto")

async def length(completions, **kwargs):
    torch.distributed.barrier()
    return torch.tensor([len(one[0]["content"]) for one in completions], device="cuda").tolist()

config = GRPOConfig(
    "out", per_device_train_batch_size=2, num_generations=8, max_completion_length=64, bf16=True, tf32=True,
    optim="paged_adamw_8bit", deepspeed="zero3.json", eval_strategy="steps", report_to="wandb", push_to_hub=True,
)
GRPOTrainer(
    get_peft_model(model.cuda(), LoraConfig(task_type="CAUSAL_LM")), [exact, length, "model"], config, data, data,
    AutoTokenizer.from_pretrained("tokenizer"),
).train()
"""


@pytest.fixture(autouse=True)
def _offline(setenv):
    setenv(HF_HUB_OFFLINE=1, WANDB_BASE_URL="http://127.0.0.1:1")


@pytest.fixture(scope="module")
def warm():
    modules = ["trl.trainer.grpo_trainer", "trl.trainer.rloo_trainer"]
    with warm_python(job_python(), modules, clean_env(HF_HUB_OFFLINE=1, OMP_NUM_THREADS=1)) as python:
        yield python


def test_a_healthy_job_makes_a_step_and_shows_what_the_model_gets(tmp_path, warm):
    result = rehearse(tmp_path, project(setting("shuffle_dataset=False")), warm)
    assert (result.status, result.summary) == ("pass", "a step of GRPOTrainer ran")
    facts = result.data["facts"]
    assert facts["first prompt"] == "user: 0+1?\nassistant:"
    assert facts["reward exact"] == "empty 0, rubbish 0, ground truth 1"
    assert (facts["rows kept"], facts["steps in an epoch"]) == ("16", "16, in batches of 1 x 4")


def test_a_job_written_for_four_gpus_runs_on_one_cpu(tmp_path):
    files = project(train=FOR_GPUS, script="torchrun --nproc_per_node 4 train.py")
    result = rehearse(tmp_path, files, job_python())
    assert result.data["finished"] and not causes(result), result
    assert "evaluation" in result.data["stages"] and "reward length" in result.data["facts"]


@pytest.mark.parametrize(
    "files",
    [
        project(train=TRAIN.replace("GRPO", "RLOO")),
        project(('split="train"', 'split="train", streaming=True'), setting("max_steps=9")),
        project(
            script="trl grpo --model_name_or_path model --dataset_name data --reward_funcs rewards.exact "
            "--max_completion_length 64 --per_device_train_batch_size 2 --num_generations 4 --num_processes 2"
        ),
        project(('split="train"', 'split="train", keep_in_memory=True'), setting("log_completions=True")),
    ],
    ids=["rloo", "stream", "command", "native-files"],
)
def test_other_healthy_styles(tmp_path, warm, files):
    result = rehearse(tmp_path, files, warm)
    assert result.status == "pass", result


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (project(data=rows().replace('"prompt"', '"question"')), "dataset-format"),
        (project(data=rows(2)) | {"train.py": TRAIN.replace("batch_size=4", "batch_size=16")}, "batch-config"),
        (project(("batch_size=4", "batch_size=2"), script="torchrun --nproc_per_node 3 train.py"), "batch-config"),
        (project((json.dumps(LLAMA), json.dumps(GPT2))), "context-overflow"),
        (project(('"pad_token": "<pad>", "eos_token": "</s>", ', "")), "tokenizer-setup"),
        (project(LORA, ("q_proj', 'v_proj", "c_attn")), "config-key"),
        (project(("trainer.train()", "trainer.train(True)")), "checkpoint-resume"),
    ],
    ids=["no-prompt", "few-rows", "ranks", "positions", "no-eos", "lora-targets", "no-checkpoint"],
)
def test_a_mistake_is_found(tmp_path, warm, files, cause):
    assert causes(rehearse(tmp_path, files, warm)) == [cause]


@pytest.mark.parametrize(
    ("files", "line"),
    [
        (project((", **kwargs", "")), 1),
        (project(("zip(completions, answer)]", "zip(completions, answer)][:3]")), 1),
        (project(("== truth", "== truth.strip()"), data=rows() + rows(1, answer=None)), 2),
    ],
    ids=["signature", "length", "one-bad-row"],
)
def test_a_faulty_reward_is_pointed_at(tmp_path, warm, files, line):
    result = rehearse(tmp_path, files, warm)
    assert (causes(result), place(result)) == (["user-code"], ("rewards.py", line))


def test_a_reward_that_counts_on_the_whole_batch_is_left_out(tmp_path, warm):
    counts = ("    return [", "    assert len(completions) == 16\n    return [")
    result = rehearse(tmp_path, project(setting("gradient_accumulation_steps=4"), counts), warm)
    assert not causes(result) and "not rehearsed: the reward exact" in result.summary


def test_a_layer_sized_for_the_true_model_is_no_fault(tmp_path, warm):
    head = "import torch\ntorch.nn.Linear(4096, 1)(trainer.model.get_input_embeddings().weight)\ntrainer.train()"
    result = rehearse(tmp_path, project(("trainer.train()", head)), warm)
    assert not result.findings and "true width" in result.summary


def test_older_trl_rehearses_a_sample_of_a_large_set(tmp_path):
    files = project(('split="train")', 'split="train").select(range(20_000))'), data=rows(30_000, note="." * 600))
    result = rehearse(tmp_path, files, job_python("older"))
    assert result.status == "pass", result
    assert result.data["facts"]["rows kept"] == "2,000 of the sample"


def test_a_colocated_engine_follows_an_adapter(tmp_path, warm):
    result = rehearse(
        tmp_path, project(setting("use_vllm=True, vllm_mode='colocate', log_completions=True"), LORA), warm
    )
    assert result.status == "pass" and "the engine followed" in result.summary, result


def test_a_weight_sync_that_is_cut_is_a_rollout_mismatch(tmp_path, warm):
    files = project(setting("use_vllm=True, vllm_mode='colocate'"), CUT_SYNC)
    assert causes(rehearse(tmp_path, files, warm)) == ["rollout-mismatch"]


def test_a_sync_at_every_tenth_step_is_not(tmp_path, warm):
    rarely = "sync = trainer.vllm_generation.sync_weights\n" + CUT_SYNC[1].replace(
        "None", "trainer.state.global_step % 10 or sync()"
    )
    result = rehearse(tmp_path, project(setting("use_vllm=True, vllm_mode='colocate'"), (CUT_SYNC[0], rarely)), warm)
    assert result.status == "pass" and "not at once" in result.summary, result


def test_a_throwaway_server_shows_that_trl_sends_it_weights_without_their_adapter(tmp_path, warm):
    result = rehearse(tmp_path, project(setting("use_vllm=True, vllm_mode='server', vllm_server_port=1"), LORA), warm)
    assert (causes(result), causes(result, "warn")) == ([], ["rollout-mismatch"]), result
    assert "weight sync" in result.data["facts"]

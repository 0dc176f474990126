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
        (project((', split="train"', "")), "dataset-format"),
    ],
    ids=["no-prompt", "few-rows", "ranks", "positions", "no-eos", "lora-targets", "no-checkpoint", "no-split"],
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


def before_training(code):
    return "trainer.train()", f"{code}\ntrainer.train()"


def callback(*lines):
    body = "".join(f"    {line}\n" for line in lines)
    return before_training(
        f"import transformers\nclass Own(transformers.TrainerCallback):\n{body}trainer.add_callback(Own)"
    )


def patched(method, line):
    head = f"stock = trainer.{method}\ndef own(batch, *rest, **kwargs):\n    {line}\n"
    return before_training(f"{head}    return stock(batch, *rest, **kwargs)\ntrainer.{method} = own")


AT_LEAST_32_TOKENS = "generation_kwargs={'min_new_tokens': 32}"
ON_STEP = "def on_step_end(self, args, state, control, **kwargs):"
OF_SIXTEEN = setting("gradient_accumulation_steps=4")
COUNTS_ON_BATCH = callback(ON_STEP, "    assert args.generation_batch_size % 16 == 0")
READS_JSON = ('float(one[0]["content"] == truth)', '__import__("json").loads(one[0]["content"])["n"]')
ROLLS_OUT_JSON = argument(
    "rollout_func=lambda prompts, trainer: dict(prompt_ids=[[5]] * len(prompts), logprobs=None, "
    "completion_ids=[trainer.processing_class.encode('{\"n\": 1}')] * len(prompts))"
)
LEAVES_NOTES = """\
import time
NOTES = {}
def slow_judge(prompts, **kwargs):
    time.sleep(0.2)
    NOTES.update((str(prompt), 1.0) for prompt in prompts)
    return [0.0] * len(prompts)
def notes(prompts, **kwargs):
    return [NOTES[str(prompt)] for prompt in prompts]
config = """


@pytest.mark.parametrize(
    "edits",
    [
        [OF_SIXTEEN, ("    return [", "    completions[15]\n    return [")],
        [("config = ", LEAVES_NOTES), ("[exact]", "[slow_judge, notes, exact]")],
        [OF_SIXTEEN, COUNTS_ON_BATCH],
        [callback("def on_save(self, args, state, control, **kwargs):", "    raise OSError('uploaded')")],
        [OF_SIXTEEN, patched("_generate_and_score_completions", "batch[15]")],
        [patched("compute_loss", "kwargs and rest[0]['completion_ids'].topk(20)"), setting(AT_LEAST_32_TOKENS)],
    ],
    ids=["whole-batch", "earlier-reward", "callback", "on-save", "patched", "tokens"],
)
def test_code_that_counts_on_what_the_job_would_give_it_gets_that(tmp_path, warm, edits):
    result = rehearse(tmp_path, project(*edits), warm)
    assert (result.status, result.summary) == ("pass", "a step of GRPOTrainer ran"), result


@pytest.mark.parametrize(
    ("count", "code", "status"),
    [
        (6000, "assert max(map(int, answers)) == 6000", "pass"),
        (6000, "__import__('numpy').array(answers).reshape(60, 100)", "pass"),
        (6000, "__import__('numpy').array(answers).reshape(7, 100)", "fail"),
        (60_000, "__import__('numpy').array(answers).reshape(600, 100)", "warn"),
        (60_000, "{'rate': 1}['rtae']", "fail"),
    ],
)
def test_an_error_on_a_sample_counts_if_it_comes_again_with_more_rows(tmp_path, warm, count, code, status):
    edit = before_training(f"answers = dataset.map(dict)[:]['answer']\n{code}")
    assert rehearse(tmp_path, project(edit, data=rows(count)), warm).status == status


GATHERS = "    import torch\n    every = [None] * torch.distributed.get_world_size()\n"
GATHERS += "    torch.distributed.all_gather_object(every, 1)\n    every[1]\n    return ["
LOGS_WHAT_STEP_10_SETS = callback(
    ON_STEP,
    "    if state.global_step == 10: self.best = 1",
    "def on_log(self, args, state, control, **kwargs):",
    "    print(self.best)",
)
READS_CHECKPOINT = callback(ON_STEP, "    state.global_step > 1 and open('out/checkpoint-1/trainer_state.json')")
SHARES_BATCH = ("batch_size=4", "batch_size=6 // int(__import__('os').environ['WORLD_SIZE']) - 1")
TABLE = before_training("known = {row['answer']: 1 for row in dataset.map(dict)}\nknown['3']")


@pytest.mark.parametrize(
    ("files", "why"),
    [
        (project(OF_SIXTEEN, COUNTS_ON_BATCH, script="torchrun --nproc_per_node 2 train.py"), "its whole batch"),
        (project(LOGS_WHAT_STEP_10_SETS), "more steps"),
        (project(TABLE, data=rows(6000)), "more rows"),
        (project(("    return [", GATHERS), script="torchrun --nproc_per_node 2 train.py"), "the reward exact"),
        (project(READS_JSON, ROLLS_OUT_JSON), "a step of GRPOTrainer ran"),
        (project(READS_CHECKPOINT, setting("save_steps=1")), "a checkpoint"),
        (project(SHARES_BATCH, script="torchrun --nproc_per_node 2 train.py"), "its ranks"),
    ],
    ids=["batch", "steps", "rows", "ranks", "own-completions", "checkpoint", "shared-batch"],
)
def test_code_that_may_have_missed_what_a_stand_in_left_out_does_not_fail(tmp_path, warm, files, why):
    result = rehearse(tmp_path, files, warm)
    assert not causes(result) and why in result.summary, result


@pytest.mark.parametrize(
    "files",
    [
        project(callback(ON_STEP, "    assert state.global_step < 2")),
        project(callback(ON_STEP, "    kwargs['tokeniser']"), script="torchrun --nproc_per_node 2 train.py"),
        project(callback("def on_train_end(self, args, state, control):", "    pass")),
        project(('split="train")', "split=\"train\").map(lambda row: {'a': dict(row)['b']})"), data=rows(6000)),
        project(READS_JSON),
        project(("== truth", "== truth.strip()"), data=rows(301) + rows(1, answer=None) + rows(300)),
    ],
    ids=["second-step", "misspelt", "later-event", "column", "free-text", "late-row"],
)
def test_the_same_code_fails_where_no_stand_in_is_behind_its_error(tmp_path, warm, files):
    assert causes(rehearse(tmp_path, files, warm)) == ["user-code"]


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        *(
            (setting(one), "no-learning-signal")
            for one in ("learning_rate=0", "num_train_epochs=0", "reward_weights=[0]")
        ),
        (before_training("trainer.model.requires_grad_(False)"), "no-learning-signal"),
        (('"train")', '"train").map(lambda _: {"prompt": [{"role": "user", "content": "{q}"}]})'), "dataset-format"),
        (before_training("trainer.processing_class.add_special_tokens({'pad_token': '[PAD]'})"), "tokenizer-setup"),
    ],
    ids=["rate", "epochs", "weights", "frozen", "one-prompt", "new-pad"],
)
def test_a_job_that_starts_and_is_of_no_use_is_warned_of(tmp_path, warm, edit, cause):
    assert cause in causes(rehearse(tmp_path, project(edit), warm), "warn")


@pytest.mark.parametrize(
    ("code", "status"),
    [
        ("trainer.save_pretrained('x')", "fail"),
        ("if trainer.is_world_process_zero():\n    trainer.save_model(config.out_dir)", "fail"),
        ("trainer.save_model()\nprint(config.out_dir)", "warn"),
        ("trainer.save_model(config.output_dir)\nprint(trainer.vllm_generation)", "pass"),
        ("if config.fp16:\n    trainer.save_half()", "pass"),
        ("trainer.best = 1\nprint(trainer.best)", "pass"),
        ("trainer = object_of_another_kind()\ntrainer.save_pretrained('x')", "pass"),
    ],
    ids=range(7),
)
def test_what_follows_training_is_read_and_not_run(tmp_path, warm, code, status):
    result = rehearse(tmp_path, project(("trainer.train()", f"trainer.train()\n{code}")), warm)
    assert result.status == status and result.data["finished"], result


CONTRADICTS = {"model/generation_config.json": json.dumps({"do_sample": False, "temperature": 0.9})}


def subclass(method):
    return "trainer = GRPOTrainer(", f"class Own(GRPOTrainer):\n    def {method}: 1 / 0\ntrainer = Own("


@pytest.mark.parametrize(
    ("files", "found"),
    [
        (project() | CONTRADICTS, ["config-key"]),
        (project(LORA) | CONTRADICTS, []),
        (project(setting("save_strategy='no'")) | CONTRADICTS, []),
        (project(before_training("trainer.model.generation_config.do_sample = True")) | CONTRADICTS, []),
        (project(subclass("save_model(self, output_dir=None)")), ["user-code"]),
        (project(subclass("_save_checkpoint(self, model, trial, metrics)")), ["user-code"]),
        (project(subclass("_save_checkpoint(self, model, trial, metrics=None)")) | CONTRADICTS, []),
    ],
    ids=range(7),
)
def test_what_would_end_the_job_at_its_first_checkpoint_fails(tmp_path, warm, files, found):
    assert causes(rehearse(tmp_path, files, warm)) == found


@pytest.mark.parametrize(
    ("code", "status"),
    [
        ("open(run.dir + '/notes.txt', 'w').close()", "pass"),
        ("run.use_artifact('rows:latest').download()", "warn"),
        ("print('See ' + run.url)", "warn"),
        ("print('See ' + None)", "fail"),
    ],
    ids=range(4),
)
def test_a_tracker_that_is_off_does_not_fail_the_job(tmp_path, warm, code, status):
    edit = before_training(f"import wandb\nrun = wandb.init()\n{code}")
    assert rehearse(tmp_path, project(edit), warm).status == status


WARMS_UP = """\
from trl import SFTConfig, SFTTrainer
texts = dataset.map(lambda row: {"text": row["answer"]}, remove_columns=dataset.column_names)
first = SFTTrainer("./model", SFTConfig("warm"), train_dataset=texts)
first.train()
"""


@pytest.mark.parametrize(
    ("then", "said"),
    [
        ("first.save_model('model')", "a step of GRPOTrainer ran"),
        ("assert first.state.log_history[0]['loss'] < 0.1", "its first training"),
        ("__import__('transformers').AutoConfig.from_pretrained('warm/checkpoint-6')", "a checkpoint"),
    ],
)
def test_a_warm_up_in_another_module_is_followed_to_the_rl_trainer(tmp_path, then, said):
    stages = TRAIN.replace("config = ", f"{WARMS_UP}{then}\nconfig = ")
    result = rehearse(tmp_path, project(train="import stages\n") | {"stages.py": stages}, job_python())
    assert not causes(result) and said in result.summary, result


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

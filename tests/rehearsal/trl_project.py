"""A GRPO project with a model that has no weights, and the edits that the tests make to it."""

import json

SPECIAL = ["<pad>", "<s>", "</s>"]
LETTERS = [*SPECIAL, "\n", *map(chr, range(32, 127))]
TOKENIZER = {
    "version": "1.0",
    "added_tokens": [
        {"id": number, "content": token, "special": True}
        | dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
        for number, token in enumerate(SPECIAL)
    ],
    "decoder": {"type": "Fuse"},
    "model": {"type": "BPE", "vocab": {letter: number for number, letter in enumerate(LETTERS)}, "merges": []},
}
TOKENIZER_CONFIG = {
    "tokenizer_class": "PreTrainedTokenizerFast",
    "model_input_names": ["input_ids", "attention_mask"],
    "pad_token": "<pad>",
    "eos_token": "</s>",
    "chat_template": "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}assistant:",
}
# As wide as a model of 8B parameters.
LLAMA = {
    "model_type": "llama",
    "architectures": ["LlamaForCausalLM"],
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "num_hidden_layers": 2,
    "max_position_embeddings": 512,
    "vocab_size": len(LETTERS),
    "eos_token_id": 2,
}
TRAIN = """\
from datasets import load_dataset
from trl import GRPOConfig, GRPOTrainer
from rewards import exact

dataset = load_dataset("json", data_files="data/train.jsonl", split="train")
config = GRPOConfig("out", per_device_train_batch_size=4, num_generations=4, max_completion_length=64)
trainer = GRPOTrainer(model="./model", args=config, train_dataset=dataset, reward_funcs=[exact])
trainer.train()
raise RuntimeError("what follows training has run")
"""
REWARDS = """\
def exact(completions, answer, **kwargs):
    return [float(one[0]["content"] == truth) for one, truth in zip(completions, answer)]
"""


def rows(count=16, **changes):
    made = ({"prompt": [{"role": "user", "content": f"{n}+1?"}], "answer": str(n + 1)} | changes for n in range(count))
    return "".join(json.dumps(row) + "\n" for row in made)


def project(*edits, **files):
    """Each edit is an old and a new text, for whichever file holds the old."""
    made = {
        "model/config.json": json.dumps(LLAMA),
        "model/tokenizer.json": json.dumps(TOKENIZER),
        "model/tokenizer_config.json": json.dumps(TOKENIZER_CONFIG),
        "data/train.jsonl": files.pop("data", rows()),
        "job.sh": files.pop("script", "python train.py"),
        "train.py": files.pop("train", TRAIN),
        "rewards.py": REWARDS,
    }
    for old, new in edits:
        (name,) = (name for name, text in made.items() if old in text)
        made[name] = made[name].replace(old, new)
    return made


def setting(text):
    return "num_generations=4", f"num_generations=4, {text}"


def argument(text):
    return "args=config", f"args=config, {text}"

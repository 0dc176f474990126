"""Write a tiny, randomly initialised Llama and a few prompts into a folder. Downloads nothing."""

import json
import sys
from pathlib import Path

import torch
from datasets import Dataset
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

VOCABULARY = [f"w{number}" for number in range(128)]
TEMPLATE = "{% for message in messages %}w1 {{ message['content'] }} w2 {% endfor %}{{ 'w1' if add_generation_prompt }}"


def write_model(folder: Path, layers: int, template: str | None = None, spread: float = 0.02) -> None:
    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=len(VOCABULARY),
        hidden_size=128,
        intermediate_size=256,
        num_hidden_layers=layers,
        num_attention_heads=4,
        num_key_value_heads=4,
        max_position_embeddings=2048,
        initializer_range=spread,
        pad_token_id=0,
        bos_token_id=1,
        eos_token_id=2,
    )
    LlamaForCausalLM(config).to(torch.bfloat16).save_pretrained(folder)
    words = Tokenizer(models.WordLevel({word: index for index, word in enumerate(VOCABULARY)}, unk_token="w0"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    special = {"pad_token": "w0", "bos_token": "w1", "eos_token": "w2"}
    PreTrainedTokenizerFast(tokenizer_object=words, chat_template=template, **special).save_pretrained(folder)


def write_prompts(folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    rows = ({"prompt": " ".join(VOCABULARY[start : start + 6]), "target": start + 6} for start in range(3, 67))
    (folder / "train.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


def write_chats(file: Path) -> None:
    """The same prompts in verl's layout. The source's name selects a scorer of verl's, should the job's own be lost."""
    rows = [
        {
            "data_source": "openai/gsm8k",
            "prompt": [{"role": "user", "content": " ".join(VOCABULARY[start : start + 6])}],
            "reward_model": {"style": "rule", "ground_truth": VOCABULARY[start + 6]},
            "extra_info": {"index": start},
        }
        for start in range(3, 67)
    ]
    Dataset.from_list(rows).to_parquet(file)


if __name__ == "__main__":
    write_model(Path(sys.argv[1], "model"), layers=2)
    write_model(Path(sys.argv[1], "small-model"), layers=1)
    write_prompts(Path(sys.argv[1], "prompts"))
    # Its output is far from uniform, so that wrong weights show in the probabilities.
    write_model(Path(sys.argv[1], "chat-model"), layers=2, template=TEMPLATE, spread=0.1)
    write_chats(Path(sys.argv[1], "chats.parquet"))

"""Small projects, judged in this process."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

from rldoctor.checking.registry import select_checks
from rldoctor.core.deadline import Deadline
from rldoctor.core.options import Level, Options
from rldoctor.host import Host
from rldoctor.job.reader import read_job
from rldoctor.job.values import inherited
from rldoctor.plugin import Context
from tests.rigs.doctor import clean_env, python_with

TRAIN = """\
import argparse
from datasets import load_dataset
from transformers import AutoTokenizer
from trl import GRPOConfig, GRPOTrainer
from rewards import exact

parser = argparse.ArgumentParser()
parser.add_argument("--model", default="./model")
parser.add_argument("--data", default="train.jsonl")
parser.add_argument("--batch", type=int, default=8)
parser.add_argument("--report", default="none")
args = parser.parse_args()
rows = load_dataset("json", data_files=args.data, split="train")
tokenizer = AutoTokenizer.from_pretrained(args.model)
# more
config = GRPOConfig(per_device_train_batch_size=args.batch, num_generations=2, report_to=args.report)
GRPOTrainer(args.model, [exact], config, rows, processing_class=tokenizer).train()
"""
REWARDS = """\
def exact(completions, answer, **kwargs):
    return [float(one[0]["content"] == truth) for one, truth in zip(completions, answer)]
"""
TEMPLATE = "{% for m in messages %}{{ m.role }} {{ m.content }} {% endfor %}"
CONFIG = {"model_type": "llama", "architectures": ["LlamaForCausalLM"], "max_position_embeddings": 64}
TOKENIZER = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "end", "chat_template": TEMPLATE}
# One token for each word.
VOCABULARY = {
    "version": "1.0",
    "added_tokens": [],
    "pre_tokenizer": {"type": "WhitespaceSplit"},
    "model": {"type": "WordLevel", "vocab": {"word": 0, "end": 1}, "unk_token": "word"},
}
# What the checks read of these packages. The tests that are marked `live` hold the same against the real ones.
_SOURCES = {
    "torch/__init__.py": "",
    "datasets/__init__.py": "",
    "transformers/__init__.py": "",
    "transformers/models/auto/configuration_auto.py": 'NAMES = ["llama"]',
    "trl/__init__.py": "GRPOConfig = GRPOTrainer = TrlParser = None",
}


def chat(text):
    return [{"role": "user", "content": text}]


def sums(count=8, **changes):
    """Rows; a column that is changed to `...` is left out."""
    rows = ({"prompt": chat(f"{n} + 1"), "answer": str(n + 1)} | changes for n in range(count))
    return [{key: value for key, value in row.items() if value is not ...} for row in rows]


def stand_in_python(folder):
    python = python_with(folder, trl="1.17.1", transformers="5.19.0", wandb="0.32.0", openrlhf="0.9.0")
    (site,) = Path(folder).glob("lib/python*/site-packages")
    for name, text in (_SOURCES | {"openrlhf/__init__.py": ""}).items():
        (site / name).parent.mkdir(parents=True, exist_ok=True)
        (site / name).write_text(text)
    return python


@dataclass
class Verdict:
    outcome: object

    @property
    def said(self):
        """The causes that fail, then those that warn, each with a `?`; or else the status."""
        marks = {"fail": "", "warn": "?"}
        found = {one.cause + marks[one.severity] for one in self.outcome.findings if one.severity in marks}
        return " ".join(sorted(found)) or str(self.outcome.status)

    @property
    def finding(self):
        (finding,) = self.outcome.findings
        return finding

    @property
    def place(self):
        evidence = self.finding.evidence[0]
        return evidence.file, evidence.line


class Project:
    """A healthy TRL project in the current folder."""

    def __init__(self, python, workspace, interpreters):
        self.python, self.command = python, "python train.py"
        self._workspace, self._interpreters = workspace, interpreters
        self.write({"train.py": TRAIN, "rewards.py": REWARDS, "train.jsonl": sums(), "model/pytorch_model.bin": ""})
        self.write({"model/config.json": CONFIG, "model/tokenizer_config.json": TOKENIZER})
        self.write({"model/tokenizer.json": VOCABULARY})

    def write(self, files):
        """A list is written as JSON Lines, and a dict as JSON."""
        for name, content in files.items():
            if isinstance(content, list):
                content = "".join(f"{json.dumps(row)}\n" for row in content)
            elif isinstance(content, dict):
                content = json.dumps(content, indent=1)
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return self

    def edit(self, old, new, file="train.py"):
        text = Path(file).read_text()
        assert old in text
        return self.write({file: text.replace(old, new)})

    def add(self, code):
        """Further lines before the trainer is built."""
        return self.edit("# more", code)

    def check(self, check_id, flags="", *, before="", level=Level.STATIC, skip=(), **variables):
        self.write({"job.sh": f"{before}\n{self.command} {flags}\n".lstrip()})
        environ = {
            name: text for name, text in clean_env(HOME=os.getcwd()).items() if not name.startswith(("HF_", "WANDB"))
        }
        environ |= variables
        host = Host(environ, self._workspace, Deadline.after(600))
        host.interpreter = self._interpreters
        job = read_job(
            command=(),
            script="job.sh",
            python=self.python,
            env=inherited(environ),
            cwd=os.getcwd(),
            interpreter=host.interpreter,
        )
        options = Options(script="job.sh", python=self.python, level=level, skip=skip)
        (check,) = select_checks([check_id], ())
        return Verdict(check.load().run(Context(job, host, options, Deadline.after(600), self._workspace)))

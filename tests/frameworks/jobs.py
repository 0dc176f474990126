"""Read and judge a script in this process, against packages that have metadata and no code."""

import json
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

from rldoctor.core.options import Options
from rldoctor.host.interpreter import Interpreter
from rldoctor.job.reader import read_job
from rldoctor.plugin import Context, Level, Outcome
from rldoctor_checks.config import check

TRAIN_PY = """
from trl import GRPOConfig, GRPOTrainer, ModelConfig, TrlParser

args, model = TrlParser((GRPOConfig, ModelConfig)).parse_args_and_config()
GRPOTrainer(model=model.model_name_or_path, args=args).train()
"""
MODEL = {
    "model_type": "qwen2",
    "architectures": ["Qwen2ForCausalLM"],
    "hidden_size": 96,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 12,
    "num_key_value_heads": 2,
    "max_position_embeddings": 4096,
    "vocab_size": 64,
}


@dataclass
class Verdict:
    job: object
    outcome: Outcome

    def found(self, severity):
        return [finding for finding in self.outcome.findings if finding.severity == severity]

    @property
    def fails(self):
        return sorted({finding.cause for finding in self.found("fail")})

    @property
    def warns(self):
        return sorted({finding.cause for finding in self.found("warn")})

    @property
    def said(self):
        """The causes that fail, then those that warn, each with a `?`."""
        return " ".join([*self.fails, *(f"{cause}?" for cause in self.warns)])

    @property
    def failure(self):
        (finding,) = self.found("fail")
        return finding


def interpreter_with(site, folders=None, **versions):
    for name, version in versions.items():
        info = Path(site, f"{name}-{version}.dist-info")
        info.mkdir(parents=True, exist_ok=True)
        (info / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
    return Interpreter("python", (3, 12), (str(site),), folders or {})


def judge_file(script, cwd, python, level=Level.STATIC, env=None):
    job = read_job(
        command=(), script=str(script), python="python", env=env or {}, cwd=str(cwd), interpreter=lambda _: python
    )
    host = SimpleNamespace(interpreter=lambda _: python, once=lambda _, read: read())
    return Verdict(job, check.run(Context(job, host, Options(script=str(script), level=level), None, None)))


class Project:
    """A folder with a TRL script, a model and data in it."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.write("train.py", TRAIN_PY)
        self.write("data/train.parquet", "")
        self.write("reward.py", "")
        self.model("models/small")

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)

    def model(self, name, **changes):
        self.write(f"{name}/config.json", json.dumps({**MODEL, **changes}))

    def judge(self, script, level=Level.STATIC, python=None, **versions):
        self.write("job.sh", script + "\n")
        site = self.folder / ".site" / "-".join(f"{name}{version}" for name, version in versions.items())
        return judge_file("job.sh", self.folder, python or interpreter_with(site, **versions), level)

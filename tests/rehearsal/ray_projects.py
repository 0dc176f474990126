"""Small projects for the trainers that run on Ray, and their rehearsal with the real frameworks."""

import contextlib
import json
import os
import shlex
import string
import subprocess
from dataclasses import dataclass
from pathlib import Path

from tests.rigs.doctor import ROOT, check, clean_env, job_python, missing
from tests.rigs.warm_python import warm_python

TEMPLATE = "{% for m in messages %}<{{ m['role'] }}>{{ m['content'] }}{% endfor %}<assistant>"
_LIBRARIES = (
    *("torch.distributed.fsdp", "torchdata.stateful_dataloader", "tensordict", "hydra", "ray", "transfer_queue"),
    *("datasets", "peft", "transformers.models.auto.processing_auto", "fastapi", "uvicorn"),
)
TYPED_DICT = str(ROOT / "tests/rigs/typed_dict")
_TO_PARQUET = """
import json, sys, pyarrow, pyarrow.parquet
pyarrow.parquet.write_table(pyarrow.Table.from_pylist(json.load(sys.stdin)), sys.argv[1])
"""


def overlays(*names):
    """A PYTHONPATH that puts other releases before those of the verl environment."""
    for name in names:
        if not (ROOT / ".envs" / name / "recipe.txt").exists():
            missing(f"no .envs/{name}: run scripts/test, which builds it")
    return os.pathsep.join(str(ROOT / ".envs" / name) for name in names)


@contextlib.contextmanager
def interpreter(*overlay_names, path=""):
    """Only the libraries under the framework are imported beforehand."""
    env = clean_env(PYTHONPATH=path or overlays(*overlay_names), HF_HUB_OFFLINE=1, OMP_NUM_THREADS=1)
    with warm_python(job_python("verl"), _LIBRARIES, env) as python:
        yield python


def chat(text):
    return [{"role": "user", "content": text}]


def write_model(folder, template=TEMPLATE):
    """A config and a tokenizer of letters. A rehearsal reads no weights."""
    vocabulary = {token: number for number, token in enumerate(["</s>", "<unk>", *string.printable])}
    tokenizer = {
        "version": "1.0",
        "added_tokens": [],
        "decoder": {"type": "Fuse"},
        "model": {"type": "BPE", "vocab": vocabulary, "merges": [], "unk_token": "<unk>"},
    }
    special = {"eos_token": "</s>", "pad_token": "</s>", "unk_token": "<unk>"}
    files = {
        "config.json": {"model_type": "llama", "architectures": ["LlamaForCausalLM"], "vocab_size": len(vocabulary)},
        "tokenizer.json": tokenizer,
        "tokenizer_config.json": {"tokenizer_class": "PreTrainedTokenizerFast", "chat_template": template, **special},
    }
    folder.mkdir(exist_ok=True)
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))


def write_rows(file, rows):
    if file.suffix == ".parquet":
        subprocess.run([job_python("verl"), "-c", _TO_PARQUET, file], input=json.dumps(rows), text=True, check=True)
    else:
        file.write_text("".join(json.dumps(row) + "\n" for row in rows))


@dataclass
class Rehearsed:
    result: dict

    def findings(self, severity):
        return [finding for finding in self.result["findings"] if finding["severity"] == severity]

    def causes(self, severity):
        return [finding["cause"] for finding in self.findings(severity)]

    @property
    def status(self):
        return self.result["status"]

    @property
    def text(self):
        return json.dumps(self.result)


def rehearse(folder, python, command, files=(), path=""):
    """Also asserts that the project is as it was."""
    for name, text in {"job.sh": shlex.join(command) + "\n", **dict(files)}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    before = _contents(folder)
    options = ("--rehearse", "--only", "rehearsal", "--python", python, "--script", "job.sh")
    run = check(*options, cwd=folder, env={"PYTHONPATH": path, "HF_HUB_OFFLINE": 1, "HOME": folder})
    assert _contents(folder) == before
    return Rehearsed(run.check("rehearsal"))


def _contents(folder):
    return {path: path.is_file() and path.stat().st_mtime_ns for path in Path(folder).rglob("*")}

"""The checks' verdicts, held against what datasets, transformers, TRL and the hub's client really do."""

import hashlib
import json
import os
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from rldoctor.plugin import Level
from tests.inputs.projects import CONFIG, TOKENIZER, VOCABULARY, chat, sums

pytestmark = pytest.mark.live
LINE = json.dumps(sums()[0])
FILES = {
    "bom.jsonl": "\ufeff" + f"{LINE}\r\n" * 8,
    "indented.jsonl": f"{json.dumps(sums()[0], indent=1)}\n" * 8,
    "array.json": json.dumps(sums()),
    "lenient.json": "[" + ",".join([LINE[:-1] + ",}"] * 8) + "]",
    "comma.json": "[" + f"{LINE}," * 8 + "]",
    "commas.jsonl": f"{LINE},\n" * 8,
    "cut.jsonl": f"{LINE}\n" * 8 + LINE[:9],
    "utf16.jsonl": (f"{LINE}\n" * 8).encode("utf-16"),
    "escape.jsonl": f"{LINE}\n".replace("+", "\\(") * 8,
    "empty.jsonl": "",
}
LOAD = """\
import datasets, json, sys
def loads(file):
    try:
        return bool(datasets.load_dataset("json", data_files=file, split="train"))
    except Exception:
        return False
rows = datasets.Dataset.from_json("train.jsonl")
rows.save_to_disk("saved")
datasets.DatasetDict(train=rows.remove_columns("answer")).save_to_disk("splits")
datasets.load_dataset("MySums")
print(json.dumps({file: loads(file) for file in sys.argv[1:]}))
"""


def run(python, code, *words):
    env = {**os.environ, "HF_HOME": "cache", "HF_HUB_OFFLINE": "1"}
    done = subprocess.run([python, "-c", code, *words], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def test_a_file_fails_exactly_where_datasets_refuses_it_and_its_folders_are_read(real):
    loads = run(real.write(FILES | {"MySums/train.jsonl": sums()}).python, LOAD, *FILES)
    assert {file: real.check("data", f"--data {file}").said != "dataset-format" for file in FILES} == loads
    real.edit('load_dataset("json", data_files=args.data, split="train")', "load_from_disk(args.data)")
    real.edit("import load_dataset", "import load_dataset, load_from_disk")
    assert "all 8 rows" in real.check("data", "--data saved").outcome.summary
    assert real.check("data", "--data MySums").said == "dataset-format"
    assert "'answer'" in real.edit("(args.data)", '(args.data)["train"]').check("data", "--data splits").finding.message
    real.edit("load_from_disk(", "load_dataset(")
    assert "load_from_disk" in real.check("data", "--data saved").finding.fix
    os.rename("MySums", "gone")
    assert "all 8 rows" in real.check("data", "--data MySums", HF_HOME=os.path.abspath("cache")).outcome.summary


PARSER = """\
from dataclasses import dataclass, field
from typing import Literal, Optional
from transformers import HfArgumentParser

@dataclass
class Settings:
    name: str
    steps: Optional[int] = None
    cache: bool = True
    mode: Literal["a", "b"] = "a"
    tags: list[str] = field(default_factory=list, metadata={"aliases": ["-t"]})

HfArgumentParser(Settings).parse_args_into_dataclasses()
"""
TRY_FLAGS = """\
import json, runpy, sys
def takes(flags):
    sys.argv = ["train.py", *flags.split()]
    try:
        return bool(runpy.run_path("train.py"))
    except (SystemExit, ValueError):
        return False
sys.modules["torch"] = None
print(json.dumps({flags: takes(flags) for flags in sys.argv[1:]}))
"""


def test_flags_fail_exactly_where_the_dataclass_parser_refuses_them(real):
    more = [
        "",
        "--steps 1.5",
        "--no_cache",
        "--cache no",
        "--cache maybe",
        "--mode c",
        "-t x y",
        "--ste 1",
        "--stpes 1",
    ]
    commands = ["--steps 1", *(f"--name x {flags}" for flags in more)]
    takes = run(real.write({"train.py": PARSER}).python, TRY_FLAGS, *commands)
    assert set(takes.values()) == {True, False}
    assert {flags: real.check("code", flags).said == "pass" for flags in commands} == takes


def test_trls_own_script_is_followed_to_its_data_and_rewards(real):
    real.write({"set/train.jsonl": sums(), "grpo.yaml": "model_name_or_path: ./model\ndataset_name: set"})
    real.command = "trl grpo --config grpo.yaml --reward_funcs"
    assert [real.check(name, "rewards.exact").said for name in ("data", "model", "code")] == ["pass"] * 3
    assert "'solution'" in real.check("data", "accuracy_reward").finding.message
    assert real.check("code", "rewards.exakt").said == "user-code"
    real.edit("**kwargs", "prompts", "rewards.py")
    assert "trainer_state" in real.check("code", "rewards.exact").finding.message


def test_the_installed_lists_of_models_are_read(real):
    assert real.check("model").said == "pass"
    real.edit("num_generations=2", "use_vllm=True, vllm_mode='colocate'")
    assert "known to transformers and vLLM" in real.check("model").outcome.summary
    assert (
        real.write({"model/config.json": CONFIG | {"architectures": ["WrenLM"]}}).check("model").said
        == "package-mismatch?"
    )
    assert real.write({"model/config.json": CONFIG | {"model_type": "wren"}}).check("model").said == "package-mismatch"


def test_the_real_tokenizer_and_template_are_tried_on_the_rows(real):
    real.write({"train.jsonl": sums() + sums(1, prompt=chat("word " * 99))})
    verdict = real.edit("num_generations=2", "num_generations=2, use_vllm=True, vllm_mode='colocate'").check(
        "data", level=Level.FULL
    )
    assert (verdict.said, verdict.place) == ("context-overflow", ("train.jsonl", 9))
    real.write({"model/chat_template.jinja": "{{ raise_exception('Roles must alternate') }}"})
    finding = real.check("model", level=Level.FULL).finding
    assert (finding.severity, "Roles must alternate" in finding.evidence[0].text) == ("fail", True)


class Hub(BaseHTTPRequestHandler):
    """Serves `org/open`, and `org/gated` to one token."""

    def do_HEAD(self):
        self.server.asked.append(self.path)
        model, _, name = self.path.lstrip("/").partition("/resolve/main/")
        shape = {"hidden_size": 96, "num_attention_heads": 6}
        files = {"config.json": CONFIG | shape, "tokenizer_config.json": TOKENIZER, "tokenizer.json": VOCABULARY}
        status, error = (200, "") if name in files else (404, "EntryNotFound")
        if model == "org/gated" and self.headers["Authorization"] != "Bearer right":
            status, error = 403, "GatedRepo"
        elif model not in ("org/open", "org/gated"):
            status, error = 404, "RepoNotFound"
        body = json.dumps(files.get(name)).encode()
        self.send_response(status)
        for header in {
            "X-Error-Code": error,
            "X-Repo-Commit": "c" * 40,
            "ETag": hashlib.sha1(body).hexdigest(),
            "Content-Length": len(body),
        }.items():
            self.send_header(*header)
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *words):
        pass


@pytest.fixture
def hub():
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.asked = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_the_hub_is_asked_with_the_jobs_own_settings(real, hub):
    def asking(model, **more):
        endpoint = f"http://127.0.0.1:{hub.server_port}"
        return real.check("model", f"--model {model}", level=Level.FULL, HF_ENDPOINT=endpoint, **more)

    assert "gated" in asking("org/gated", HF_TOKEN="wrong").finding.message
    assert asking("org/opne").said == "model-access"
    assert asking("org/gated", before="hf auth login --token $TOKEN").said == "model-access?"
    assert "its tokenizer loads" in asking("org/gated", HF_TOKEN="right").outcome.summary
    assert not any(path.endswith((".safetensors", ".bin")) for path in hub.asked)
    assert not list(Path().glob(".cache/huggingface/hub/models*"))


def test_a_hub_that_cannot_be_reached_only_warns(real, hub):
    hub.shutdown()
    hub.server_close()
    endpoint = f"http://127.0.0.1:{hub.server_port}"
    assert real.check("model", "--model org/open", level=Level.FULL, HF_ENDPOINT=endpoint).said == "model-access?"


def test_the_other_checks_get_the_shape_of_a_model_on_the_hub(real, hub):
    real.command = "vllm serve org/open --tensor-parallel-size 4"
    more = {"level": Level.FULL, "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}"}
    assert real.check("config", skip=("model",), **more).said == "pass"
    assert not hub.asked
    assert real.check("config", **more).said == "parallel-layout"

"""The rehearsal of slime. It is on no package index, so a miniature with the same seams stands in for it."""

import sys

import pytest

from tests.frameworks.slime_jobs import ENTRY
from tests.rehearsal.ray_projects import rehearse, write_rows

pytestmark = pytest.mark.slow

MINIATURE = {
    "train.py": ENTRY.format(package="slime")
    + "from slime.ray.placement_group import create_placement_groups\ncreate_placement_groups(args)",
    "slime/__init__.py": "",
    "slime/ray/placement_group.py": "def create_placement_groups(args): raise SystemExit('it asked for GPUs')",
    "slime/utils/arguments.py": """
import argparse

def parse_args():
    parser = argparse.ArgumentParser()
    for name in ("custom-rm-path", "reward-key", "rm-type", "debug-train-only", "group-rm", "eval-function-path"):
        parser.add_argument("--" + name)
    parser.add_argument("--rollout-function-path", default="slime.rollout.sglang_rollout.generate_rollout")
    parser.add_argument("--label-key", default="answer")
    parser.set_defaults(rollout_batch_size=4, custom_generate_function_path=None)
    parser.set_defaults(data_source_path="slime.utils.data.Rows")
    return parser.parse_args()
""",
    "slime/utils/misc.py": """
import importlib

def load_function(path):
    module, _, name = path.rpartition(".")
    return getattr(importlib.import_module(module), name)
""",
    "slime/utils/data.py": """
import json
from types import SimpleNamespace

def read_file(path):
    return map(json.loads, open(path))

class Rows:
    def __init__(self, args):
        rows = [SimpleNamespace(prompt=row["prompt"], label=row[args.label_key]) for row in read_file("rows.jsonl")]
        self.dataset = SimpleNamespace(samples=rows)
""",
    "slime/utils/http_utils.py": "def init_http_client(args): ...\nasync def post(url, payload, max_retries=60): 1 / 0",
    "slime/rollout/sglang_rollout.py": """
from types import SimpleNamespace
from slime.utils.http_utils import post
from slime.utils.misc import load_function

generate_rollout = None

def GenerateState(args):
    tokenizer = SimpleNamespace(eos_token="", eos_token_id=0, encode=lambda text, **_: list(text.encode()))
    return SimpleNamespace(tokenizer=tokenizer, sampling_params={})

async def generate_and_rm_group(args, group, sampling_params):
    for sample in group:
        sample.response = (await post(f"http://{args.sglang_router_ip}:{args.sglang_router_port}/generate", {}))["text"]
        sample.reward = await load_function(args.custom_rm_path)(args, sample)
    return group
""",
    "own.py": """
async def exact(args, sample):
    return float(sample.response == sample.label)

async def detailed(args, sample):
    return {"score": await exact(args, sample)}

async def fragile(args, sample):
    return float(sample.response)
""",
}


@pytest.fixture
def slime(tmp_path):
    def run(flags, rows=20):
        write_rows(tmp_path / "rows.jsonl", [{"prompt": f"{n} + 500?", "answer": f"{n + 500}"} for n in range(rows)])
        return rehearse(tmp_path, sys.executable, ["python", "train.py", *flags.split()], MINIATURE)

    return run


@pytest.mark.parametrize("flags", ["--custom-rm-path own.exact", "--custom-rm-path own.detailed --reward-key score"])
def test_a_healthy_job_shows_its_prompt_and_rewards(slime, flags):
    done = slime(flags)
    assert done.status == "pass", done.text
    assert "0 + 500?" in done.text and "rubbish 0, ground truth 1" in done.text


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--custom-rm-path own.fragile", "user-code"),
        ("--custom-rm-path own.detailed", "user-code"),
        ("--custom-rm-path own.exact --eval-function-path own.absent", "user-code"),
        ("--custom-rm-path own.exact --label-key label", "dataset-format"),
    ],
)
def test_a_fault_of_the_job_fails(slime, flags, cause):
    done = slime(flags)
    assert done.causes("fail") == [cause], done.text


def test_a_rollout_function_of_its_own_is_imported_and_not_run_on_a_sample_of_the_rows(slime):
    done = slime("--rollout-function-path own.fragile", rows=2500)
    assert done.status == "pass", done.text
    assert "a rollout function of its own" in done.text and "a sample of 2000" in done.text

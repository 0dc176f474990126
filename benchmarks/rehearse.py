"""Time a rehearsal against a bare import of the trainer, with a small data set and a large one.

Usage: .venv/bin/python benchmarks/rehearse.py [--python .envs/current/bin/python] [--rounds 3] [--gib 2]

It compares processor time, which other work on the machine disturbs less than wall time.
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))

from tests.rehearsal.plays import write  # noqa: E402
from tests.rehearsal.trl_project import LLAMA, project, rows  # noqa: E402

TARGET = 1.5
IMPORT = "import os; from datasets import load_dataset; from trl import GRPOConfig, GRPOTrainer; os._exit(0)"
# The depth and vocabulary of Qwen2.5-7B, which a rehearsal keeps.
MODEL = LLAMA | {"num_hidden_layers": 28, "vocab_size": 152064}


def processor_seconds(command: list[str], folder: Path) -> tuple[float, str]:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    env = {**os.environ, "HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}
    output = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, check=True).stdout
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, output


def rehearsal(python: str, folder: Path) -> float:
    options = ["--rehearse", "--only", "rehearsal", "--format", "json", "--python", python, "--script", "job.sh"]
    seconds, output = processor_seconds([sys.executable, "-m", "rldoctor", "check", *options], folder)
    (check,) = json.loads(output)["checks"]
    if not check["finished"]:
        sys.exit(f"The rehearsal did not finish: {check['summary']}")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--python", default=ROOT / ".envs/current/bin/python", type=os.path.abspath)
    parser.add_argument("--rounds", default=3, type=int)
    parser.add_argument("--gib", default=2, type=float)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folders = {"16 rows": Path(scratch, "small"), f"{given.gib:g} GiB": Path(scratch, "large")}
        small, large = folders.values()
        for folder in (small, large):
            write(folder, project((json.dumps(LLAMA), json.dumps(MODEL))))
        block = rows(10_000)
        with open(large / "data/train.jsonl", "w") as file:
            file.writelines(block for _ in range(int(given.gib * (1 << 30)) // len(block)))
        ratios: dict[str, list[float]] = {name: [] for name in folders}
        for _ in range(given.rounds):
            bare, _ = processor_seconds([str(given.python), "-c", IMPORT], small)
            for name, folder in folders.items():
                ratios[name].append(rehearsal(str(given.python), folder) / bare)
    for name, found in ratios.items():
        print(f"{name}: {statistics.median(found):.2f}x the import (target {TARGET}x)")


if __name__ == "__main__":
    main()

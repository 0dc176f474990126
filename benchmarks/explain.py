"""Time `rldoctor explain` on generated verl logs, beside ripgrep or a Python that only imports, and check each verdict.

python benchmarks/explain.py --gigabytes 1 10 --repeats 1000000
"""

import argparse
import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

# What someone might search a failed job's log for.
ERROR_STRINGS = """\
CUDA out of memory|OutOfMemoryError|Address already in use|Connection closed by peer|Connection reset by peer
Connection refused|Watchdog caught collective operation timeout|No space left on device|Segmentation fault
Traceback (most recent call last)|NCCL WARN|NCCL error|oom-kill|Killed process|device-side assert
illegal memory access|uncorrectable ECC|undefined symbol|No module named|cannot import name|ActorDiedError
ChildFailedError|DUE TO TIME LIMIT|Too many open files|Bus error|Server is not up yet|Duplicate GPU detected
no kernel image|No CUDA GPUs are available|Name or service not known|must be divisible|is not in struct|gated repo
Disk quota exceeded|exitcode: -9|running low on memory""".replace("\n", "|").split("|")

COMPLETION = """\
the sum of both sides is so we can find that number then check it again because each term must be equal to first
second value answer wait let me compute this carefully therefore result No Now Consider Since Total"""
WORDS = COMPLETION.split()
METRIC_GROUPS = [
    "global_seqlen",
    "critic/score",
    "critic/rewards",
    "critic/advantages",
    "critic/returns",
    "response_length",
    "prompt_length",
    "num_turns",
    "response_length_non_aborted",
    "actor/entropy",
    "actor/pg_loss",
    "actor/ppo_kl",
    "perf/mfu",
    "perf/throughput",
    "timing_s/agent_loop",
    "rollout_corr/log_ppl_diff",
    "rollout_corr/ppl_ratio",
    "training/trajectory_staleness",
]
DRIVER, SCORER = "\x1b[36m(TaskRunner pid=3900)\x1b[0m", "\x1b[36m(RewardLoopWorker pid=3950)\x1b[0m"
FAILURE = """\
Error executing job with overrides: ['algorithm.adv_estimator=grpo']
Traceback (most recent call last):
  File "/env/site-packages/verl/trainer/main_ppo.py", line 97, in run_ppo
    ray.get(runner.run.remote(config))
ray.exceptions.RayTaskError(OutOfMemoryError): ray::WorkerDict.actor_rollout_update_actor() (pid=4100, ip=10.0.0.4)
  File "/env/site-packages/verl/workers/actor/dp_actor.py", line 412, in update_policy
    loss.backward()
torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB.
"""
REFERENCE_IMPORTS = [sys.executable, "-c", "import click, rich, requests, psutil, pynvml"]
SYMPTOM = "[rank{rank}]: RuntimeError: [gloo/transport/tcp/pair.cc:534] Connection closed by peer [10.0.0.4]:{port}\n"


@dataclass
class Timing:
    wall_s: float
    cpu_s: float
    megabytes: float
    output: bytes


def metrics_line(step: int, chance: random.Random) -> str:
    """A step of verl's console logger: about 3 kB."""
    values = {f"{group}/{name}": chance.random() for group in METRIC_GROUPS for name in ("min", "max", "mean")}
    values |= {f"timing_s/{name}": chance.random() * 40 for name in ("gen", "old_log_prob", "update_actor", "step")}
    values |= {"training/rollout_probs_diff_mean": 0.004 + chance.random() / 500, "actor/grad_norm": chance.random()}
    return f"{DRIVER} step:{step} - " + " - ".join(f"{name}:{value}" for name, value in values.items()) + "\n"


def verl_step(step: int, chance: random.Random) -> Iterator[str]:
    """Engine statistics, scored samples, the bar, the metrics, and now and then a warning."""
    clock = f"05-14 {step // 3600 % 24:02}:{step // 60 % 60:02}:{step % 60:02}"
    for number in range(8):
        engine = f"\x1b[36m(vLLMHttpServer pid={4000 + number})\x1b[0m"
        yield f"{engine} INFO {clock} [loggers.py:111] Engine 000: Avg generation throughput: {step % 977}.5 tokens/s\n"
    for _ in range(4):
        yield f"{DRIVER} [prompt] {' '.join(chance.choices(WORDS, k=30))}\n{DRIVER} [response] <think>\n"
        yield from (f"{DRIVER} {' '.join(chance.choices(WORDS, k=25))}\n" for _ in range(12))
        yield f"{DRIVER} </think> #### 18\n{DRIVER} [ground_truth] 18\n{DRIVER} [score] 1.0\n"
    if step % 20 == 0:
        yield f"{SCORER} WARNING {clock} [reward.py:40] TimeoutError while grading sample {step}, skipping it\n"
    yield f"{DRIVER} Training Progress:  12%|█▏        | {step}/9000000 [3:02:11<21:35:02, 61.20s/it]\n"
    yield metrics_line(step, chance)


def training_log(size: int) -> Iterator[bytes]:
    """A verl job that trains until a worker runs out of memory."""
    chance = random.Random(0)
    steps = (line for step in range(1, min(size // 12_000, 1000) + 1) for line in verl_step(step, chance))
    filler = "".join(steps).encode()
    yield from [filler] * max(size // len(filler), 1)
    yield FAILURE.encode()


def flood(repeats: int) -> Iterator[bytes]:
    yield FAILURE.encode()
    yield from (SYMPTOM.format(rank=4 + index % 508, port=index % 65536).encode() for index in range(repeats))


def timed(command: list[str], runs: int) -> Timing:
    """The medians of several runs."""
    timings = []
    for _ in range(runs):
        with tempfile.TemporaryFile() as output:
            start = time.perf_counter()
            process = subprocess.Popen(command, stdout=output)
            _, status, usage = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(status)
            timings.append((time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024))
            output.seek(0)
            printed = output.read(1 << 20)
    wall, cpu, megabytes = map(statistics.median, zip(*timings, strict=True))
    return Timing(wall, cpu, megabytes, printed)


def compare(title: str, chunks: Iterable[bytes], folder: str, runs: int, peer: list[str] | None = None) -> None:
    """Print one row of the table. The peer is ripgrep unless another is given."""
    log = Path(folder, "job.log")
    with log.open("wb") as file:
        file.writelines(chunks)
        os.fsync(file.fileno())
    ours = timed([sys.executable, "-m", "rldoctor", "explain", "--format", "json", str(log)], runs)
    cause = (json.loads(ours.output)["root_cause"] or {}).get("cause")
    if cause != "gpu-oom":
        sys.exit(f"{title}: the verdict is {cause}, not gpu-oom")
    theirs = timed(peer or ["rg", "-n", "-F", *(f"-e{text}" for text in ERROR_STRINGS), str(log)], runs)
    log.unlink()
    cells = f"{ours.wall_s:.2f} s | {ours.cpu_s:.2f} s | {ours.megabytes:.0f} MB | {theirs.wall_s:.2f} s"
    print(f"| {title} | {cells} | {ours.wall_s / theirs.wall_s:.2f}x | {ours.cpu_s / theirs.cpu_s:.2f}x |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, nargs="*", default=[1.0], help="sizes of the training log")
    parser.add_argument("--repeats", type=int, nargs="*", default=[1_000_000], help="repeats of one error")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--folder", help="where to write the logs; they are deleted afterwards")
    options = parser.parse_args()
    if not shutil.which("rg"):
        sys.exit("ripgrep (rg) is not installed")
    print("| log | explain | its CPU time | its memory | peer | ratio | of CPU time |\n|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        compare("100 lines, beside the imports", training_log(13_000), folder, max(options.runs, 21), REFERENCE_IMPORTS)
        for gigabytes in options.gigabytes:
            compare(f"{gigabytes:g} GB of training", training_log(int(gigabytes * 1e9)), folder, options.runs)
        for repeats in options.repeats:
            compare(f"{repeats:,} repeats of one error", flood(repeats), folder, options.runs)


if __name__ == "__main__":
    main()

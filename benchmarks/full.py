"""Time `rldoctor check` at `full` against a bare start of the same tiny vLLM server, up to its first completion.

Usage: .venv/bin/python benchmarks/full.py [--python .envs/current/bin/python] [--rounds 3]

The bare server has the same model, flags, variables and cache, and lacks only rldoctor's extension.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

from rldoctor.children.workspace import Workspace
from rldoctor.core.deadline import Deadline
from rldoctor.host import Host
from rldoctor.host.sockets import free_port
from rldoctor.job.allocation import allocated_gpus
from rldoctor.sync.confinement import LOOPBACK, confined
from rldoctor.sync.protocol import Transport
from rldoctor.sync.throwaway import Setup, start_server
from rldoctor.sync.tiny_model import write_tiny_model
from rldoctor.sync.vllm_native import VLLM
from rldoctor.sync.web import Client

TARGET = 1.3
ROOT = Path(__file__).resolve().parent.parent


def bare_start(workspace: Workspace, python: str, cache: Path) -> float:
    deadline, scratch, port = Deadline.after(900), workspace.folder("bare"), free_port()
    host = Host(dict(os.environ), workspace, deadline)
    gpus = tuple(gpu for gpu in allocated_gpus(host.gpus(), host.environ) if gpu.usable)[:1]
    setup = Setup(VLLM, host.interpreter(python).version("vllm"), Transport.GLOO, gpus)
    words = setup.arguments(write_tiny_model(scratch / "model").folder, port)
    command = [python, *words[: words.index("--worker-extension-cls")]]
    env = {**confined(host.environ, scratch), **setup.variables(), "VLLM_CACHE_ROOT": str(cache)}
    env.update(CUDA_VISIBLE_DEVICES=",".join(gpu.label for gpu in gpus), CUDA_DEVICE_ORDER="PCI_BUS_ID")
    client, call = Client(f"http://{LOOPBACK}:{port}", {}, deadline), setup.protocol().completion()
    start = time.perf_counter()
    with start_server(workspace, command, env, scratch, client) as server:
        server.wait_until_up()
        reply = client.post(call.path, call.body, patience=600)
        if reply.status != 200:
            sys.exit(f"The bare server did not generate: {reply}")
        return time.perf_counter() - start


def full_check(python: str, cache: Path) -> float:
    command = ["env", f"VLLM_CACHE_ROOT={cache}", sys.executable, "-m", "rldoctor", "check", "--python", python]
    start = time.perf_counter()
    done = subprocess.run([*command, "--format", "json"], capture_output=True, text=True)
    seconds = time.perf_counter() - start
    checks = {check["id"]: check for check in json.loads(done.stdout)["checks"]}
    broadcast = checks["broadcast"]
    slow = (f"{name} {check['duration_s']:.1f} s" for name, check in checks.items() if check["duration_s"] >= 0.5)
    print(f"full check {seconds:.1f} s: {', '.join(slow)}", file=sys.stderr)
    if broadcast["status"] != "pass":
        sys.exit(f"The broadcast did not pass: {broadcast['summary']}")
    return seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default=str(ROOT / ".envs" / "current" / "bin" / "python"))
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    python = str(Path(options.python).absolute())
    with Workspace() as workspace:
        cache, empty = workspace.folder("cache"), workspace.folder("empty")
        first = (bare_start(workspace, python, cache), full_check(python, empty))
        rounds = [(bare_start(workspace, python, cache), full_check(python, cache)) for _ in range(options.rounds)]
    later = tuple(statistics.median(times) for times in zip(*rounds, strict=True))
    for label, (bare, full) in (("vLLM's cache empty", first), (f"warm, median of {len(rounds)}", later)):
        print(f"{label}: bare start {bare:.1f} s, full check {full:.1f} s, ratio {full / bare:.2f} (target {TARGET})")
    return int(later[1] > TARGET * later[0])


if __name__ == "__main__":
    sys.exit(main())

"""Join the Ray cluster, put an actor on each node, and pass lines between the doctor and the agents that they start."""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
import tempfile
import threading
from typing import Any

from . import channel

# Without these, an actor that asks for no GPU is shown none.
_SHOW_GPUS = {"RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1", "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0"}
# The agent's first steps. The sweeper removes the folder when the agent has gone, however it went.
_START = """
import io, os, subprocess, sys, tempfile, zipfile
if sys.version_info < (3, 10):
    sys.exit("its Python is %d.%d, and rldoctor needs 3.10" % sys.version_info[:2])
folder = tempfile.mkdtemp(prefix="rldoctor-")
sweeper = subprocess.Popen(["sh", "-c", 'read _; rm -rf "$0"', folder], stdin=subprocess.PIPE,
                           stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, start_new_session=True)
zipfile.ZipFile(io.BytesIO(sys.stdin.buffer.read(int(sys.argv[1])))).extractall(folder)
sys.path[:] = [folder + "/own", *filter(None, sys.path), sys.argv[2], folder + "/libraries"]
from rldoctor.cluster.node.main import serve
serve()
"""
_emitting = threading.Lock()


def relay_class() -> type:
    """Make the actor's class. Being local, it is sent along by Ray, and not imported on the node."""
    start = _START

    class Relay:
        def __init__(self, bundle: bytes) -> None:
            import ray

            vendored = os.path.join(os.path.dirname(ray.__file__), "thirdparty_files")
            self.errors = tempfile.TemporaryFile()  # noqa: SIM115 - it lasts as long as the actor
            self.agent: Any = subprocess.Popen(
                [sys.executable, "-B", "-c", start, str(len(bundle)), vendored],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self.errors,
            )
            self.unsent = bundle

        def ask(self, line: str) -> dict[str, str]:
            with contextlib.suppress(OSError):
                self.agent.stdin.write(self.unsent + line.encode() + b"\n")
                self.agent.stdin.flush()
            self.unsent = b""
            if reply := self.agent.stdout.readline():
                return {"reply": reply.decode()}
            self.errors.seek(0)
            last_words = self.errors.read().decode(errors="replace").strip().rpartition("\n")[2]
            return {"broke": last_words or f"exit status {self.agent.wait()}"}

        def close(self) -> None:
            with contextlib.suppress(OSError, subprocess.TimeoutExpired):
                self.agent.stdin.close()
                self.agent.wait(4)

    return Relay


def main(arguments: dict[str, Any]) -> None:
    channel.stage("import ray")
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    channel.stage("connect")
    ray.init(address=arguments["address"], log_to_driver=False, logging_level="ERROR")
    channel.emit("cluster", nodes=describe_nodes(ray), most_gpus=autoscaler_gpus(ray))
    with open(arguments["bundle"], "rb") as file:
        bundle = ray.put(file.read())
    relay = ray.remote(num_cpus=0, max_concurrency=2, runtime_env={"env_vars": {**arguments["env"], **_SHOW_GPUS}})(
        relay_class()
    )
    actors: dict[str, Any] = {}
    while (order := channel.receive()) and "node" in order:
        node = order["node"]
        if node not in actors:
            actors[node] = relay.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False)).remote(
                bundle
            )
        threading.Thread(target=pass_on, args=[ray, node, actors[node].ask.remote(order["line"])], daemon=True).start()
    closing = [actor.close.remote() for node, actor in actors.items() if order is None or node not in order["lost"]]
    if closing:
        ray.wait(closing, num_returns=len(closing), timeout=5)
    ray.shutdown()


def pass_on(ray: Any, node: str, pending: Any) -> None:
    try:
        answer = ray.get(pending)
    except Exception as error:
        answer = {"gone": f"{type(error).__name__}: {error}"[:2000]}
    with _emitting:
        channel.emit("answer", node=node, **answer)


def describe_nodes(ray: Any) -> list[dict[str, Any]]:
    try:
        free = ray._private.state.available_resources_per_node()
    except Exception:  # no public call gives it; without it, all counts as free
        free = {}
    return [
        {
            "id": node["NodeID"],
            "hostname": node["NodeManagerHostname"] or node["NodeManagerAddress"],
            "alive": node["Alive"],
            "head": "node:__internal_head__" in node["Resources"],
            "gpus": node["Resources"].get("GPU", 0),
            "free_gpus": free.get(node["NodeID"], node["Resources"]).get("GPU", 0),
            "free_cpus": free.get(node["NodeID"], node["Resources"]).get("CPU", 0),
            # 2 is UNEXPECTED_TERMINATION; the others are an autoscaler's or an operator's doing.
            "death": (node.get("DeathReasonMessage") or "it stopped answering")
            if node.get("DeathReason") == 2
            else None,
        }
        for node in ray.nodes()
    ]


def autoscaler_gpus(ray: Any) -> float:
    """The most GPUs that an autoscaler may bring; 0 without one."""
    try:
        return float((ray._private.state.state.get_max_resources_from_cluster_config() or {}).get("GPU", 0))
    except Exception:  # older releases do not say
        return 0

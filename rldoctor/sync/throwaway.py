"""A real rollout server of our own, on loopback, that writes only into a scratch folder."""

import contextlib
import json
import os
import re
import shutil
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.version import Version

from ..children.probe import LAUNCHER, Probe, signal_name
from ..children.workspace import Workspace
from ..core.deadline import Deadline
from ..host.gpus import Gpu
from ..host.proxies import is_proxy_variable
from . import sglang, vllm_native
from .protocol import Protocol, Transport
from .server import Kind, Server
from .session import Fault, Stage, StageFailed
from .sglang import SGLANG
from .survey import health
from .tiny_model import CONTEXT
from .vllm_extension import VllmExtension
from .vllm_native import VLLM
from .web import Client, NoReply

LOOPBACK = "127.0.0.1"
_SERVED_NAME = "tiny"
# Earlier releases accept no backend name but their own.
_OPEN_BACKENDS = "0.22"
_SHARE_OF_GPU = "0.2"
# What a launcher or the job set for its own ranks and servers.
_NOT_OURS = re.compile(
    r"(LOCAL_|GROUP_|NODE_)?(RANK|WORLD_SIZE)|MASTER_(ADDR|PORT)|TORCHELASTIC_.*|RAY_ADDRESS|NCCL_(COMM_ID|DEBUG_FILE)"
    r"|VLLM_(PORT|API_KEY|DP_.*|PP_LAYER_PARTITION|LOGGING_CONFIG_PATH|CONFIGURE_LOGGING|USE_MODELSCOPE)"
    r"|PROMETHEUS_MULTIPROC_DIR"
)
# Those that are unset default to a place under HOME or TMPDIR.
_FOLDERS = re.compile(
    r"XDG_\w+_HOME|HF_(HOME|\w*CACHE)|\w+_(CACHE_(DIR|ROOT|PATH)|CONFIG_ROOT|WORKSPACE_BASE)|TORCH_EXTENSIONS_DIR"
)


@dataclass(frozen=True)
class Setup:
    kind: Kind
    version: Version | None
    transport: Transport
    gpus: tuple[Gpu, ...] = ()
    tp: int = 1
    pp: int = 1
    executor: str | None = None

    def protocol(self, running: Client | None = None) -> Protocol:
        """Only a server that is running can be asked for the routes that no version number tells."""
        server = Server(self.kind, self.version, self.tp * self.pp, served_name=_SERVED_NAME)
        if self.kind not in (VLLM, SGLANG):
            protocol = self.kind.speak(server, has_gpu=True, is_local=True)
            assert isinstance(protocol, Protocol)  # it gave the arguments for a server that it can speak to
            return protocol
        if self.kind is SGLANG:
            features = frozenset([sglang.SESSIONS] if running and sglang.has_sessions(running) else [])
            return sglang.Sglang(replace(server, features=features), self.transport)
        too_old = server.before(vllm_native.FIRST_RELEASE if self.transport.uses_nccl else _OPEN_BACKENDS)
        return (VllmExtension if too_old else vllm_native.VllmNative)(server, self.transport)

    def own_arguments(self) -> list[str] | None:
        """Those of a framework's own server, where this release of it can be tried."""
        return self.kind.throwaway_arguments(self.version, self.tp, _SHARE_OF_GPU, CONTEXT)

    def arguments(self, model: Path, port: int) -> list[str]:
        """For the job's Python."""
        has_bfloat16 = all((gpu.capability or (8, 0)) >= (8, 0) for gpu in self.gpus)
        common = ["--host", LOOPBACK, "--port", str(port), "--dtype", "bfloat16" if has_bfloat16 else "float16"]
        if own := self.own_arguments():
            return [*own, "--model", str(model), *common]
        if self.kind is SGLANG:
            return [
                *("-m", "sglang.launch_server", "--model-path", str(model), *common, "--tp-size", str(self.tp)),
                *("--mem-fraction-static", _SHARE_OF_GPU, "--max-total-tokens", "4096"),
                *("--attention-backend", "triton", "--sampling-backend", "pytorch"),  # FlashInfer would compile anew
            ]
        return [
            *("-m", "vllm.entrypoints.cli.main", "serve", str(model), *common, "--served-model-name", _SERVED_NAME),
            *("--enforce-eager", "--max-model-len", str(CONTEXT), "--max-num-seqs", "4"),
            *("--tensor-parallel-size", str(self.tp), "--pipeline-parallel-size", str(self.pp)),
            *(("--distributed-executor-backend", self.executor) if self.executor else ()),
            *(("--gpu-memory-utilization", _SHARE_OF_GPU) if self.gpus else ()),
            *self._vllm_sync_arguments(),
        ]

    def variables(self) -> dict[str, str]:
        """A CPU build then keeps a lone worker in its engine's process, as a GPU build does, and saves an import."""
        return {"VLLM_ENABLE_V1_MULTIPROCESSING": "0"} if self.kind is VLLM and not self.gpus else {}

    def _vllm_sync_arguments(self) -> list[str]:
        protocol = self.protocol()
        if isinstance(protocol, VllmExtension):
            module = "rldoctor_probes.vllm_extension"
            # The V0 engine of early releases can't be reached from another process.
            in_process = ["--disable-frontend-multiprocessing"] if protocol.server.before("0.10") else []
            return ["--worker-extension-cls", f"{module}.Worker", "--middleware", f"{module}.routes", *in_process]
        if self.transport.uses_nccl:
            return ["--weight-transfer-config", json.dumps({"backend": "nccl"})]
        engine = ["--worker-extension-cls", "rldoctor_probes.vllm_gloo_engine.Worker"]
        return [*engine, "--weight-transfer-config", json.dumps({"backend": "gloo"})]


def confined(env: Mapping[str, str], scratch: Path) -> dict[str, str]:
    """The job's environment, with every cache and socket in `scratch` and every connection on loopback."""
    kept = {
        name: text
        for name, text in env.items()
        if not (is_proxy_variable(name) or _NOT_OURS.fullmatch(name) or _FOLDERS.fullmatch(name))
    }
    search_path = [os.path.abspath(entry) for entry in env.get("PYTHONPATH", "").split(os.pathsep) if entry]
    return {
        **kept,
        **dict.fromkeys(("HOME", "TMPDIR", "VLLM_RPC_BASE_PATH", "RAY_TMPDIR"), str(scratch)),
        **dict.fromkeys(("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"), "lo"),
        **dict.fromkeys(("VLLM_HOST_IP", "SGLANG_HOST_IP"), LOOPBACK),
        **dict.fromkeys(("VLLM_NO_USAGE_STATS", "DO_NOT_TRACK", "HF_HUB_OFFLINE", "VLLM_SERVER_DEV_MODE"), "1"),
        "PYTHONUSERBASE": env.get("PYTHONUSERBASE") or os.path.join(_home(env), ".local"),
        "PYTHONPATH": os.pathsep.join([*search_path, str(scratch / "modules")]),
        "PYTHONUNBUFFERED": "1",
        "NCCL_DEBUG": "WARN",
        # Even an eager server compiles its samplers, which with no cache takes longer than its start.
        "TORCHDYNAMO_DISABLE": "1",
        "VLLM_USE_FLASHINFER_SAMPLER": "0",
        # A Ray of its own, and never the job's cluster. The second setting keeps it on loopback on Linux too.
        "RAY_ADDRESS": "local",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        # A CPU build would take most of the memory, and pin threads to cores that may not be ours.
        "VLLM_CPU_KVCACHE_SPACE": "1",
        "VLLM_CPU_OMP_THREADS_BIND": "nobind",
        "OMP_NUM_THREADS": "1",
    }


def _home(env: Mapping[str, str]) -> str:
    return env.get("HOME") or os.path.expanduser("~")


def furnish(scratch: Path, job_env: Mapping[str, str]) -> None:
    """Raises OSError."""
    (scratch / "modules").mkdir()
    (scratch / "modules" / "rldoctor_probes").symlink_to(LAUNCHER.parent)
    # Without what it noted of the model's class on an earlier start, vLLM imports itself once more to find out.
    caches = job_env.get("XDG_CACHE_HOME") or os.path.join(_home(job_env), ".cache")
    notes = Path(job_env.get("VLLM_CACHE_ROOT") or os.path.join(caches, "vllm"), "modelinfos")
    ours = scratch / ".cache" / "vllm" / "modelinfos"
    ours.mkdir(parents=True)
    with contextlib.suppress(OSError):
        for note in notes.glob("*-LlamaForCausalLM.json"):
            shutil.copyfile(note, ours / note.name)


class Throwaway:
    def __init__(self, supervisor: Probe, client: Client) -> None:
        self._supervisor = supervisor
        self.client = client

    def log(self) -> str:
        return self._supervisor.child.output()

    def ending(self, wait_s: float = 0) -> str | None:
        """How it ended; None while it runs."""
        while self._supervisor.next_event(Deadline.after(wait_s)):
            pass
        if not self._supervisor.ended:
            return None
        result = self._supervisor.result(Deadline.after(1))
        status = (result.last("exited") or {}).get("status")
        if status is None:
            return result.problem
        return f"killed by {signal_name(-status)}" if status < 0 else f"exit status {status}"

    def wait_until_up(self) -> None:
        """Raises StageFailed."""
        started, deadline = time.monotonic(), self.client.deadline
        while not self._is_healthy():
            if ending := self.ending(wait_s=0.1):
                raise StageFailed(Stage.START, f"the server stopped: {ending}")
            if deadline.remaining < 1:
                raise StageFailed(Stage.START, f"not up after {time.monotonic() - started:.0f} s", Fault.HURRIED)

    def _is_healthy(self) -> bool:
        try:
            return health(self.client, patience=3).status == 200
        except NoReply:
            return False


@contextlib.contextmanager
def start_server(
    workspace: Workspace, command: list[str], env: Mapping[str, str], scratch: Path, client: Client
) -> Iterator[Throwaway]:
    """Raises OSError."""
    arguments = {"command": command, "cwd": str(scratch)}
    supervisor = Probe(workspace, command[0], "supervisor", arguments, env, grace_s=10)
    try:
        yield Throwaway(supervisor, client)
    finally:
        supervisor.child.stop()

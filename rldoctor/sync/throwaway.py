"""A real rollout server of our own, on loopback, that writes only into a scratch folder."""

import contextlib
import json
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.version import Version

from ..children.probe import Probe, signal_name
from ..children.workspace import Workspace
from ..core.deadline import Deadline
from ..host.gpus import Gpu
from . import sglang, vllm_native
from .confinement import LOOPBACK
from .protocol import Protocol, Transport
from .server import Kind, Server
from .session import Fault, Stage, StageFailed
from .sglang import SGLANG
from .survey import health
from .tiny_model import CONTEXT
from .vllm_extension import VllmExtension
from .vllm_native import VLLM
from .web import Client, NoReply

_SERVED_NAME = "tiny"
# Earlier releases accept no backend name but their own.
_OPEN_BACKENDS = "0.22"
# Room for CUDA, NCCL and the tiny model. What is left of it becomes KV cache, unless the server can be told otherwise.
_SHARE_OF_GPU, _MOST_GPU_BYTES = 0.2, 8 << 30
_KV_BLOCKS = "256"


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
        """Choose how to speak to the server. A `running` one is asked for routes that no version number tells."""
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
        """Give the arguments of a framework's own server, where this release of it can be tried."""
        return self.kind.throwaway_arguments(self.version, self.tp, self._share_of_gpu, CONTEXT)

    def arguments(self, model: Path, port: int) -> list[str]:
        """Give the arguments with which the job's Python starts the server."""
        has_bfloat16 = all((gpu.capability or (8, 0)) >= (8, 0) for gpu in self.gpus)
        common = ["--host", LOOPBACK, "--port", str(port), "--dtype", "bfloat16" if has_bfloat16 else "float16"]
        if own := self.own_arguments():
            return [*own, "--model", str(model), *common]
        if self.kind is SGLANG:
            return [
                *("-m", "sglang.launch_server", "--model-path", str(model), *common, "--tp-size", str(self.tp)),
                *("--mem-fraction-static", str(_SHARE_OF_GPU), "--max-total-tokens", "4096"),
                *("--attention-backend", "triton", "--sampling-backend", "pytorch"),  # FlashInfer would compile anew
            ]
        return [
            *("-m", "vllm.entrypoints.cli.main", "serve", str(model), *common, "--served-model-name", _SERVED_NAME),
            *("--enforce-eager", "--max-model-len", str(CONTEXT), "--max-num-seqs", "4"),
            *("--tensor-parallel-size", str(self.tp), "--pipeline-parallel-size", str(self.pp)),
            *(("--distributed-executor-backend", self.executor) if self.executor else ()),
            *(("--gpu-memory-utilization", str(_SHARE_OF_GPU)) if self.gpus else ()),
            *("--num-gpu-blocks-override", _KV_BLOCKS),
            *(("--attention-backend", "TRITON_ATTN") if self.would_use_flashinfer and not self._before("0.13") else ()),
            *self._vllm_sync_arguments(),
        ]

    def variables(self) -> dict[str, str]:
        """Give the variables that this server needs beyond those of `confined`."""
        if self.kind is not VLLM:
            return {}
        if not self.gpus and self.tp * self.pp == 1:
            # A CPU build then keeps a lone worker in its engine's process, as a GPU build does, and saves an import.
            return {"VLLM_ENABLE_V1_MULTIPROCESSING": "0"}
        if self.would_use_flashinfer and self._before("0.13") and not self._before("0.10"):
            return {"VLLM_ATTENTION_BACKEND": "TRITON_ATTN_VLLM_V1" if self._before("0.11") else "TRITON_ATTN"}
        return {}

    @property
    def would_use_flashinfer(self) -> bool:
        """Whether vLLM's default attention on these cards is FlashInfer, which with no cache compiles for minutes.

        It comes first on data-centre Blackwell, and second where FlashAttention can't run (platforms/cuda.py, 0.32).
        """
        return any(gpu.capability and gpu.capability[0] in (7, 10) for gpu in self.gpus)

    @property
    def _share_of_gpu(self) -> str:
        return f"{min([_SHARE_OF_GPU, *(_MOST_GPU_BYTES / gpu.total for gpu in self.gpus if gpu.total)]):.2g}"

    def _before(self, release: str) -> bool:
        return Server(self.kind, self.version).before(release)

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
        """Wait until the server is healthy. Raises StageFailed."""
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
    """Start a server, and on leaving end it with all that it started. Raises OSError."""
    arguments = {"command": command, "cwd": str(scratch)}
    supervisor = Probe(workspace, command[0], "supervisor", arguments, env, grace_s=10)
    try:
        yield Throwaway(supervisor, client)
    finally:
        supervisor.child.stop()

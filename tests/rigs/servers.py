"""Rollout servers on loopback: real ones, and stubs for the faults that a real one won't produce on demand."""

import contextlib
import json
import os
import subprocess
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from rldoctor.children.workspace import Workspace
from rldoctor.core.deadline import Deadline
from rldoctor.host.sockets import free_port
from rldoctor.sync.confinement import confined, furnish
from rldoctor.sync.throwaway import Throwaway, start_server
from rldoctor.sync.tiny_model import write_tiny_model
from rldoctor.sync.web import Client
from tests.rigs.doctor import COMMAND, ROOT, clean_env

CPU_TRANSPORT = str(ROOT / "lab" / "cpu_transport")
SGLANG_ON_CPU = str(Path(__file__).with_name("sglang_on_cpu.py"))
LOOPBACK_ONLY = {"VLLM_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}
ARGUMENTS = {
    "vllm": [
        *("-m", "vllm.entrypoints.cli.main", "serve", "{model}", "--enforce-eager"),
        *("--weight-transfer-config", '{"backend": "nccl"}'),
    ],
    "trl": ["-m", "trl.scripts.vllm_serve", "--model", "{model}", "--enforce_eager", "true"],
    "swift": [
        *("-m", "swift.cli.rollout", "--model", "{model}", "--model_type", "llama", "--template", "default"),
        *("--vllm_enforce_eager", "true"),
    ],
    "sglang": [
        *(SGLANG_ON_CPU, "--model-path", "{model}", "--device", "cpu", "--max-total-tokens", "4096"),
        *("--attention-backend", "torch_native", "--grammar-backend", "none", "--disable-overlap-schedule"),
    ],
}


@dataclass
class RealServer:
    url: str
    model: Path
    process: Throwaway
    # While this file exists, the server's worker waits in mid-broadcast.
    hold: Path

    def held_worker(self):
        """The pid of the worker that is waiting, if one is."""
        return next((int(path.suffix[1:]) for path in self.hold.parent.glob(f"{self.hold.name}.*")), None)

    @contextlib.contextmanager
    def holding(self):
        self.hold.touch()
        try:
            yield
        finally:
            for path in self.hold.parent.glob(f"{self.hold.name}*"):
                path.unlink()


@contextlib.contextmanager
def real_server(python, kind, **variables):
    """A stock server with a tiny model. Only its transport is swapped, where it is NCCL."""
    with Workspace() as workspace:
        scratch, port = workspace.folder("server"), free_port()
        model, hold = write_tiny_model(scratch / "model").folder, scratch / "hold"
        env = clean_env(PYTHONPATH=CPU_TRANSPORT, CPU_TRANSPORT_HOLD=hold)
        furnish(scratch, env)
        arguments = [word.replace("{model}", str(model)) for word in ARGUMENTS[kind]]
        command = [python, *arguments, "--host", "127.0.0.1", "--port", str(port)]
        client = Client(f"http://127.0.0.1:{port}", {}, Deadline.after(3600))
        with start_server(workspace, command, {**confined(env, scratch), **variables}, scratch, client) as server:
            try:
                server.wait_until_up()
                yield RealServer(client.url, model, server, hold)
            finally:
                print(server.log()[-6000:])


def start_doctor(*arguments, env):
    """It takes Ctrl-C as at a terminal, even if the tests run in the background, where SIGINT is ignored."""
    command = ["env", "--default-signal=INT", *COMMAND, "check", "--format", "json", *arguments]
    return subprocess.Popen(command, env=clean_env(**env), stdout=subprocess.PIPE, text=True)


class Stub(ThreadingHTTPServer):
    """`routes` maps a path to JSON, to (status, body[, headers]), or to a function that is given the handler."""

    daemon_threads = True

    def __init__(self, routes, port):
        super().__init__(("127.0.0.1", port), _Handler)
        self.routes = routes
        self.requests = []
        self.closing = threading.Event()
        self.url = f"http://127.0.0.1:{self.server_port}"

    def handle_error(self, request, client_address):
        pass  # the doctor hangs up on some replies

    @property
    def posts(self):
        return [path for method, path, _ in self.requests if method != "GET"]


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path = self.path.partition("?")[0]
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.command, path, dict(self.headers)))
        answer = self.server.routes.get(path, self.server.routes.get("*", (404, {"detail": "Not Found"})))
        answer = answer(self) if callable(answer) else answer
        if answer is not None:
            self.reply(*answer if isinstance(answer, tuple) else (200, answer))

    do_POST = do_GET

    def reply(self, status, body, headers=None):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(data), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def stub(routes, port=0):
    with Stub(routes, port) as server:
        threading.Thread(target=server.serve_forever, args=[0.005], daemon=True).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()


def silence(handler):
    handler.server.closing.wait()


def trl_routes(size=1):
    return {"/health/": {"status": "ok"}, "/get_world_size/": {"world_size": size}}


def vllm_routes(version="0.32.0", model="org/small", dtype="bfloat16", backend="nccl", dev_mode=True, size=1, **env):
    routes = {
        "/health": b"",
        "/version": {"version": version},
        "/v1/models": {
            "data": [{"id": os.path.basename(model), "root": model, "owned_by": "vllm", "max_model_len": 2048}]
        },
    }
    config = {
        "model_config": {"model": model, "dtype": f"torch.{dtype}"},
        "weight_transfer_config": backend and {"backend": backend},
    }
    developers = {"/get_world_size": {"world_size": size}, "/server_info": {"vllm_config": config, "vllm_env": env}}
    return {**routes, **developers} if dev_mode else routes


def sglang_routes(version="0.5.3", tp=1, dp=1):
    return {
        "/health": b"",
        "/v1/models": {"data": [{"id": "org/small", "owned_by": "sglang"}]},
        "/get_server_info": {"model_path": "org/small", "tp_size": tp, "dp_size": dp, "version": version},
    }

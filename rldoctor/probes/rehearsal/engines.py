"""Start a real vLLM on the shrunken model, inside the trainer or as a throwaway server, where one can run."""

from __future__ import annotations

import os
import re
import subprocess
import sys
import time
from collections.abc import Callable
from http.client import HTTPConnection
from importlib import metadata
from importlib.util import find_spec
from typing import Any

from rldoctor.probes import channel

from . import events, gloo, models
from .devices import LOOPBACK, free_port
from .failures import standing_in
from .hooks import when_imported, wrap
from .plan import Plan

CONTEXT = 4096
SHARE_OF_GPU = 0.2
_VARIABLES = {
    "VLLM_HOST_IP": LOOPBACK,
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    "VLLM_USE_FLASHINFER_SAMPLER": "0",
    # A CPU build would take most of the memory, pin threads to cores that may not be ours, and repack the weights.
    "VLLM_CPU_KVCACHE_SPACE": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "VLLM_CPU_SGL_KERNEL": "0",
}
_CHANGES_A_SERVER = re.compile(
    r"/(?:\w*(?:weight_transfer|weights?_update|update_weights|_communicator|update_\w*params?|_lora_adapter)\w*"
    r"|collective_rpc|pause|sleep)\b"
)
_our_ports: set[int] = set()
# Every process of a server imports this as sitecustomize.
_SERVER_START = """\
import sys, types
for name, folders in (("rldoctor", []), ("rldoctor.probes", [{probes!r}])):
    sys.modules[name] = types.ModuleType(name)
    sys.modules[name].__path__ = folders
from rldoctor.probes.rehearsal import gloo
gloo.install({on_gpu})
"""

# Each is called with a prompt, a completion and its log-probabilities whenever the job has used an engine.
sample_listeners: list[Callable[[list[int], list[int], list[float]], None]] = []


def is_installed() -> bool:
    return find_spec("vllm") is not None


def can_start(plan: Plan) -> bool:
    """If only a GPU is lacking, the doctor hears of it, and may try again with one."""
    if not (plan.engine and is_installed()):
        return False
    if plan.gpus or any("cpu" in build.version for build in metadata.distributions(name="vllm")):
        return True
    channel.emit("needs-gpu")
    return False


def adapt(plan: Plan) -> None:
    when_imported("vllm.entrypoints.llm", lambda module: _adapt_llm(module.LLM, plan))

    @wrap(HTTPConnection, "putrequest")
    def _(original: Any, connection: Any, method: str, url: str, *args: Any, **kwargs: Any) -> None:
        """A trainer with a client of its own would overwrite the weights of the job's real server."""
        if connection.port not in _our_ports and _CHANGES_A_SERVER.search(url):
            events.stop("the program would change a running rollout server")
        original(connection, method, url, *args, **kwargs)


def _begin(plan: Plan, name: str) -> tuple[str, int]:
    """The folder that the engine loads, and the context that it is given."""
    from transformers import AutoConfig, AutoTokenizer

    events.stage("engine")
    if not can_start(plan):
        events.stop("the program starts vLLM, which cannot run here")
    if name not in models.folders:
        events.stop(f"the program starts vLLM with a model that it does not train ({name})")
    os.environ.update(_VARIABLES, VLLM_CACHE_ROOT=os.path.join(plan.scratch, "vllm"))
    gloo.install(bool(plan.gpus))
    folder = models.folders[name]
    with standing_in("vLLM"):
        AutoTokenizer.from_pretrained(name, trust_remote_code=False).save_pretrained(folder)
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False).get_text_config()
    return folder, min(CONTEXT, getattr(config, "max_position_embeddings", CONTEXT))


def shrunken(plan: Plan, name: str) -> tuple[str, dict[str, Any]]:
    """Give the folder and the options for an engine inside the trainer, in place of the model `name`."""
    folder, context = _begin(plan, name)
    options = {"dtype": "float32", "enforce_eager": True, "tensor_parallel_size": 1, "max_model_len": context}
    options.update(gpu_memory_utilization=SHARE_OF_GPU, max_num_seqs=16)
    return folder, options if plan.gpus else {**options, "enable_sleep_mode": False}


def _adapt_llm(llm: Any, plan: Plan) -> None:
    @wrap(llm, "__init__")
    def start(original: Any, self: Any, model: str, **options: Any) -> None:
        folder, fitting = shrunken(plan, str(model))
        for name in ("tokenizer", "revision", "quantization", "load_format", "max_num_batched_tokens", "device"):
            options.pop(name, None)
        with standing_in("vLLM"):
            original(self, folder, **{**options, **fitting})
        events.stage("trainer")

    @wrap(llm, "generate")
    def generate(original: Any, self: Any, prompts: Any, sampling_params: Any = None, **options: Any) -> Any:
        from vllm import SamplingParams

        for one in filter(None, sampling_params if isinstance(sampling_params, list) else [sampling_params]):
            one.max_tokens, one.min_tokens = models.NEW_TOKENS, 0
        with standing_in("vLLM"):
            outputs = original(self, prompts, sampling_params, **options)
            prompt = list(outputs[0].prompt_token_ids)
            plain = SamplingParams(max_tokens=models.NEW_TOKENS, logprobs=0, ignore_eos=True)
            sample = original(self, [{"prompt_token_ids": prompt}], plain, **options)[0].outputs[0]
            tokens = list(sample.token_ids)
            sampled(prompt, tokens, [place[token].logprob for place, token in zip(sample.logprobs, tokens)])
        return outputs


def sampled(prompt: list[int], completion: list[int], logprobs: list[float]) -> None:
    """Pass on what an engine sampled at temperature 1, with no filter."""
    for see_prompt in models.prompt_listeners:
        see_prompt(prompt)
    for see_sample in sample_listeners:
        see_sample(prompt, completion, logprobs)


def serve(plan: Plan, name: str, arguments: Callable[[str, int, int], list[str]]) -> str:
    """Start `python arguments(folder, port, context)`, and give its URL once it is up. It ends with the rehearsal."""
    folder, context = _begin(plan, name)
    modules, port = os.path.join(plan.scratch, "server"), free_port()
    _our_ports.add(port)
    os.makedirs(modules, exist_ok=True)
    with open(os.path.join(modules, "sitecustomize.py"), "w", encoding="utf-8") as file:
        file.write(_SERVER_START.format(probes=os.path.dirname(channel.__file__), on_gpu=bool(plan.gpus)))
    for variable in ("no_proxy", "NO_PROXY"):
        os.environ[variable] = ",".join(filter(None, (os.environ.get(variable), LOOPBACK)))
    not_its = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT", "VLLM_API_KEY", "VLLM_PORT")
    env = {variable: text for variable, text in os.environ.items() if variable not in not_its}
    env["PYTHONPATH"] = os.pathsep.join(filter(None, (modules, env.get("PYTHONPATH"))))
    env["XDG_CACHE_HOME"] = env["XDG_CONFIG_HOME"] = env["HF_HOME"] = modules
    server = subprocess.Popen([sys.executable, *arguments(folder, port, context)], env=env)
    while not _answers(port):
        if server.poll() is not None:
            events.stop(f"a throwaway vLLM server stopped with status {server.returncode}")
        time.sleep(0.2)
    events.stand_in("a throwaway server for the job's own, and gloo for NCCL")
    return f"http://{LOOPBACK}:{port}"


def _answers(port: int) -> bool:
    connection = HTTPConnection(LOOPBACK, port, timeout=3)
    try:
        connection.request("GET", "/health")
        return connection.getresponse().status < 400
    except OSError:
        return False
    finally:
        connection.close()

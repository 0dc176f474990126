"""The environment of a throwaway process: the job's own, but held to loopback and to a scratch folder."""

import contextlib
import os
import re
import shutil
from collections.abc import Mapping
from pathlib import Path

from ..children.probe import LAUNCHER
from ..host.nccl import FAMILY, nccl_settings
from ..host.proxies import is_proxy_variable

LOOPBACK = "127.0.0.1"
# The most that RAY_TMPDIR may have: Ray adds up to 68 characters to it, and a socket's path holds 107.
RAY_FOLDER_LENGTH = 39
# What a launcher or the job set for its own ranks and servers.
_NOT_OURS = re.compile(
    r"(LOCAL_|GROUP_|NODE_)?(RANK|WORLD_SIZE)|MASTER_(ADDR|PORT)|TORCHELASTIC_.*|RAY_ADDRESS|NCCL_(COMM_ID|DEBUG_FILE)"
    r"|VLLM_(PORT|API_KEY|DP_.*|PP_LAYER_PARTITION|LOGGING_CONFIG_PATH|CONFIGURE_LOGGING|USE_MODELSCOPE)"
    r"|VLLM_ATTENTION_BACKEND|PROMETHEUS_MULTIPROC_DIR"
)
# Those that are unset default to a place under HOME or TMPDIR.
_FOLDERS = re.compile(
    r"XDG_\w+_HOME|HF_(HOME|\w*CACHE)|\w+_(CACHE_(DIR|ROOT|PATH)|CONFIG_ROOT|WORKSPACE_BASE)|TORCH_EXTENSIONS_DIR"
)


def confined(env: Mapping[str, str], scratch: Path) -> dict[str, str]:
    """Give the job's environment with every cache and socket in `scratch`, and every connection on loopback."""
    kept = {
        name: text
        for name, text in {**env, **nccl_settings(env)}.items()  # NCCL would look for the job's file in the new HOME
        if not (is_proxy_variable(name) or _NOT_OURS.fullmatch(name) or _FOLDERS.fullmatch(name))
    }
    search_path = [os.path.abspath(entry) for entry in env.get("PYTHONPATH", "").split(os.pathsep) if entry]
    return {
        **kept,
        **dict.fromkeys(("HOME", "TMPDIR", "VLLM_RPC_BASE_PATH", "RAY_TMPDIR"), str(scratch)),
        **dict.fromkeys(("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"), "lo"),
        FAMILY: "AF_INET",  # NCCL skips loopback's IPv6 address
        **dict.fromkeys(("VLLM_HOST_IP", "SGLANG_HOST_IP"), LOOPBACK),
        **dict.fromkeys(("VLLM_NO_USAGE_STATS", "DO_NOT_TRACK", "HF_HUB_OFFLINE", "VLLM_SERVER_DEV_MODE"), "1"),
        "PYTHONUSERBASE": env.get("PYTHONUSERBASE") or os.path.join(_home(env), ".local"),
        "PYTHONPATH": os.pathsep.join([*search_path, str(scratch / "modules")]),
        "PYTHONUNBUFFERED": "1",
        "NCCL_DEBUG": "WARN",
        # Even an eager server compiles its samplers, which with no cache takes longer than its start.
        "TORCHDYNAMO_DISABLE": "1",
        **dict.fromkeys(("VLLM_USE_FLASHINFER_SAMPLER", "VLLM_ALLREDUCE_USE_FLASHINFER"), "0"),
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
    """Put into `scratch` what a server needs in its home. Raises OSError."""
    # Without this file Ray asks the clouds' metadata services where it runs (_common/usage/usage_lib.py, 2.61).
    (scratch / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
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

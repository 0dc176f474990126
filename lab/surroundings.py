"""What this machine offers the lab, and the surroundings that every job starts in."""

import functools
import os
import shutil
import subprocess
import tempfile
import threading
import zlib
from pathlib import Path

from tests.rigs import namespaces, slurm

from . import memory_limit
from .scenario import LAB, SCRIPT, Scenario

ROOT = LAB.parent
ENVIRONMENTS = ROOT / ".envs"
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

_MAKING_INPUTS = threading.Lock()
_OFFLINE = {
    "HF_HUB_OFFLINE": "1",
    "VLLM_NO_USAGE_STATS": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "VLLM_HOST_IP": "127.0.0.1",
}
_WITHOUT_GPU = {
    "PYTHONPATH": str(LAB / "cpu_transport"),
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    # With bfloat16 instructions oneDNN packs each layer once, and weights that are synced later cannot be loaded.
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    # These save a process and a compilation at each start of vLLM.
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    "TORCHDYNAMO_DISABLE": "1",
    "VLLM_CPU_CI_ENV": "1",
}
_VERL_WITHOUT_GPU = {
    "PYTHONPATH": str(LAB / "cpu_platform"),
    "VERL_USE_EXTERNAL_MODULES": "verl_on_cpu",
    "VERL_PLATFORM": "cpu",
    "VERL_ENGINE_DEVICE": "cuda",  # the name under which the FSDP engine is registered
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "VLLM_CPU_SGL_KERNEL": "0",
    "TORCHDYNAMO_DISABLE": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    # Otherwise Ray starts a worker for each of the CPUs that the job pretends to have.
    "RAY_enable_worker_prestart": "0",
}


@functools.cache
def gpu_count() -> int:
    if not shutil.which("nvidia-smi"):
        return 0
    listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True).stdout
    return sum(line.startswith("GPU ") for line in listing.splitlines())


def cores() -> int:
    return len(os.sched_getaffinity(0))


def room_for_trials() -> int:
    """Trials would share the GPUs. Without any, each takes one core and up to 3 GiB."""
    return 1 if gpu_count() else min(cores(), 4)


def obstacle(scenario: Scenario) -> str | None:
    """Why the scenario cannot run on this machine."""
    if (scenario.cuda_only or gpu_count()) and gpu_count() < scenario.gpus:
        return "needs a GPU" if scenario.gpus == 1 else f"needs {scenario.gpus} GPUs"
    if not (ENVIRONMENTS / scenario.environment / "recipe.txt").exists():
        return f"needs .envs/{scenario.environment}, which scripts/lab builds"
    if scenario.memory_limit_mib and not memory_limit.available():
        return "needs a memory cgroup that it may divide"
    reason: str | None = slurm.unavailable() if scenario.uses_slurm else namespaces.unavailable()
    return reason


def packages_of(environment: str) -> Path:
    return next((ENVIRONMENTS / environment).glob("lib/python*/site-packages"))


def variables(scenario: Scenario, home: Path, cache: Path) -> dict[str, str]:
    """Nothing is inherited, so no proxy or port of the caller's reaches a job."""
    without_gpu = _VERL_WITHOUT_GPU if scenario.environment == "verl" else _WITHOUT_GPU
    return {
        "PATH": f"{ENVIRONMENTS / scenario.environment}/bin:{SYSTEM_PATH}",
        "SITE_PACKAGES": str(packages_of(scenario.environment)),
        "HOME": str(home),
        "TMPDIR": str(home),
        "VLLM_CACHE_ROOT": str(cache / scenario.environment / "vllm"),
        "LANG": "C.UTF-8",
        "PYTHONUNBUFFERED": "1",
        "OMP_NUM_THREADS": "1",
        **_OFFLINE,
        **({} if gpu_count() else without_gpu),
    }


def furnish(folder: Path, scenario: Scenario, cache: Path) -> None:
    """Put the script, its programs, a model and prompts into the job's folder."""
    shutil.copytree(_inputs(scenario.environment, cache), folder, dirs_exist_ok=True)
    shutil.copytree(LAB / "programs", folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("__*"))
    # The folder is the job's home too. Without this file Ray asks the clouds' metadata services where it runs.
    (folder / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    (folder / SCRIPT).write_text(_for_gpus(scenario.script) if gpu_count() else scenario.script)


def _inputs(environment: str, cache: Path) -> Path:
    maker = LAB / "programs" / "make_inputs.py"
    inputs = cache / environment / f"inputs-{zlib.crc32(maker.read_bytes()):x}"
    with _MAKING_INPUTS:
        if not inputs.exists():
            inputs.parent.mkdir(parents=True, exist_ok=True)
            draft = tempfile.mkdtemp(dir=inputs.parent)
            python = ENVIRONMENTS / environment / "bin" / "python"
            subprocess.run([python, maker, draft], check=True, capture_output=True)
            Path(draft).rename(inputs)
    return inputs


def _for_gpus(script: str) -> str:
    if "--vllm_mode server" in script:
        script = script.replace("python train_grpo.py", "CUDA_VISIBLE_DEVICES=1 python train_grpo.py")
    return script.replace("  --use_cpu \\\n", "").replace("  trainer.device=cpu \\\n", "")

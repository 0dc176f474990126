"""Models, environments and jobs for the checks that judge versions and sizes."""

import json
import sys
from pathlib import Path

from rldoctor.children.workspace import Workspace
from rldoctor.core.deadline import Deadline
from rldoctor.core.options import Level, Options
from rldoctor.host import Host
from rldoctor.host.gpus import Gpu, GpuInventory
from rldoctor.host.interpreter import Interpreter
from rldoctor.job.model import Engine, Job, Process, Role, Training
from rldoctor.job.reader import read_job
from rldoctor.job.values import Origin, Value, inherited
from rldoctor.plugin import Context

GIB = 1 << 30


def shape(kind, layers, hidden, mlp, heads, kv_heads, vocabulary, positions, **more):
    return {
        "model_type": kind,
        "num_hidden_layers": layers,
        "hidden_size": hidden,
        "intermediate_size": mlp,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "vocab_size": vocabulary,
        "max_position_embeddings": positions,
        **more,
    }


QWEN_HALF_B = shape("qwen2", 24, 896, 4864, 14, 2, 151936, 32768, tie_word_embeddings=True)
QWEN_7B = shape("qwen2", 28, 3584, 18944, 28, 4, 152064, 32768)
QWEN3_4B = shape("qwen3", 36, 2560, 9728, 32, 8, 151936, 40960, head_dim=128, tie_word_embeddings=True)
LLAMA_8B = shape("llama", 32, 4096, 14336, 32, 8, 128256, 131072, architectures=["LlamaForCausalLM"])
LLAMA_70B = shape("llama", 80, 8192, 28672, 64, 8, 128256, 8192)
LLAMA_405B = shape("llama", 126, 16384, 53248, 128, 8, 128256, 8192)
QWEN_30B_MOE = shape("qwen3_moe", 48, 2048, 6144, 32, 4, 151936, 40960, head_dim=128, num_experts=128)
QWEN_30B_MOE |= {"moe_intermediate_size": 768, "num_experts_per_tok": 8}


def save_model(folder, config):
    Path(folder).mkdir(parents=True, exist_ok=True)
    Path(folder, "config.json").write_text(json.dumps(config))
    return str(folder)


def install(site, name, version, requires=(), files=None):
    """A package's metadata, and any files, each given as its path and text."""
    info = Path(site, f"{name.replace('-', '_')}-{version}.dist-info")
    info.mkdir(parents=True)
    lines = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {one}" for one in requires)]
    (info / "METADATA").write_text("\n".join(lines) + "\n")
    for path, text in (files or {}).items():
        Path(site, path).parent.mkdir(parents=True, exist_ok=True)
        Path(site, path).write_text(text)


def stated(name, value):
    return value if value is None or isinstance(value, Value) else Value(value, Origin(f"--its-{name}", "job.sh", 3))


def unknown(name):
    return Value(None, Origin(name, "job.sh", 3), "it comes from a command")


def _filled(kind, values):
    plain = ("kind", "colocated", "unmodelled", "fp32_optimizer", "passes", "edits")
    return kind(**{name: value if name in plain else stated(name, value) for name, value in values.items()})


def engine(**values):
    return _filled(Engine, values)


def training(**values):
    """Every weight is trained in 16 bits under DeepSpeed, unless the values say otherwise."""
    usual = {"sharding": "zero3", "lora_rank": 0, "offload_params": False, "offload_optimizer": False}
    return _filled(Training, {**usual, "fp32_optimizer": True, **values})


def process(framework, model=None, gpus=None, nodes=None, env=None, **fields):
    role = {None: Role.OTHER, "vllm": Role.SERVER, "sglang": Role.SERVER}.get(framework, Role.TRAINER)
    values = {"model": stated("model", model), "gpus": stated("gpus", gpus), "nodes": stated("nodes", nodes)}
    role = fields.pop("role", role)
    origin = Origin(framework or "flags", "job.sh", 3)
    return Process(framework or "the job", role, origin, inherited(env or {}), framework=framework, **values, **fields)


def cards(*used_gib, total_gib=80, **inventory):
    gpus = [
        Gpu(index, f"GPU-{index}", total=total_gib * GIB, used=int(used * GIB)) for index, used in enumerate(used_gib)
    ]
    return GpuInventory(tuple(gpus), **inventory)


def judge(check, site, *processes, gpus=None, container=None, python=sys.executable, **options):
    """Run a check in this process, on the packages in `site` and on the inventory `gpus`."""
    folders = {path.name: str(path) for path in Path(site).glob("*") if path.is_dir() and "." not in path.name}
    job = Job(processes, python, any(one.framework for one in processes), container)
    options = Options(**{"level": Level.QUICK if gpus else Level.STATIC, **options})
    with Workspace() as workspace:
        host = Host({}, workspace, Deadline.after(60))
        host.once(("interpreter", python), lambda: Interpreter("python", (3, 12, 0), (str(site),), folders))
        host.once("gpus", lambda: gpus or GpuInventory(no_driver=True))
        return check.run(Context(job, host, options, Deadline.after(60), workspace))


def judge_script(check, folder, text, versions, gib=80):
    """Run a check on a script in `folder`, read as the command reads it. `versions` is like "trl=1.0.0 vllm=0.11.0"."""
    site = folder / "site"
    for name, version in (pair.split("=") for pair in versions.split()):
        if not any(site.glob(f"{name}-*")):
            install(site, name, version)
    (folder / "job.sh").write_text(text)
    python = Interpreter("python", (3, 12, 0), (str(site),))
    script = {"command": (), "script": "job.sh", "python": sys.executable, "env": {}, "cwd": str(folder)}
    job = read_job(**script, interpreter=lambda _: python)
    return judge(check, site, *job.processes, gpu_memory=gib and int(gib * GIB))


def verdicts(outcome):
    return [(finding.severity, finding.cause) for finding in outcome.findings]


def pasted(finding):
    return [line.strip() for line in finding.fix.splitlines() if line.startswith("  ")]

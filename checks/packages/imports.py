"""Import the compiled packages in a child process, where a crash or a hang harms nobody."""

import re
from dataclasses import dataclass, field

from rldoctor.plugin import Context, Evidence, Finding, Severity, one_line, to_paste
from rldoctor.plugin.machine import Interpreter

from .fitting import pip_install, rebuild_flash_attn
from .usage import Usage
from .versions import CAUSE

# torch comes first: the others link against its libraries.
_MODULES = {
    "torch": ("torch",),
    "flash-attn": ("flash_attn",),
    "vllm": ("vllm",),
    "sglang": ("sgl_kernel",),
    "ray": ("ray",),
}
# vLLM loads these only once it has found a GPU. The first is a CPU build's least demanding one.
_VLLM_KERNELS = ("_C_AVX2", "_C", "_C_stable_libtorch")
_LOADED_ANYWAY = "does not define module export function"
_NEEDS_A_GPU = re.compile(
    r"libcuda\.so|libnvidia-ml|no NVIDIA driver|No CUDA GPUs|0 active drivers|common_ops library", re.I
)


@dataclass
class Imports:
    loaded: set[str] = field(default_factory=set)
    findings: list[Finding] = field(default_factory=list)
    untested: list[str] = field(default_factory=list)  # each with its reason
    broke: str | None = None  # why our own probe gave no answer


def try_imports(context: Context, usage: Usage) -> Imports:
    python = context.python
    wanted = {name: _modules(python, name) for name in _MODULES if name in usage.possible and python.package(name)}
    if not wanted:
        return Imports()
    context.progress(f"importing {', '.join(wanted)}")
    result = context.probe("imports", {"packages": wanted}, context.deadline.within(180, share=0.8))
    imports = Imports(loaded={event["package"] for event in result.events if event["event"] == "imported"})
    errors = {event["package"]: event["message"] for event in result.events if event["event"] == "failed"}
    if result.exit_status is None or (result.problem and result.stage not in wanted):
        imports.broke = f"importing {result.stage if result.stage in wanted else 'them'}: {result.problem}"
    elif result.problem:
        errors[result.stage] = result.problem
    imports.untested = [f"{event['package']} has no code here" for event in result.events if event["event"] == "absent"]
    for name, error in errors.items():
        if _LOADED_ANYWAY in error:
            imports.loaded.add(name)
        elif _NEEDS_A_GPU.search(error) and "undefined symbol" not in error:
            imports.untested.append(f"{name} loads only beside a GPU")
        else:
            imports.findings.append(_finding(context, name, error, name in usage.certain))
    return imports


def _modules(python: Interpreter, name: str) -> list[str]:
    folder = python.folder("vllm") if name == "vllm" else None
    kernels = [f"vllm.{module}" for module in _VLLM_KERNELS if folder and any(folder.glob(f"{module}.*"))]
    return [*_MODULES[name], *kernels[:1]]


def _finding(context: Context, name: str, error: str, certain: bool) -> Finding:
    python = context.python
    # A script can extend the library path in ways that we can't follow, such as `module load`.
    doubtful = ("cannot open shared object" in error and context.options.script) or "SIGKILL" in error
    severity = Severity.FAIL if certain and not doubtful else Severity.WARN
    package, torch = f"{name} {python.version(name) or ''}".strip(), python.version("torch")
    why = ""
    if "undefined symbol" in error and name != "torch":
        why = f": it was compiled against another torch than {torch or 'this one'}"
    outlook = (
        "The job will stop when it loads it." if severity is Severity.FAIL else "A job that loads it will stop there."
    )
    message = f"{package} can't be imported in {python.executable}{why}. {outlook}"
    cause = "native-crash" if error.startswith("killed by") else CAUSE
    return Finding(cause, severity, message, [Evidence(one_line(error))], _reinstall(python, name))


def _reinstall(python: Interpreter, name: str) -> str:
    version = python.version(name)
    pin = f"{name}=={version}" if version else name
    if name == "flash-attn":
        return "Build it again for the installed torch:" + to_paste(rebuild_flash_attn(python))
    return "Install it again, with the versions that it was built for:" + to_paste(
        pip_install(python, "--force-reinstall", pin)
    )

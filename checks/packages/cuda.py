"""The CUDA that torch was built with, against the newest that the driver runs."""

import re
from collections.abc import Mapping

from rldoctor.core.errors import InputError
from rldoctor.core.findings import Evidence, Finding, Severity
from rldoctor.core.textfile import read_text_file
from rldoctor.host.gpus import GpuInventory
from rldoctor.host.interpreter import Interpreter
from rldoctor.job.edits import to_paste

from .fitting import pip_install

# NVIDIA's minor-version compatibility: one driver runs every CUDA of a major version.
_FIRST_DRIVER = {11: 450, 12: 525, 13: 580}
# The CUDA builds that PyTorch publishes, for each major version: the torch release that each begins with.
_TORCH_BUILDS = {12: (((2, 6), "cu126"), ((2, 1), "cu121")), 11: (((2, 0), "cu118"),)}


def driver_findings(python: Interpreter, inventory: GpuInventory, env: Mapping[str, str]) -> list[Finding]:
    built, supported = _torch_cuda(python), _driver_cuda(inventory)
    if built is None or supported is None or built[0] <= supported:
        return []
    major, source = built
    # NVIDIA's forward-compatibility package brings a newer libcuda, which rldoctor's own process may not see.
    has_compat = "compat" in env.get("LD_LIBRARY_PATH", "")
    message = (
        f"torch {python.version('torch')} is built for CUDA {major}, "
        f"and driver {inventory.driver} runs CUDA {supported} at most. "
        + ("Unless the compatibility libraries on LD_LIBRARY_PATH load, " if has_compat else "So ")
        + "torch will find no GPU: 'The NVIDIA driver on your system is too old'."
    )
    newer = f"{_FIRST_DRIVER[major]} or later" if major in _FIRST_DRIVER else f"one for CUDA {major}"
    fix = f"Have the driver updated to {newer}" + _other_build(python, supported)
    evidence = [source, Evidence(f"NVML: driver {inventory.driver}, CUDA {supported}")]
    return [Finding("driver-mismatch", Severity.WARN if has_compat else Severity.FAIL, message, evidence, fix)]


def _other_build(python: Interpreter, major: int) -> str:
    torch = python.version("torch")
    builds = (build for since, build in _TORCH_BUILDS.get(major, ()) if torch and torch.release >= since)
    if not (build := next(builds, None)):
        return "."
    command = pip_install(python, f"torch=={torch}+{build}", "--index-url", f"https://download.pytorch.org/whl/{build}")
    return f", or install CUDA {major} builds of torch and of all that is compiled against it:" + to_paste(command)


def _torch_cuda(python: Interpreter) -> tuple[int, Evidence] | None:
    """The major version, and where it is stated. None for a CPU or ROCm build."""
    if folder := python.folder("torch"):
        try:
            stated = re.search(r"^cuda\b[^=\n]*= *['\"](\d{1,3})\..*", read_text_file(folder / "version.py").text, re.M)
        except InputError:
            stated = None
        if stated:
            return int(stated[1]), Evidence(stated[0], str(folder / "version.py"))
    package = python.package("torch")
    label = re.search(r"\+cu(\d\d)\d", package.version_text) if package else None
    return (int(label[1]), Evidence(f"torch is {label.string}")) if label else None


def _driver_cuda(inventory: GpuInventory) -> int | None:
    if inventory.cuda:
        return inventory.cuda[0]
    branch = re.match(r"\d{1,4}", inventory.driver or "")
    return max((major for major, first in _FIRST_DRIVER.items() if branch and int(branch[0]) >= first), default=None)

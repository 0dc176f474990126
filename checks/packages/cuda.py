"""The CUDA that torch was built with, against the newest that the driver runs."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from packaging.specifiers import SpecifierSet

from rldoctor.plugin import Evidence, Finding, InputError, Severity, read_text_file, to_paste
from rldoctor.plugin.machine import GpuInventory, Interpreter, vllm_loads_newer_cuda

from .fitting import pip_install

# NVIDIA's minor-version compatibility: one driver runs every CUDA of a major version.
_FIRST_DRIVER = {11: 450, 12: 525, 13: 580}


@dataclass(frozen=True)
class _Build:
    """One of PyTorch's CUDA builds, with the releases that have it and the compute capabilities that it runs on."""

    name: str
    releases: SpecifierSet
    oldest_card: tuple[int, int]
    newest_card: tuple[int, int]


# For each major version of CUDA. From PyTorch's RELEASE.md, and PYTORCH_RELEASES_CODE_CC in torch/cuda (2.11, 2.13).
_TORCH_BUILDS = {
    12: (
        _Build("cu126", SpecifierSet(">=2.6"), (5, 0), (9, 0)),
        _Build("cu128", SpecifierSet(">=2.7,<2.12"), (7, 5), (12, 0)),
        _Build("cu129", SpecifierSet(">=2.8,<2.14"), (7, 5), (12, 0)),
        _Build("cu121", SpecifierSet(">=2.1,<2.6"), (5, 0), (9, 0)),
    ),
    11: (_Build("cu118", SpecifierSet(">=2.0,<2.8"), (3, 7), (9, 0)),),
}


def driver_findings(python: Interpreter, inventory: GpuInventory, env: Mapping[str, str]) -> list[Finding]:
    built, supported = _torch_cuda(python), _driver_cuda(inventory)
    if built is None or supported is None or built[0] <= supported:
        return []
    major, source = built
    # NVIDIA's forward-compatibility package brings a newer libcuda, which rldoctor's own process may not see.
    has_compat = "compat" in env.get("LD_LIBRARY_PATH", "") or vllm_loads_newer_cuda(env)
    message = (
        f"torch {python.version('torch')} is built for CUDA {major}, "
        f"and driver {inventory.driver} runs CUDA {supported} at most. "
        + ("Unless the compatibility libraries that the job asks for load, " if has_compat else "So ")
        + "torch will find no GPU: 'The NVIDIA driver on your system is too old'."
    )
    newer = f"{_FIRST_DRIVER[major]} or later" if major in _FIRST_DRIVER else f"one for CUDA {major}"
    fix = f"Have the driver updated to {newer}" + _other_build(python, inventory, supported)
    evidence = [source, Evidence(f"NVML: driver {inventory.driver}, CUDA {supported}")]
    return [Finding("driver-mismatch", Severity.WARN if has_compat else Severity.FAIL, message, evidence, fix)]


def _other_build(python: Interpreter, inventory: GpuInventory, major: int) -> str:
    """End the fix with a build of this torch that both the driver and the cards can run, if there is one."""
    torch, cards = python.version("torch"), [gpu.capability for gpu in inventory.gpus if gpu.capability]
    builds = (
        build.name
        for build in _TORCH_BUILDS.get(major, ())
        if torch and torch in build.releases and all(build.oldest_card <= card <= build.newest_card for card in cards)
    )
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

"""Fit a fix to the job: leave out settings that it has already or can't have, and tools that its hardware lacks."""

import re
from collections.abc import Iterator

from .facts import Facts

_PASTED = "  "
_OVERRIDE = re.compile(r"\+*([\w.]+)=(\S+)")
_FLAGS = re.compile(r"(?:--[\w.-]+(?: (?!--)\S+)? ?)+")
_FLAG = re.compile(r"--([\w.-]+)(?: (?!--)(\S+))?")
_OF_NVIDIA = re.compile(r"nvidia-|nvcc|dcgmi|\bCUDA_[A-Z]|_CUDA_ALLOC|\bNCCL_[A-Z]|compute-sanitizer|version\.cuda")
# What other makers have in place of NVIDIA's tools and variables. RCCL reads NCCL's variables.
_INSTEAD = {
    "amd": {
        r"nvidia-smi.*": "amd-smi monitor",
        "CUDA_VISIBLE_DEVICES": "HIP_VISIBLE_DEVICES",
        "CUDA_LAUNCH_BLOCKING": "HIP_LAUNCH_BLOCKING",
        "PYTORCH_CUDA_ALLOC_CONF": "PYTORCH_HIP_ALLOC_CONF",
    },
    "ascend": {
        r"nvidia-smi.*": "npu-smi info",
        "CUDA_VISIBLE_DEVICES": "ASCEND_RT_VISIBLE_DEVICES",
        "CUDA_LAUNCH_BLOCKING": "ASCEND_LAUNCH_BLOCKING",
        "PYTORCH_CUDA_ALLOC_CONF": "PYTORCH_NPU_ALLOC_CONF",
    },
}


def tailor(fix: str, facts: Facts) -> str:
    """Return what of the fix is of use to this job. Empty if it has nothing left to paste."""
    steps = list(_steps(fix))
    kept = []
    for prose, pasted in steps:
        left = [line for line in (_for_hardware(_without_present(line, facts), facts) for line in pasted) if line]
        prose = " ".join(filter(None, (_for_hardware(each, facts) for each in re.split(r"(?<=[.]) ", prose))))
        if left or (prose and not pasted):
            kept.append((prose, left))
    if any(pasted for _, pasted in steps) and not any(pasted for _, pasted in kept):
        return ""
    return "\n".join(
        filter(None, (line for prose, pasted in kept for line in (prose, *(_PASTED + each for each in pasted))))
    )


def _steps(fix: str) -> Iterator[tuple[str, list[str]]]:
    """Split a fix into its lines of prose, each with the lines to paste under it."""
    for step in re.split(rf"\n(?!{_PASTED})", fix):
        lines = step.split("\n")
        prose = "" if lines[0].startswith(_PASTED) else lines.pop(0)
        yield prose, [line.removeprefix(_PASTED) for line in lines]


def _without_present(line: str, facts: Facts) -> str:
    if override := _OVERRIDE.fullmatch(line):
        is_unknown = not line.startswith("+") and facts.lacks(override[1])
        return "" if is_unknown or is_set_to(override[1], override[2], facts) else line
    if _FLAGS.fullmatch(line):
        return " ".join(flag[0] for flag in _FLAG.finditer(line) if not is_set_to(flag[1], flag[2] or "true", facts))
    return line


def is_set_to(key: str, value: str, facts: Facts) -> bool:
    return (facts.setting(key) or "").lower() == value.lower()


def _for_hardware(text: str, facts: Facts) -> str:
    if not facts.hardware:
        return text
    for pattern, replacement in _INSTEAD.get(facts.hardware, {}).items():
        text = re.sub(pattern if text.startswith("nvidia-smi") else pattern.removesuffix(".*"), replacement, text)
    is_foreign = _OF_NVIDIA.search(text.replace("NCCL_", "") if facts.hardware == "amd" else text)
    return "" if is_foreign else text

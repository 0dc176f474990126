"""What the logs show of the job itself: its frameworks, its hardware, its settings and its releases."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property

from ..causes import load_log_data
from .lines import Line

# Each sign shows that the tool ran. Its mere name would not: a printed config names the tools that are off too.
_SIGNS_OF_TOOLS = {
    "deepspeed": (
        "/deepspeed/",
        "DeepSpeed info:",
        "sigkill_handler",
        "DeepSpeedEngine",
        "[stage3.py:",
        "deepspeed --",
    ),
    "megatron": (
        "/megatron/core/",
        "megatron_workers",
        "ppo_megatron_trainer",
        "'strategy': 'megatron'",
        "MegatronTrain",
    ),
    "fsdp": ("/fsdp/", "fsdp_workers", "After FSDP", " FSDP init", "wrap_policy: functools"),
    "accelerate": ("accelerate launch", "accelerate/commands", "bin/accelerate"),
    "torchrun": ("torchrun ", "bin/torchrun", "distributed/run.py", "distributed.elastic", "distributed/elastic"),
    "slurm": ("srun:", "slurmstepd", "SLURM_JOB", "slurm_script", "sbatch"),
    "kubernetes": ("kubelet", "kubepods", "OOMKilled", "[pod/", "kubectl", "svc.cluster.local"),
}
_SIGNS_OF_HARDWARE = {
    "amd": (
        "HIP out of memory",
        "HIP error",
        "hipError",
        "RCCL version",
        "platform rocm",
        "+rocm",
        "/opt/rocm",
        "amdgpu",
    ),
    "ascend": ("NPU out of memory", "/torch_npu/", "vllm_ascend", "PYTORCH_NPU_", "/Ascend/", "HCCL error"),
    "tpu": ("/torch_xla/", "XLA:TPU", "libtpu", "platform tpu", "PJRT_DEVICE=TPU", "memory space hbm"),
}
_OVERRIDE = re.compile(r"""(?:^|[\s'"\[])\+*((?:\w+\.)+\w+)=([^\s'",]+)""")
_FLAG = re.compile(r"(?:^|\s)--([a-z][\w.-]+)(?:[= ](?!-)(\S+))?")
_ARGUMENT = re.compile(r"(?:^|, |\()(\w+)='?([^\s',()]+)")
_FIELD = re.compile(r"""['"](\w+)['"]: (?:(\{)|['"]?([^\s'",{}]*))""")
_IMPORT_WARNING = re.compile(r"\S+\.py:\d+: \w*Warning")
_LONGEST_FIELD_LINE = 300
_KEYS_OF_A_SECTION = 6


class Facts:
    def __init__(self, lines: Sequence[Line]) -> None:
        self._lines = lines

    @cached_property
    def _text(self) -> str:
        """The logs, less what names a package that did not run: warnings at its import, an environment's name."""
        text = "\n".join(line.text[:20_000] for line in self._lines if not _IMPORT_WARNING.match(line.message))
        return re.sub(r"/envs/[^/\s]+/", "/", text)

    @cached_property
    def frameworks(self) -> tuple[str, ...]:
        """The ids of the frameworks and tools that ran."""
        signs_of = {data.framework: data.signs for data in load_log_data()} | _SIGNS_OF_TOOLS
        return tuple(name for name, signs in signs_of.items() if any(sign in self._text for sign in signs))

    @cached_property
    def hardware(self) -> str | None:
        """`amd`, `ascend` or `tpu`; None for NVIDIA's, or where the logs don't say."""
        found = (name for name, signs in _SIGNS_OF_HARDWARE.items() if any(sign in self._text for sign in signs))
        return next(found, None)

    def setting(self, key: str) -> str | None:
        """Return the value of the setting whose dotted name ends with `key`, as the job printed it."""
        key = key.replace("-", "_")
        values = (value for name, value in self._settings.items() if name.endswith(f".{key}"))
        return self._settings.get(key) or next(values, None)

    def lacks(self, key: str) -> bool:
        """Whether the printed config shows the section of a dotted key, and no such key in it."""
        section, _, name = key.rpartition(".")
        held = {each[len(section) + 1 :].partition(".")[0] for each in self._printed if each.startswith(f"{section}.")}
        # Configs are printed in alphabetical order, so a later key shows that the print was not cut before this one.
        return len(held) >= _KEYS_OF_A_SECTION and name < max(held) and name not in held and not self.setting(key)

    def version(self, package: str) -> str | None:
        """Return the release of a package, if the logs name it."""
        name = re.escape(package)
        found = re.search(
            rf"(?i)\b{name}(?:==|-|(?: API server)?[ _]version[:=]? ?v?| v?)(\d+\.\d+\.\d+\w*)", self._text
        )
        return found[1] if found else None

    @cached_property
    def _printed(self) -> dict[str, str]:
        return dict(_printed_config(self._lines))

    @cached_property
    def _settings(self) -> dict[str, str]:
        """The printed config, under the overrides and flags of the command line."""
        settings = dict(self._printed)
        for line in self._lines:
            text = line.message[:20_000]
            if "=" in text:
                is_dump = line.message.endswith(",") or "Arguments(" in text or "Config(" in text
                settings.update(_ARGUMENT.findall(text) if is_dump else _OVERRIDE.findall(text))
            if "--" in text and text.startswith(("+", "cmd = ", "run sh: ", "Running entrypoint")):
                settings.update((name.replace("-", "_"), value or "true") for name, value in _FLAG.findall(text))
        return settings


def _printed_config(lines: Sequence[Line]) -> Iterator[tuple[str, str]]:
    """Read nested dictionaries as pprint and json lay them out, where a key's column shows what it is under."""
    parents: list[tuple[int, str]] = []
    for line in lines:
        if line.message[:1] not in "{'\"" or len(line.message) > _LONGEST_FIELD_LINE:
            continue
        for field in _FIELD.finditer(line.message):
            column = line.indent + field.start()
            parents = [parent for parent in parents if parent[0] < column]
            if field[2]:
                parents.append((column, field[1]))
            else:
                yield ".".join([*(name for _, name in parents), field[1]]), field[3]

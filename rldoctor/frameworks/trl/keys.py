"""TRL's dataclasses."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from rldoctor.plugin.readers import TRAINING_ARGUMENTS, Group, Source, classes, fields, last_name, read_python

TRAINERS = {"GRPO": "grpo", "RLOO": "rloo", "OnlineDPO": "online_dpo"}
TITLES = {"grpo": "GRPO", "rloo": "RLOO", "online_dpo": "Online DPO"}
CONFIGS = {program: f"{prefix}Config" for prefix, program in TRAINERS.items()}
SERVER = "vllm-serve"
# Each group's class, and the files that have held it, the newest first.
_CLASSES = {
    "GRPOConfig": ("GRPOConfig", "trainer/grpo_config.py"),
    "RLOOConfig": ("RLOOConfig", "trainer/rloo_config.py"),
    "OnlineDPOConfig": (
        "OnlineDPOConfig",
        "experimental/online_dpo/online_dpo_config.py",
        "trainer/online_dpo_config.py",
    ),
    "ModelConfig": ("ModelConfig", "trainer/model_config.py"),
    "ScriptArguments": ("ScriptArguments", "scripts/utils.py"),
    "DatasetMixtureConfig": ("DatasetMixtureConfig", "scripts/utils.py"),
    "GRPOScriptArguments": ("GRPOScriptArguments", "scripts/grpo.py"),
    "RLOOScriptArguments": ("RLOOScriptArguments", "scripts/rloo.py"),
    SERVER: ("ScriptArguments", "scripts/vllm_serve.py"),
}
_BASES = {
    "_BaseConfig": "trainer/base_config.py",
    "BaseConfig": "trainer/base_config.py",
    "OnPolicyConfig": "trainer/utils.py",
}


def _class_fields(folder: Path, name: str, files: Iterable[str]) -> Group | None:
    path = next((folder / file for file in files if (folder / file).is_file()), None)
    definition = classes(read_python(path)).get(name) if path else None
    if definition is None:
        return None
    inherited: dict[str, Any] = {}
    for base in map(last_name, definition.bases):
        if base in _BASES and base != name:
            inherited |= _class_fields(folder, base, [_BASES[base]]) or {}
        elif base in _CLASSES and base != name:
            inherited |= _read(folder, base) or {}
        elif base != TRAINING_ARGUMENTS:
            return None  # with fields out of sight, a key that we lack would not be a wrong one
    return {**inherited, **fields(definition)}


def _read(folder: Path, group: str) -> Group | None:
    return _class_fields(folder, _CLASSES[group][0], _CLASSES[group][1:]) if group in _CLASSES else None


TRL = Source("trl", "TRL", Path(__file__).with_name("keys.json"), lambda folder: _CLASSES, _read, "../VERSION")
TRL_CLASSES = frozenset(_CLASSES) - {SERVER}

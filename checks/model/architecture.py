"""Whether the installed transformers and vLLM know the model's kind, read from their source."""

import re
import shlex
import sys
from pathlib import Path

from rldoctor.plugin import (
    Evidence,
    Finding,
    InputError,
    Outcome,
    Role,
    frameworks,
    listing,
    read_text_file,
    shown,
    to_paste,
)
from rldoctor.plugin.inputs import Reading
from rldoctor.plugin.rules import CONFIG_LIMIT, Model

CAUSE = "package-mismatch"
_TRANSFORMERS = ("models/auto/configuration_auto.py", "models/auto/auto_mappings.py")
_VLLM = ("model_executor/models/registry.py", "model_executor/models/__init__.py")
# Importing one of these registers no kind of model with transformers. Any other package may.
_ADD_NO_MODELS = {
    *("torch", "transformers", "datasets", "peft", "accelerate", "huggingface_hub", "tokenizers", "safetensors"),
    *("numpy", "pandas", "yaml", "tqdm", "wandb", "packaging", "requests", "hydra", "omegaconf", "math_verify"),
}


def judge_architecture(reading: Reading, model: Model) -> Outcome:
    python, process = reading.trace.python, reading.process
    kind, architecture = model.config.text("model_type"), model.architecture
    if python is None or not kind:
        return Outcome("its config parses")
    in_transformers = _lists(python.folder("transformers"), _TRANSFORMERS, kind)
    uses_vllm = process.engine is not None and process.engine.kind == "vllm"
    in_vllm = _lists(python.folder("vllm"), _VLLM, architecture) if uses_vllm and architecture else None
    has_own_code = model.config.section("auto_map") is not None
    findings = []
    # A server needs no class of transformers for a model that its engine brings.
    if in_transformers is False and not has_own_code and (process.role is Role.TRAINER or in_vllm is False):
        message = (
            f"transformers {python.version('transformers')} does not know the model_type {kind!r} of {model.name}."
        )
        findings.append(_too_old(reading, model, "transformers", kind, message, _may_register(reading)))
    elif in_vllm is False:
        message = f"vLLM {python.version('vllm')} has no class for {architecture}, the architecture of {model.name}."
        doubt = "vLLM may still run it through transformers, or through a plug-in"
        findings.append(_too_old(reading, model, "vllm", architecture or "", message, doubt))
    knowing = [name for name, knows in (("transformers", in_transformers), ("vLLM", in_vllm)) if knows]
    return Outcome(f"{kind} is known to {listing(knowing)}" if knowing else "its config parses", findings)


def _lists(package: Path | None, files: tuple[str, ...], name: str) -> bool | None:
    """None where its list of models was not found."""
    source = ""
    for file in files if package else ():
        try:
            source += read_text_file(Path(package or "", file)).text
        except InputError:
            continue
    return f'"{name}"' in source if re.search('"llama"|"LlamaForCausalLM"', source) else None


def _may_register(reading: Reading) -> str:
    trace = reading.trace
    familiar = {*_ADD_NO_MODELS, *sys.stdlib_module_names, *(one.module for one in frameworks().values())}
    if other := next((name for name in trace.packages if name not in familiar), None):
        return f"the script imports {other}, which may add it"
    if trace.imports_unsure or any(result.function.name == "register" for result in trace.results):
        return "the script may add it"
    return reading.inputs.own_models if reading.process.role is Role.TRAINER else "a plug-in of the engine may add it"


def _too_old(reading: Reading, model: Model, package: str, word: str, message: str, doubt: str) -> Finding:
    assert reading.trace.python
    lines = read_text_file(model.config_path, CONFIG_LIMIT).text.split("\n")
    line = next((number for number, text in enumerate(lines, 1) if f'"{word}"' in text), None)
    evidence = [Evidence(f"it names {word}", shown(str(model.config_path)), line)]
    if saved_by := model.config.text("transformers_version"):
        evidence.append(Evidence(f"the model was saved by transformers {saved_by}"))
    upgrade = shlex.join([reading.trace.python.executable, "-m", "pip", "install", "--upgrade", package])
    return reading.fault(CAUSE, message, evidence, "Install a release that has it:" + to_paste(upgrade), doubt)

"""Recognise a SkyRL program, and find out from its source what it does with its arguments."""

import ast
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rldoctor.plugin import InputError
from rldoctor.plugin.readers import (
    Definitions,
    Installed,
    Launch,
    classes,
    entry_imports,
    fields,
    last_name,
    module_file,
    module_of,
    own_code,
    read_python,
    runs,
    text_of,
)

from .keys import SKYRL, SKYRL_TRAIN
from .names import ENGINE, FLAT_ENGINE_KEYS

# What each of SkyRL's own entry points does, and the validation that it calls.
_STANDARD = {"main_base": "train", "main_generate": "generate", "serve": "serve"}
_VALIDATES = {"validate_cfg": "train", "validate_generator_cfg": "generate", "validate_inference_engine_cfg": "serve"}
_OWN_KEYS = ("trainer.policy.model.", "trainer.placement.", f"{ENGINE}.", "generator.num_inference_engines=")
HAND_OVER = "trainer.override_entrypoint"


@dataclass(frozen=True)
class Entry:
    skyrl: Definitions
    program: str  # "train", "generate" or "serve"
    uses_hydra: bool
    # Its file and the project's modules that it imports; empty for SkyRL's own, and where it is not on this machine.
    own_code: tuple[str, ...] = ()
    # Why it may take other arguments than SkyRL's own, or not validate them.
    own_parser: str = ""
    own_rules: str = ""


def entry_of(launch: Launch, installed: Installed) -> Entry | None:
    """Describe the program; None for another's, and for SkyRL's supervised trainer and tools."""
    if launch.kind == "program":
        return None
    standard = next((name for name in _STANDARD if runs(launch, *_modules(name))), None)
    if not (standard or any(word.text.startswith(_OWN_KEYS) for word in launch.arguments)):
        return None
    file = installed.entry_file(launch)
    uses_hydra = _is_older(launch, installed, file)
    skyrl = installed.definitions(SKYRL_TRAIN if uses_hydra else SKYRL, launch)
    if handed := next((word for word in launch.arguments if word.text.startswith(f"{HAND_OVER}=")), None):
        folders, name = installed.folders(launch), handed.text.partition("=")[2]
        why = f"{name or 'another module'} takes the job over"
        return Entry(skyrl, "train", uses_hydra, own_code(module_file(name, folders), folders[:1], None), why, why)
    if standard and not file:
        return Entry(skyrl, _STANDARD[standard], uses_hydra)
    own = () if standard else installed.own_code(launch, skyrl.folder)
    return _read(skyrl, uses_hydra, launch.target.text, file, own)


def _modules(name: str) -> tuple[str, str]:
    return f"skyrl.train.entrypoints.{name}", f"skyrl_train.entrypoints.{name}"


def _is_older(launch: Launch, installed: Installed, file: str | None) -> bool:
    if "skyrl.train." in module_of(launch):
        return False
    if file or "skyrl_train." in module_of(launch):
        return entry_imports(launch, installed, "skyrl_train|hydra")
    is_flat = any(word.text.partition("=")[0] in FLAT_ENGINE_KEYS for word in launch.arguments)
    return is_flat and not installed.version(SKYRL.package)


def _read(skyrl: Definitions, uses_hydra: bool, name: str, file: str | None, own: tuple[str, ...]) -> Entry:
    if file is None:
        return Entry(skyrl, "train", uses_hydra, (), *[f"{name} is not on this machine"] * 2)
    text = text_of(file)
    parser = r"config_path=config_dir,\s*config_name=.ppo_base_config" if uses_hydra else r"overrides\(sys.argv\[1:\]\)"
    own_parser = "" if re.search(parser, text) else f"{name} reads its arguments in a way of its own"
    program = next((kind for call, kind in _VALIDATES.items() if re.search(rf"^ +{call}\(", text, re.M)), None)
    is_replaced = any(re.search(r"def validate_(cfg|batch_sizes)\(", text_of(one)) for one in own)
    own_rules = "" if program and not is_replaced else f"{name} does not call SkyRL's own validation"
    return Entry(skyrl, program or "train", uses_hydra, own, own_parser, own_rules or own_parser)


def added_keys(files: tuple[str, ...], sections: Mapping[str, Any]) -> dict[str, Any]:
    """Find the keys that the job's subclasses of SkyRL's config classes add, with their defaults."""
    defined: dict[str, ast.ClassDef] = {}
    for file in files:
        with suppress(InputError):
            defined |= classes(read_python(Path(file)))
    return {
        f"{section}.{key}".lstrip("."): default
        for definition in defined.values()
        for section in _sections(definition, defined, sections, set())
        for key, default in fields(definition).items()
    }


def _sections(
    definition: ast.ClassDef, defined: Mapping[str, ast.ClassDef], sections: Mapping[str, Any], seen: set[str]
) -> Iterator[str]:
    seen.add(definition.name)
    for base in map(last_name, definition.bases):
        if base in defined and base not in seen:
            yield from _sections(defined[base], defined, sections, seen)
        elif base in sections:
            yield from sections[base]
        elif "Config" in base and base != "BaseConfig":
            yield ""  # what `make_config` gave, which stands for the whole config

"""The keys that take one of a few names: reading those from SkyRL's source, and refusing any other."""

import ast
import difflib
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from rldoctor.plugin import listing, to_paste
from rldoctor.plugin.readers import Refusal, Settings, assignment, classes, last_name, read_python, text_of

from .names import ALGORITHM, ENGINE, SAMPLING, STRATEGY

# `validate_cfg` asserts that each of these is among some literals.
_ASSERTED = (
    f"{ALGORITHM}.loss_reduction",
    f"{ALGORITHM}.off_policy_correction.tis_ratio_type",
    f"{ALGORITHM}.off_policy_correction.sequence_mask_metric",
    f"{ENGINE}.distributed_executor_backend",
    "trainer.sequence_parallel_backend",
)
# Each of these names an entry of a registry, which a job's own code may add to.
_REGISTERED = {
    f"{ALGORITHM}.advantage_estimator": "AdvantageEstimator",
    f"{ALGORITHM}.policy_loss_type": "PolicyLossType",
}
_LOGGER, _BACKEND = "trainer.logger", f"{ENGINE}.backend"
_KL = f"{ALGORITHM}.kl_estimator_type"
# Where `get_sampling_params_for_backend` is, up to 0.2 and from 0.3.
_ENGINE_UTILS = ("inference_engines/utils.py", "inference_servers/engine_utils.py")


def read_choices(train: Path, backend: Path) -> dict[str, list[str]]:
    """Read the names that each key takes, from the folders of the trainer and of its backend. Raises InputError."""
    validation, algorithms = read_python(train / "utils/utils.py"), read_python(backend / "utils/ppo_utils.py")
    asserted = [node.test for node in ast.walk(validation) if isinstance(node, ast.Assert)]
    found = {key: _compared(asserted, key) for key in _ASSERTED}
    found[STRATEGY] = _compared([read_python(train / "entrypoints/main_base.py"), validation], STRATEGY)
    calls = (node for node in ast.walk(algorithms) if isinstance(node, ast.Call) and "register" in last_name(node.func))
    added = _strings(word for call in calls for word in call.args[:1])
    for key, enum in _REGISTERED.items():
        found[key] = (members := _assigned(classes(algorithms).get(enum))) and members + added
    found["trainer.resume_mode"] = _assigned(classes(read_python(train / "utils/trainer_utils.py")).get("ResumeMode"))
    found[SAMPLING] = _compared([read_python(train / "utils/trainer_utils.py")], ".sampling_type")
    found[_KL] = _compared([algorithms], _KL)
    engines = (file for name in _ENGINE_UTILS if (file := backend / name).is_file())
    found[_BACKEND] = _compared(map(read_python, engines), _BACKEND)
    found[_LOGGER] = _assigned(classes(read_python(train / "utils/tracking.py")).get("Tracking"))
    return {key: sorted(set(names)) for key, names in found.items() if names}


def _strings(nodes: Iterable[ast.AST]) -> list[str]:
    constants = (inner.value for node in nodes for inner in ast.walk(node) if isinstance(inner, ast.Constant))
    return [value for value in constants if isinstance(value, str)]


def _compared(nodes: Iterable[ast.AST], key: str) -> list[str]:
    tests = (inner for node in nodes for inner in ast.walk(node) if isinstance(inner, ast.Compare))
    return _strings(other for test in tests if key.endswith(f".{last_name(test.left)}") for other in test.comparators)


def _assigned(definition: ast.ClassDef | None) -> list[str]:
    return _strings(one.value for one in definition.body if isinstance(one, ast.Assign)) if definition else []


def refused_choices(settings: Settings, choices: Mapping[str, Any], doubt: str) -> Iterator[Refusal]:
    """Refuse each name that the release lacks, unless the job's own code holds it, and so may register it."""
    for key, names in choices.items():
        value = settings.given.get(key)
        if not (value and isinstance(name := value.value, str)) or name in names:
            continue
        if any(re.search(rf"['\"]{re.escape(name)}['\"]", text_of(file)) for file in settings.own_code):
            continue
        close = difflib.get_close_matches(name.lower(), names, 1, 0.75)
        is_open = (settings.own_code or settings.own_rules) and key in (*_REGISTERED, _LOGGER) and not close
        if is_open and settings.own_rules:
            continue
        why = doubt or settings.own_rules or ("a package that the job imports may add it" if is_open else "")
        advice = f"Use {listing(names, 'or')}" + (f":{to_paste(assignment(value.origin, *close))}" if close else ".")
        yield Refusal(value.origin, f"is {name!r}, which {settings.release} does not know", doubt=why, advice=advice)

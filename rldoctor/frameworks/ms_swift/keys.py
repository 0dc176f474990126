"""ms-swift's argument classes: the default of each field, and what HfArgumentParser takes for it."""

import ast
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rldoctor.plugin.readers import (
    Group,
    Source,
    classes,
    fields,
    keyword,
    last_name,
    literal_or_none,
    parse_python,
    text_of,
)

RLHF, MEGATRON, ROLLOUT = "rlhf", "megatron", "rollout"
REWARDS = "rewards"
# A field takes one of these, or one of a list of choices.
SWITCH, INTEGER, NUMBER, TEXT, MANY = "bool", "int", "float", "str", "list"
# Lists of numbers, each with the kind of its items.
ITEMS = {"list[int]": INTEGER, "list[float]": NUMBER}
CLASSES = {RLHF: "RLHFArguments", MEGATRON: "MegatronRLHFArguments", ROLLOUT: "RolloutArguments"}
# Where 3.x and 4.x keep them.
FILES = (
    *("arguments/**/*.py", "llm/argument/**/*.py", "megatron/argument*/*.py"),
    *("trainers/arguments.py", "rlhf_trainers/args_mixin.py", "ray*/arguments.py"),
)
_REWARD_FILES = ("rewards/orm.py", "plugin/orm.py")
Field = tuple[Any, str | list[str]]  # its default and its kind


def kinds_of(program: str) -> str:
    """Name the group that holds the kinds of a program's fields."""
    return f"{program} kinds"


def _read(folder: Path, group: str) -> Group | None:
    if group == REWARDS:
        return dict.fromkeys(_reward_names(folder)) or None
    program = group.partition(" ")[0]
    sources = tuple(text_of(file) for pattern in FILES for file in sorted(folder.glob(pattern)))
    is_early_server = program == ROLLOUT and "args_class = DeployArguments" in text_of(folder / "llm/infer/rollout.py")
    found = _fields("DeployArguments" if is_early_server else CLASSES[program], sources)  # as in 3.4 and 3.5
    return found and {name: default if group == program else kind for name, (default, kind) in found.items()}


def _fields(name: str, sources: tuple[str, ...], depth: int = 0) -> dict[str, Field] | None:
    """Collect a class's fields, but for those from transformers. None where a base is out of sight."""
    text = next((text for text in sources if re.search(rf"^class {name}\b", text, re.M)), None)
    definition = classes(parse_python(text, name)).get(name) if text and depth < 20 else None
    if text is None or definition is None:
        return None
    found: dict[str, Field] = {}
    for base in map(last_name, reversed(definition.bases)):
        if not re.search(rf"^from transformers\S* import .*\b{base}\b", text, re.M):
            inherited = _fields(base, sources, depth + 1)
            if inherited is None:
                return None
            found |= inherited
    return found | dict(_own_fields(definition))


def _own_fields(definition: ast.ClassDef) -> Iterator[tuple[str, Field]]:
    defaults = fields(definition)
    for statement in definition.body:
        if isinstance(statement, ast.AnnAssign) and isinstance(statement.target, ast.Name):
            name, value = statement.target.id, statement.value
            factory = keyword(value, "default_factory") if isinstance(value, ast.Call) else None
            default = literal_or_none(factory.body) if isinstance(factory, ast.Lambda) else defaults[name]
            yield name, (default, _kind(statement.annotation))


def _kind(annotation: ast.expr) -> str | list[str]:
    """Anything that is not plainly a single value counts as MANY, for which no word is refused."""
    if isinstance(annotation, ast.Subscript) and last_name(annotation.value) == "Optional":
        return _kind(annotation.slice)
    if isinstance(annotation, ast.Subscript) and last_name(annotation.value) == "Literal":
        choices = annotation.slice.elts if isinstance(annotation.slice, ast.Tuple) else [annotation.slice]
        if all(isinstance(choice, ast.Constant) for choice in choices):
            return [str(literal_or_none(choice)) for choice in choices]
    if (spelt := ast.unparse(annotation).lower()) in ITEMS:
        return spelt
    if spelt in ("union[dict, str]", "union[str, dict]"):  # JSON, in one word
        return TEXT
    return name if (name := last_name(annotation)) in (SWITCH, INTEGER, NUMBER, TEXT) else MANY


def _reward_names(folder: Path) -> Iterator[str]:
    for file in _REWARD_FILES:
        for statement in parse_python(text_of(folder / file), file).body:
            is_table = isinstance(statement, ast.Assign) and last_name(statement.targets[0]) == "orms"
            if is_table and isinstance(table := getattr(statement, "value", None), ast.Dict):
                yield from (str(literal_or_none(key)) for key in table.keys)


SWIFT = Source(
    "ms-swift",
    "ms-swift",
    Path(__file__).with_name("keys.json"),
    lambda folder: [*CLASSES, *map(kinds_of, CLASSES), REWARDS],
    _read,
    version_file="version.py",
    module="swift",
)

"""The flags that slime takes: its own, all of Megatron's, and SGLang's with a prefix.

A flag goes by its spelling without the leading dashes. What it takes is a list of choices, or one of "none", "many",
"negatable", "int", "float", "json" and "one".
"""

import ast
import re
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from rldoctor.plugin import InputError
from rldoctor.plugin.readers import (
    Group,
    Option,
    Source,
    classes,
    field_nodes,
    fields,
    keyword,
    last_name,
    literal_or_none,
    options,
    read_python,
    table,
    text_of,
)

PARSERS = ("utils/arguments.py", "backends/sglang_utils/arguments.py", "backends/megatron_utils/arguments.py")
_MEGATRON_CONFIGS = (
    "training/*config.py",
    "training/config/*config.py",
    "core/model_parallel_config.py",
    "core/transformer/transformer_config.py",
)
_FLAG = re.compile(r"""["']--([a-zA-Z][\w-]*)["']""")


def flag_takes(option: Option) -> Any:
    action, kind = (last_name(node) if (node := keyword(option.node, name)) else "" for name in ("action", "type"))
    if action == "BooleanOptionalAction":
        return "negatable"
    if keyword(option.node, "nargs") or (keyword(option.node, "action") and option.takes != "none"):
        return "many"
    if option.takes == "none":
        return "none"
    if option.choices and kind in ("", "str"):
        return option.choices
    return {"int": "int", "float": "float", "loads": "json"}.get(kind, "one")


def _options(*files: Path) -> Iterator[tuple[str, Option]]:
    for file in filter(Path.is_file, files):
        for option in options(read_python(file), calls=("add_argument", "reset_arg")):
            yield from ((flag[2:], option) for flag in option.flags if flag.startswith("--"))


def _rewards(hub: str) -> list[str]:
    tests = "\n".join(re.findall(r"if rm_type (?:==|in) .*", hub))
    return re.findall(r"""["']([\w.-]+)["']""", tests)


def _added_by(patch: Path) -> Iterator[str]:
    """Find the flags that a patch adds, by name or as fields of a class that flags are made from."""
    for part in re.split(r"^diff ", text_of(patch), flags=re.M):
        if re.match(r".*(arguments|transformer_config|server_args)\.py", part):
            added = "\n".join(re.findall(r"^\+(.*)", part, re.M))
            named = (name.replace("_", "-") for name in re.findall(r"^    ([a-z]\w*): .*[^,\n]$", added, re.M))
            prefix = "sglang-" if "sglang" in patch.name else ""
            yield from (prefix + flag for flag in (*_FLAG.findall(added), *named))


def _read_slime(folder: Path, group: str) -> Group | None:
    if not all(flag in text_of(folder / PARSERS[0]) for flag in ("--hf-checkpoint", "--n-samples-per-prompt")):
        return None  # PyPI's other project of this name, or a fork that defines its flags elsewhere
    if group == "fsdp":
        file = folder / "backends/fsdp_utils/arguments.py"
        found = classes(read_python(file)).values() if file.is_file() else ()
        return {name.replace("_", "-"): "many" for one in found for name in fields(one)}
    if group == "rewards":
        return dict.fromkeys(_rewards(text_of(folder / "rollout/rm_hub/__init__.py")))
    if group == "patched":  # its image patches Megatron and SGLang
        patches = sorted(folder.parent.glob("docker/patch/latest/*.patch"))
        return {flag: "many" for patch in patches for flag in _added_by(patch)}
    defined = _options(*(folder / name for name in PARSERS))
    if group == "takes":
        return {flag: flag_takes(option) for flag, option in defined}
    return {flag: False if option.takes == "none" else option.default for flag, option in defined}


def _field_flags(name: str, default: ast.expr | None, annotation: str) -> Iterator[tuple[str, Any]]:
    """Spell a config's field as Megatron does (training/argument_utils.py, 0.16)."""
    flag, kind = name.replace("_", "-"), re.sub(r"^Optional\[(.*)\]$| \| None$", r"\1", annotation)
    if kind == "bool":
        spellings = (f"no-{flag}", f"disable-{flag}") if literal_or_none(default) else (flag,)
        yield from ((spelling, "none") for spelling in spellings)
    elif kind.startswith("Literal["):
        yield flag, re.findall(r"'([^']*)'", kind) or "one"
    else:
        yield flag, kind if kind in ("int", "float") else "one" if kind == "str" else "many"


def _read_megatron(folder: Path, group: str) -> Group | None:
    parser = folder / "training/arguments.py"
    if not parser.is_file():
        return None
    found: dict[str, Any] = {}
    from_configs = "ArgumentGroupFactory" in text_of(parser)
    for file in (file for pattern in _MEGATRON_CONFIGS if from_configs for file in sorted(folder.glob(pattern))):
        for config in classes(read_python(file)).values():
            annotated = (node for node in config.body if isinstance(node, ast.AnnAssign))
            for (name, default), node in zip(field_nodes(config), annotated, strict=False):
                spelt = dict(_field_flags(name, default, ast.unparse(node.annotation)))
                renamed = dict.fromkeys(_FLAG.findall(ast.unparse(node)), next(iter(spelt.values())))
                found |= spelt | renamed
    backends = re.search(
        r"^class AttnBackend.*?(?=^class |\Z)", text_of(folder / "core/transformer/enums.py"), re.M | re.S
    )
    enumerated = {"attention-backend": re.findall(r"(\w+) = \d", backends[0])} if backends else {}
    return found | {flag: flag_takes(option) for flag, option in _options(parser)} | enumerated


def _read_sglang(folder: Path, group: str) -> Group | None:
    """Its flags are spelt out, or made from the fields of its argument classes."""
    text = "\n".join(map(text_of, [folder / "srt/server_args.py", *sorted(folder.glob("srt/arg_groups/fields/*.py"))]))
    named = (name.replace("_", "-") for name in re.findall(r"^    ([a-z]\w*): A\[", text, re.M))
    return dict.fromkeys((*_FLAG.findall(text), *named), "many") or None


_HERE = Path(__file__).parent
_GROUPS = ("defaults", "takes", "fsdp", "patched", "rewards")
SLIME = Source("slime", "slime", _HERE / "keys.json", lambda _: _GROUPS, _read_slime, "../setup.py", on_pypi=False)
MEGATRON = Source("megatron", "Megatron", _HERE / "megatron.json", lambda _: ["takes"], _read_megatron, on_pypi=False)
SGLANG = Source("sglang", "SGLang", _HERE / "sglang.json", lambda _: ["takes"], _read_sglang)


@cache
def of_any_release(source: Source, group: str) -> Group:
    """Merge the releases of the table, so that whatever one of them takes is taken."""
    merged: dict[str, Any] = {}
    for flag, spans in table(source).spans.get(group, {}).items():
        kinds = [kind for _, _, kind in spans]
        if all(isinstance(kind, list) for kind in kinds):
            merged[flag] = list(dict.fromkeys(choice for kind in kinds for choice in kind))
        else:
            merged[flag] = kinds[0] if all(kind == kinds[0] for kind in kinds) else "many"
    return merged


def in_sight(source: Source, folders: Sequence[str]) -> Group | None:
    """Read the flags of the Megatron or SGLang that the job imports. Neither need be a regular package."""
    try:
        return next(filter(None, (source.read(Path(folder, source.package), "takes") for folder in folders)), None)
    except InputError:
        return None

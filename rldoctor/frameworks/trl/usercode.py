"""What a user's training script says of its TRL settings, short of running it."""

import ast
import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from rldoctor.plugin import InputError, Origin, Value, known, shown
from rldoctor.plugin.readers import (
    TRAINING_ARGUMENTS,
    Flags,
    Given,
    Launch,
    NotLiteral,
    classes,
    field_nodes,
    flag_name,
    keyword,
    last_name,
    literal,
    literal_or_none,
    module_file,
    options,
    read_python,
)

from .keys import CONFIGS, TRAINERS, TRL_CLASSES
from .traced import Traced

_PARSERS = ("TrlParser", "HfArgumentParser")
_READS_FLAGS = ("parse_args_and_config", "parse_args_into_dataclasses", "parse_args", "parse_known_args")
# Calls by which a script starts ranks that no launcher shows.
_STARTS_RANKS = ("notebook_launcher", "TorchTrainer", "spawn", "start_processes", "elastic_launch", "AutoExecutor")


@dataclass
class ParserUse:
    """The script hands its flags to TRL's parser, which fills these classes."""

    trl_classes: list[str] = field(default_factory=list)
    own_fields: Given = field(default_factory=dict)
    # Classes from other files, whose fields and defaults we can't see.
    foreign: list[str] = field(default_factory=list)
    # One of them is built on transformers' TrainingArguments, as a copy of TRL's config is.
    has_copy: bool = False
    # The fields that their own methods assign to.
    changed: Given = field(default_factory=dict)
    lenient_flags: bool = False
    lenient_file: bool = False


def _always_runs(node: ast.Try | ast.If) -> bool:
    if isinstance(node, ast.Try):
        return all(isinstance(handler.body[-1], ast.Raise) for handler in node.handlers)
    return isinstance(node.test, ast.Compare) and last_name(node.test.left) == "__name__"


class UserCode:
    """One of the project's files. `folders` are where it imports the others from."""

    def __init__(self, tree: ast.Module, file: str, launch: Launch, folders: Sequence[str]) -> None:
        self._path = launch.command.resolve(file) or file
        self.file = shown(file) if os.path.isabs(file) else file
        self._launch, self._folders = launch, folders
        self._tree = tree
        self._arguments = launch.arguments
        self._traced = Traced(launch)
        self._nodes = list(ast.walk(tree))
        self._calls = [node for node in self._nodes if isinstance(node, ast.Call)]
        self._classes = classes(tree)
        self._imports = {
            alias.asname or alias.name: (node.module or "", alias.name)
            for node in self._nodes
            if isinstance(node, ast.ImportFrom)
            for alias in node.names
        }

    @cached_property
    def program(self) -> str | None:
        """Which trainer it uses."""
        used = {self._trl_name(node) for node in self._nodes if isinstance(node, ast.Name | ast.Attribute)}
        # A project may have its own copy of TRL's config class, and fill it with TRL's parser.
        used |= set(filter(self._imports_copy_of, CONFIGS.values())) if "TrlParser" in used else set()
        found = [program for prefix, program in TRAINERS.items() if used & {f"{prefix}Config", f"{prefix}Trainer"}]
        return found[0] if len(found) == 1 else None

    @property
    def copies_config(self) -> bool:
        """Whether its config class is named after TRL's, and is another."""
        return self._imports_copy_of(CONFIGS[self.program or ""])

    def _imports_copy_of(self, config: str) -> bool:
        return any(name.endswith(config) and home.partition(".")[0] != "trl" for home, name in self._imports.values())

    @property
    def replaces_trainer(self) -> bool:
        """Whether it trains with a class of its own, to which the checks in TRL's trainer may not apply."""
        return not self._trainer_calls

    @property
    def uses_unsloth(self) -> bool:
        modules = [alias.name for node in self._nodes if isinstance(node, ast.Import) for alias in node.names]
        modules += [module for module, _ in self._imports.values()]
        return any(module.partition(".")[0] == "unsloth" for module in modules)

    @property
    def own_ranks(self) -> Value[int] | None:
        """An unknown number, where the script starts ranks itself."""
        call = next((call for call in self._calls if last_name(call.func) in _STARTS_RANKS), None)
        if call is None:
            return None
        return Value(None, Origin("the number of processes", self.file, call.lineno), f"{self.file} starts them itself")

    @cached_property
    def doubt(self) -> str:
        """Why the config that it builds may never be built, or its refusal be survived."""
        guarded = [node for node in self._nodes if isinstance(node, ast.Try | ast.If) and not _always_runs(node)]
        if any(inner in self.config_calls for node in guarded for inner in ast.walk(node)):
            return f"{self.file} builds its config under an `if` or `try`"
        trainers = {name for call in self._calls if (name := self._trl_name(call.func)).endswith("Trainer")}
        return f"{self.file} may run another of its trainers" if len(trainers) > 1 else ""

    def parser_use(self) -> ParserUse | None:
        """How the script parses the command's flags; None unless they fill its config."""
        calls = [call for call in self._calls if last_name(call.func) in _PARSERS]
        parses = [call for call in self._calls if last_name(call.func) in _READS_FLAGS]
        if not calls or all(call.args or keyword(call, "args") for call in parses):
            return None
        use = ParserUse()
        for call in calls:
            if (home := self._home(call.func)) not in ("trl", "transformers"):
                use.foreign.append(home)  # a parser of its own may take anything
            listed = call.args[0] if call.args else keyword(call, "dataclass_types")
            for node in listed.elts if isinstance(listed, ast.Tuple | ast.List) else [listed] if listed else []:
                self._add_class(node, use, depth=0)
        config = CONFIGS[self.program or ""]
        if config not in use.trl_classes and (self.config_calls or not (use.foreign or use.has_copy)):
            return None
        for option in options(self._tree):
            use.own_fields |= dict.fromkeys(map(flag_name, option.flags))
        words = {word.arg for call in self._calls for word in call.keywords}
        methods = {last_name(call.func) for call in self._calls}
        use.lenient_flags = "return_remaining_strings" in words or "parse_known_args" in methods or self._uses_argv
        use.lenient_file = use.lenient_flags or "fail_with_unknown_args" in words
        return use

    @cached_property
    def config_calls(self) -> list[ast.Call]:
        return [call for call in self._calls if self._trl_name(call.func) == CONFIGS[self.program or ""]]

    def config_arguments(self) -> tuple[Given, str]:
        """The keywords of its one config call, and why it may have others."""
        call = self.config_calls[0] if len(self.config_calls) == 1 else None
        written = {word.arg: word.value for word in call.keywords if word.arg} if call else {}
        given: Given = {key: self._value(node, key) for key, node in written.items()}
        unseen = f"{self.file} does not build its settings in one place that can be read"
        if call:
            starred = len(written) < len(call.keywords) or len(call.args) > 1
            unseen = f"{self.file}:{call.lineno} passes further arguments" if starred else ""
        computed = [key for key, value in given.items() if value and value.value is None]
        if (
            not (unseen or computed)
            or (traced := self._traced.config_arguments(CONFIGS[self.program or ""], written)) is None
        ):
            return given, unseen
        # What the text shows keeps its own origin, and its own reason for being unknown.
        better = {
            key: one
            for key, one in traced.items()
            if key not in given or (key in computed and (not one or one.value is not None))
        }
        return given | better, ""

    def later_changes(self, keys: Collection[str]) -> Given:
        """The keys that the script assigns to, as in `args.use_vllm = False`, each with an unknown value."""
        changed = {key: value for key, value in self._assigned(self._nodes).items() if key in keys}
        for call in self._calls:
            if last_name(call.func) in ("replace", "set_defaults"):
                for name in (word.arg for word in call.keywords if word.arg and word.arg in keys):
                    changed[name] = Value(None, Origin(name, self.file, call.lineno), f"{self.file} changes it")
        for node in self._nodes if self._uses_argv else ():
            if isinstance(node, ast.Constant) and (flag := re.match(r"--[\w-]+", str(node.value))):
                name = flag_name(flag[0])
                if name in keys:
                    changed[name] = Value(None, Origin(name, self.file, node.lineno), f"{self.file} may add that flag")
        return changed

    def _assigned(self, nodes: Iterable[ast.AST]) -> Given:
        stores = (node for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store))
        origins = (Origin(node.attr, self.file, node.lineno) for node in stores)
        return {at.setting: Value(None, at, f"{at.file}:{at.line} assigns to it") for at in origins}

    def exports(self) -> dict[str, Value[str]]:
        """What it puts into `os.environ`."""
        exported: dict[str, Value[str]] = {}
        for node in self._nodes:
            target = node.targets[0] if isinstance(node, ast.Assign) else None
            if isinstance(target, ast.Subscript) and last_name(target.value) == "environ":
                name = literal_or_none(target.slice)
                text = literal_or_none(node.value) if isinstance(node, ast.Assign) and node in self._tree.body else None
                why = "" if isinstance(text, str) else f"{self.file} sets it"
                exported[str(name)] = Value(None if why else text, Origin(str(name), self.file, target.lineno), why)
        return exported

    def model(self) -> Value[Any] | None:
        """The name that it hands to the trainer, itself or through `from_pretrained`."""
        node = self._trainer_argument("model")
        node = node or next((call.args[0] for call in self._trainer_calls if call.args), None)
        if isinstance(node, ast.Name):
            node = self._assigned_once.get(node.id, node)
        if isinstance(node, ast.Call) and last_name(node.func) == "from_pretrained" and node.args:
            node = node.args[0]
        written = self._value(node, "model") if node else None
        trainer = CONFIGS[self.program or ""].replace("Config", "Trainer")
        return written if known(written) else self._traced.model(trainer) or written

    @property
    def may_use_adapters(self) -> bool:
        """Whether it may add adapters by a config of its own, which the `use_peft` flag says nothing of."""
        names = {last_name(call.func) for call in self._calls}
        passed = self._trainer_argument("peft_config") is not None and "get_peft_config" not in names
        return passed or any("Lora" in name or "Peft" in name or name == "get_peft_model" for name in names)

    @cached_property
    def _uses_argv(self) -> bool:
        return any(node.attr == "argv" for node in self._nodes if isinstance(node, ast.Attribute))

    @cached_property
    def _trainer_calls(self) -> list[ast.Call]:
        names = {f"{prefix}Trainer" for prefix in TRAINERS}
        return [call for call in self._calls if self._trl_name(call.func) in names]

    def _trainer_argument(self, name: str) -> ast.expr | None:
        return keyword(self._trainer_calls[0], name) if len(self._trainer_calls) == 1 else None

    def _trl_name(self, node: ast.expr) -> str:
        """TRL's own name for what the expression refers to; empty if that isn't TRL's."""
        if self._home(node) != "trl":
            return ""
        return node.attr if isinstance(node, ast.Attribute) else self._imports[last_name(node)][1]

    def _home(self, node: ast.expr) -> str:
        """The package that the expression comes from."""
        root = node
        while isinstance(root, ast.Attribute):
            root = root.value
        return self._imports.get(last_name(node), [""])[0].partition(".")[0] if root is node else last_name(root)

    def _source_of(self, name: str) -> "UserCode | None":
        """The project's file from which it imports the name, where it does so once."""
        imports = (node for node in self._nodes if isinstance(node, ast.ImportFrom))
        found = [node for node in imports for alias in node.names if (alias.asname or alias.name) == name]
        if len(found) != 1:
            return None
        beside = os.path.join(self._path, *[".."] * found[0].level)
        file = module_file(found[0].module or "", [os.path.normpath(beside)] if found[0].level else self._folders)
        try:
            return UserCode(read_python(Path(file)), file, self._launch, self._folders) if file else None
        except InputError:
            return None

    def _add_class(self, node: ast.expr, use: ParserUse, depth: int) -> None:
        name = self._trl_name(node)
        definition = self._classes.get(last_name(node)) if isinstance(node, ast.Name) and depth < 8 else None
        if definition and all("dataclass" in ast.unparse(one) for one in definition.decorator_list):
            for base in definition.bases[:4]:
                self._add_class(base, use, depth + 1)
            for key, default in field_nodes(definition):
                use.own_fields[key] = self._value(default, key) if default else None
            # A field's metadata may give it further flags.
            texts = (str(inner.value) for inner in ast.walk(definition) if isinstance(inner, ast.Constant))
            aliases = (flag_name(text) for text in texts if re.fullmatch(r"--?[\w-]+", text))
            nested = (last_name(inner.target) for inner in ast.walk(definition) if isinstance(inner, ast.AnnAssign))
            use.own_fields = dict.fromkeys((*aliases, *nested)) | use.own_fields
            use.changed |= self._assigned(ast.walk(definition))
        elif definition:
            use.foreign.append(definition.name)
        elif name in TRL_CLASSES:
            use.trl_classes.append(name)
        elif last_name(node) == TRAINING_ARGUMENTS and self._home(node) == "transformers":
            use.has_copy = True
        elif not name and depth < 8 and isinstance(node, ast.Name) and (other := self._source_of(node.id)):
            other._add_class(ast.Name(self._imports[node.id][1]), use, depth + 1)
        else:
            use.foreign.append(last_name(node))

    @cached_property
    def _assigned_once(self) -> dict[str, ast.expr]:
        stored = Counter(node.id for node in self._nodes if isinstance(node, ast.Name) and type(node.ctx) is ast.Store)
        stored.update(node.arg for node in self._nodes if isinstance(node, ast.arg))
        assigned = {}
        for node in self._nodes:
            if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
                target = node.targets[0] if isinstance(node, ast.Assign) else node.target
                if isinstance(target, ast.Name) and stored[target.id] == 1:
                    assigned[target.id] = node.value
        return assigned

    @cached_property
    def _constants(self) -> dict[str, Any]:
        constants: dict[str, Any] = {}
        for name, node in self._assigned_once.items():
            if not isinstance(value := literal_or_none(node, constants), list | None):
                constants[name] = value
        return constants

    def _value(self, node: ast.expr, key: str) -> Value[Any] | None:
        origin = Origin(key, self.file, node.lineno)
        try:
            value = literal(node, self._constants)
        except NotLiteral:
            return self._own_flag(node) or Value(None, origin, f"{self.file} computes it")
        return None if value is None else Value(value, origin)

    def _own_flag(self, node: ast.expr) -> Value[Any] | None:
        """The value of `args.batch`, where the script's own argparse defines `--batch`."""
        if not (isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name)):
            return None
        source = self._assigned_once.get(node.value.id)
        if not (isinstance(source, ast.Call) and last_name(source.func) == "parse_args"):
            return None
        defined = list(options(self._tree))
        option = next((option for option in defined if node.attr in map(flag_name, option.flags)), None)
        if option is None or keyword(option.node, "dest") or self.later_changes([node.attr]):
            return None
        flags = Flags(self._arguments, names=[flag for other in defined for flag in other.flags])
        if option.takes == "none" and flags.has(*option.flags):
            return Value(not option.default, flags.all(*option.flags)[-1].origin)
        if option.takes == "many":
            return None
        default = Value(option.default, Origin("default", self.file, option.node.lineno))
        return flags.text(*option.flags) or (None if option.default is None else default)

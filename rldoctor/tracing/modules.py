"""Imports: find the project's own modules as Python would, read them, and note what comes from elsewhere."""

import ast
import glob
import os
import sys
from dataclasses import dataclass
from typing import Any

from ..core.errors import InputError
from ..host.interpreter import Interpreter
from ..job.files import Files
from ..job.reading.pysource import parse_python
from .state import Import
from .statements import Statements
from .values import UNKNOWN, Foreign, Module, Place, Scope, Table

# With one of these in it, a module may have names that its source does not show.
_MAKE_NAMES = {"*", "__getattr__", "globals", "locals", "exec", "setattr", "__path__"}


@dataclass(frozen=True)
class Lack:
    """An import that will surely run, of something that one of the project's own modules does not have."""

    module: Module
    name: str
    place: Place


def may_define(tree: ast.Module, name: str) -> bool:
    """False only where a module with this source surely has no attribute of that name."""
    words: set[object] = set()
    nodes = list(ast.walk(tree))
    # `globals()["__file__"]` only looks.
    looks = (node.value for node in nodes if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Load))
    harmless = {call.func for call in looks if isinstance(call, ast.Call)}
    for node in (node for node in nodes if node not in harmless):
        if isinstance(node, ast.alias):
            words.update((node.asname, *node.name.split(".")))
        elif isinstance(node, ast.ImportFrom):  # importing a submodule makes it an attribute
            words.update((node.module or "").split("."))
        elif isinstance(node, ast.Name) and (node.id in _MAKE_NAMES or not isinstance(node.ctx, ast.Load)):
            words.add(node.id)
        elif isinstance(defined := getattr(node, "name", None), str):  # a function, class, pattern or type variable
            words.add(defined)
        elif isinstance(node, ast.Attribute) and node.attr == "modules":  # a lazy module lists its names as text
            words.update(text.value for text in nodes if isinstance(text, ast.Constant))
    return name.startswith("__") or name in words or not words.isdisjoint(_MAKE_NAMES)


def has_submodule(folder: str, name: str) -> bool:
    """As source, a folder or a compiled extension."""
    path = os.path.join(folder, name)
    return os.path.lexists(path) or bool(glob.glob(f"{glob.escape(path)}.*"))


class Modules(Statements):
    """`roots` are the folders of the project's own modules. `room` is how many characters of them may be read."""

    def __init__(self, files: Files, python: Interpreter | None, roots: list[str], room: int) -> None:
        super().__init__()
        self.files, self.roots = files, roots
        self.read_modules: list[Module] = []
        # Files that will surely be imported and do not parse, each with its text.
        self.unparsed: dict[str, str] = {}
        self.imports: list[Import] = []
        self.lacks: list[Lack] = []
        self.packages: dict[str, Foreign] = {"builtins": self.builtins}
        # Why imports may find more, from here on, than the roots and the job's Python have.
        self.imports_unsure = ""
        self.left_unread = 0
        self._python, self._room = python, room
        self._modules: dict[str, Module] = {}

    def visit_Import(self, node: ast.Import) -> None:
        for alias in node.names:
            module, top = self.import_module(alias.name, self.place(node)), alias.name.partition(".")[0]
            value = module if alias.asname else self._modules.get(top) or self.packages.get(top) or UNKNOWN
            self.assign(ast.Name(alias.asname or top), value)

    def visit_ImportFrom(self, node: ast.ImportFrom) -> None:
        own, place = self.scope.module, self.place(node)
        package = own.variables.get("__package__") or ""
        parents = package.split(".")[: package.count(".") + 2 - node.level] if node.level else []
        if node.level and not any(parents):
            module, name = UNKNOWN, ""
        else:
            name = ".".join([*parents, *filter(None, [node.module])])
            module = self.import_module(name, place)
        for alias in node.names:
            if alias.name != "*":
                self.assign(ast.Name(alias.asname or alias.name), self.take(module, name, alias.name, place))
            elif isinstance(module, Module):
                for key in [key for key in module.variables if not key.startswith("_")]:
                    self.assign(ast.Name(key), module.variables[key])

    def take(self, module: Any, module_name: str, name: str, place: Place) -> Any:
        """What `from module import name` gives."""
        if isinstance(module, Foreign):
            self._note(Import(module_name, name, place))
        elif isinstance(module, Module) and name not in module.variables:
            return self._submodule(module, name, place)
        return self.attribute(module, name)

    def _note(self, found: Import | Lack) -> None:
        if self.sure and not (self.imports_unsure or self.scope.module.variables.open):
            self.imports.append(found) if isinstance(found, Import) else self.lacks.append(found)

    def import_module(self, name: str, place: Place) -> Any:
        top, *rest = name.split(".")
        module: Any = self._top_module(top, rest)
        if module is None:
            self._note(Import(name, None, place))
            module = self.packages.setdefault(top, Foreign(top))
        for part in rest:
            module = (
                self._submodule(module, part, place) if isinstance(module, Module) else self.attribute(module, part)
            )
        return module

    def _top_module(self, name: str, rest: list[str]) -> Module | None:
        if name in self._modules or name in self.packages or name in sys.stdlib_module_names:
            return self._modules.get(name)
        for root in self.roots:
            if module := self._load_from(root, name, name):
                return module
        # A bare folder comes after every installed package: `wandb/` holds logs, and `datasets/` data.
        installed = self._python.search_path if self._python else ()
        if any(has_submodule(folder, name) for folder in installed if folder not in self.roots):
            return None
        folders = [os.path.join(root, name) for root in self.roots if os.path.isdir(os.path.join(root, name))]
        folder = next((folder for folder in folders if has_submodule(folder, rest[0] if rest else "*")), None)
        folder = folder or next((folder for folder in folders if glob.glob(f"{glob.escape(folder)}/*.py")), None)
        return self._modules.setdefault(name, Module(name, folder, folder=folder)) if folder else None

    def _submodule(self, parent: Module, part: str, place: Place) -> Any:
        name, folder = f"{parent.name}.{part}", parent.folder
        module = self._modules.get(name) or (self._load_from(folder, part, name) if folder else None)
        if module is None and folder and os.path.isdir(path := os.path.join(folder, part)):
            module = self._modules[name] = Module(name, path, folder=path)
        if module:
            parent.variables.setdefault(part, module)
            return module
        may_exist = folder and (
            has_submodule(folder, part) or self.files.may_create(os.path.join(folder, f"{part}.py"))
        )
        if parent.tree and not may_exist and part not in parent.variables and not may_define(parent.tree, part):
            self._note(Lack(parent, part, place))
        return UNKNOWN

    def exists(self, file: str) -> bool:
        return file in self.files.written or os.path.isfile(file)

    def _load_from(self, folder: str, part: str, name: str) -> Module | None:
        path = os.path.join(folder, part)
        if self.exists(file := os.path.join(path, "__init__.py")):
            return self.run_module(Module(name, file, folder=path), package=name)
        if self.exists(file := f"{path}.py"):
            return self.run_module(Module(name, file), package=name.rpartition(".")[0])
        return None

    def run_module(self, module: Module, package: str) -> Module:
        self._modules[module.name] = module
        module.variables = Table(__name__=module.name, __file__=module.file, __package__=package)
        module.tree = self._parse(module)
        if module.tree is None:
            self.imports_unsure = self.imports_unsure or f"{os.path.basename(module.file)} was not read"
            return module
        self.read_modules.append(module)
        with self.inside(Scope(module, module.variables)):
            self.block(module.tree.body)
        return module

    def _parse(self, module: Module) -> ast.Module | None:
        file, module.surely_runs = module.file, self.sure
        if self._room <= 0:
            self.left_unread += 1
            return None
        try:
            text = module.text = self.files.read(file)
        except InputError:
            return None
        self._room -= len(text)
        try:
            return parse_python(text, file)
        except InputError:
            if self.sure:
                self.unparsed[file] = text
            return None

"""Find the files of a verl job's Hydra config: the entry point's own, and verl's."""

import ast
import os
from collections.abc import Mapping

from rldoctor.plugin import Argument, InputError, shown
from rldoctor.plugin.readers import (
    ConfigFile,
    Definitions,
    Installed,
    Launch,
    flattened,
    header,
    keyword,
    last_name,
    literal_or_none,
    parse_python,
    parse_yaml,
    read_file,
    runs,
    source_file,
)

from .keys import TRAINER_CONFIGS

STANDARD = ("verl.trainer.main_ppo", "verl.trainer.main_ppo_v0", "verl.trainer.main_ppo_sync")
# Entry points that give the rollouts GPUs of their own, each with its config.
SEPARATE = {
    "verl.experimental.fully_async_policy.fully_async_main": "fully_async_ppo_trainer",
    "verl.experimental.one_step_off_policy.main_ppo": "one_step_off_ppo_trainer",
}


class ConfigFiles:
    """Hydra's search path. verl's own configs are always at its end, wherever verl is installed."""

    def __init__(self, launch: Launch, installed: Installed, verl: Definitions) -> None:
        self._launch = launch
        self._installed = installed
        self._verl = verl
        self._own_folders = [TRAINER_CONFIGS]
        self._user_folders: list[str] = []
        self._root = ""

    def choose_root(self, options: Mapping[str, Argument]) -> str:
        """Set up the search path from the entry point and Hydra's options, and name the config. Raises InputError."""
        launch = self._launch
        if unknown := next((word for word in options.values() if word.why_unknown), None):
            raise InputError(unknown.why_unknown)
        given = {option: word.text for option, word in options.items()}
        entry = self._installed.entry_file(launch) or source_file(launch)
        separate = next((module for module in SEPARATE if runs(launch, module)), None)
        if runs(launch, *STANDARD) or separate:
            package = os.path.join(*separate.split(".")[1:-1]) if separate else "trainer"
            path, name = given.get("path", "config"), SEPARATE[separate] if separate else "ppo_trainer"
            inside = os.path.normpath(os.path.join(package, path))
            if inside.startswith(("/", "..")) or "://" in path:
                self._add(path, os.path.dirname(entry))
            else:
                self._own_folders.insert(0, inside)
        else:
            path, name = self._declared(entry)
            if path := given.get("path", path):
                self._add(path, os.path.dirname(entry))
        if "dir" in given:
            self._add(given["dir"], "")
        self._root = given.get("name", name).removesuffix(".yaml")
        if not self._root:
            raise InputError(f"{shown(entry)} names no config")
        return self._root

    def find(self, name: str) -> ConfigFile | None:
        """Find a config on the search path. Raises InputError for a file that does not parse."""
        for folder in self._user_folders:
            path = os.path.normpath(os.path.join(folder, f"{name}.yaml"))
            try:
                text = read_file(self._launch, path)
            except InputError:
                continue
            file = parse_yaml(text, shown(path) if os.path.isabs(path) else path)
            listed = file.get("hydra", "searchpath") if name == self._root else None
            for place in listed if isinstance(listed, list) else ():
                self._add(str(place), "")
            keys = dict(flattened(file.data))
            values = {".".join(parts): value for parts, value in keys.items()} | header(text)
            return ConfigFile(values, {".".join(parts): file.origin(*parts) for parts in keys})
        if self._user_folders and name == self._root:
            return None  # a config of the user's may be named like one of verl's
        folders = self._own_folders[:1] if name == self._root else self._own_folders
        groups = (self._verl.group(f"{folder}/{name}") for folder in folders)
        return next((ConfigFile(group) for group in groups if group is not None), None)

    def _add(self, place: str, home: str) -> None:
        """Add a folder from `home`, or a `pkg://` or `file://` address."""
        scheme, _, path = place.rpartition("://")
        path = path.replace(".", "/") if scheme == "pkg" else path
        verl = self._verl.folder
        folder = self._launch.command.resolve(os.path.join(home, path))
        if scheme and path.startswith("verl/"):
            self._own_folders.insert(0, path.removeprefix("verl/").rstrip("/"))
        elif verl and folder and folder.startswith(f"{verl}/"):
            self._own_folders.insert(0, os.path.relpath(folder, verl))
        elif scheme == "pkg":
            roots = (*self._installed.folders(self._launch), self._launch.command.cwd or "")
            self._user_folders += [
                os.path.join(root, path) for root in roots if os.path.isdir(os.path.join(root, path))
            ]
        else:
            self._user_folders.append(os.path.join(home, path))

    def _declared(self, entry: str) -> tuple[str, str]:
        """Read the folder and the name from `@hydra.main(...)`; empty where it gives none. Raises InputError."""
        for node in ast.walk(parse_python(read_file(self._launch, entry), entry)):
            for call in getattr(node, "decorator_list", ()):
                if isinstance(call, ast.Call) and last_name(call.func) == "main":
                    given = [keyword(call, "config_path"), keyword(call, "config_name")]
                    given[: len(call.args[:2])] = call.args[:2]
                    path, name = map(literal_or_none, given)
                    if given[0] and path is None and not isinstance(given[0], ast.Constant):
                        raise InputError(f"{shown(entry)} computes where its config is")
                    return str(path or ""), str(name or "")
        raise InputError(f"{shown(entry)} names no config")

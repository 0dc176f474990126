"""A verl command's overrides, laid over the config that its entry point composes."""

import ast
import posixpath
import re
import shlex
from dataclasses import dataclass, field, replace
from functools import cache

from packaging.version import Version

from rldoctor.core.errors import InputError
from rldoctor.job.command import Launch
from rldoctor.job.program import Argument
from rldoctor.job.reading.base import read_file, runs, source_file
from rldoctor.job.reading.definitions import Definitions, History, table
from rldoctor.job.reading.keys import KeyFinder, stray_word
from rldoctor.job.reading.pysource import keyword, last_name, literal_or_none, parse_python
from rldoctor.job.settings import Refusal, Settings, Spelling
from rldoctor.job.values import Origin, Value
from rldoctor.job.yamlfile import parse_yaml

from .hydra import Composition, ConfigFile, group_choices, parse_value
from .keys import GLOBAL_PACKAGE, TRAINER_CONFIGS, VERL, flattened, is_global

STANDARD = ("verl.trainer.main_ppo", "verl.trainer.main_ppo_v0", "verl.trainer.main_ppo_sync")
# Entry points that give the rollouts GPUs of their own, each with its config.
SEPARATE = {
    "verl.experimental.fully_async_policy.fully_async_main": "fully_async_ppo_trainer",
    "verl.experimental.one_step_off_policy.main_ppo": "one_step_off_ppo_trainer",
}
_HYDRA_OPTIONS = {
    **dict.fromkeys(("--config-path", "-cp"), "path"),
    **dict.fromkeys(("--config-name", "-cn"), "name"),
    **dict.fromkeys(("--config-dir", "-cd"), "dir"),
    **dict.fromkeys(("--cfg", "-c", "--package", "-p", "--info", "-i", "--experimental-rerun"), "other"),
}
_HYDRA_SWITCHES = ("--multirun", "-m", "--run", "-r", "--resolve", "--help", "-h", "--hydra-help", "--version")
_OVERRIDE = re.compile(r"(?P<mark>\+{0,2}|~)(?P<key>[\w.$/@:-]+)(?:=(?P<value>.*))?", re.DOTALL)
_BARE_LIST = re.compile(r"[\w./~-]+(,[\w./~-]+)+")
_PIPELINE = "actor_rollout_ref.rollout.pipeline_model_parallel_size"
_RENAMED = {
    "actor_rollout_ref.rollout.tensor_parallel_size": "actor_rollout_ref.rollout.tensor_model_parallel_size",
    "actor_rollout_ref.actor.optim.warmup_style": "actor_rollout_ref.actor.optim.lr_scheduler_type",
    "ray_init.num_cpus": "ray_kwargs.ray_init.num_cpus",
    "trainer.val_generations_to_log_to_wandb": "trainer.log_val_generations",
}


@dataclass(frozen=True)
class Override:
    mark: str
    key: str
    word: Argument
    text: str

    @property
    def origin(self) -> Origin:
        return Origin(self.key, self.word.file, self.word.line)


@dataclass
class Arguments:
    options: dict[str, Argument] = field(default_factory=dict)
    # A bare Argument is an unknown word, which may be any override.
    overrides: list[Override | Argument] = field(default_factory=list)
    refusals: list[Refusal] = field(default_factory=list)


def _split(launch: Launch) -> Arguments:
    found = Arguments()
    sweeps = any(word.text in ("-m", "--multirun") or "MULTIRUN" in word.text for word in launch.arguments)
    words = iter(launch.arguments)
    for word in words:
        option, equals, attached = word.text.partition("=")
        match = _OVERRIDE.fullmatch(word.text)
        if option in _HYDRA_OPTIONS:
            value = Argument(attached, word.file, word.line, word.why_unknown) if equals else next(words, word)
            found.options[_HYDRA_OPTIONS[option]] = value
        elif match and not option.startswith("-") and (equals or match["mark"] == "~"):
            found.overrides.append(Override(match["mark"], match["key"], word, attached))
            if not sweeps and not word.why_unknown and _BARE_LIST.fullmatch(attached):
                reason = "holds a comma, which Hydra takes only inside brackets or quotes"
                advice = f"For a list, write:\n  {shlex.quote(f'{option}=[{attached}]')}"
                found.refusals.append(Refusal(Origin(match["key"], word.file, word.line), reason, advice=advice))
        elif word.why_unknown:
            found.overrides += [] if word.unset and not word.may_split else [word]
        elif word.text.isspace():
            found.refusals.append(stray_word(word, ""))
            found.overrides.append(replace(word, why_unknown="the lines after the broken backslash were meant too"))
        elif word.text not in _HYDRA_SWITCHES:
            instead = word.text.lstrip("-") if equals and word.text.startswith("--") else ""
            found.refusals.append(stray_word(word, "is not a `key=value` override, which is all Hydra takes", instead))
    return found


@cache
def _keys_of(release: Version) -> frozenset[str]:
    def find(name: str) -> ConfigFile | None:
        group = table(VERL).group(f"{TRAINER_CONFIGS}/{name}", release)
        return None if group is None else ConfigFile(group)

    config = Composition(find)
    config.load("ppo_trainer")
    return frozenset(config.defaults)


class SettingsReader:
    def __init__(self, launch: Launch, verl: Definitions) -> None:
        self._launch = launch
        self._verl = verl
        self._arguments = _split(launch)
        self._own_folders = [TRAINER_CONFIGS]
        self._user_folders: list[str] = []
        self._root_name = ""
        self._unseen = ""

    def read(self) -> Settings:
        launch = self._launch
        try:
            self._root_name = self._root().removesuffix(".yaml")
            config, problem = self._composed(), ""
        except InputError as error:
            self._own_folders, self._user_folders = [TRAINER_CONFIGS], []
            config, problem = Composition(self._find), f"its config may set it ({error})"
            config.load("ppo_trainer")
        finder = KeyFinder(
            {*config.defaults, *config.given}, [History(self._verl.release, self._releases_with)], _RENAMED
        )
        is_standard = runs(launch, *STANDARD)
        refusals = self._arguments.refusals if is_standard else []
        for override in self._arguments.overrides:
            if isinstance(override, Argument):
                self._unseen = f"another argument may set it ({override.why_unknown})"
                config.given = {key: self._unknown(key, override) for key in config.given}
            elif refusal := self._apply(override, config, None if problem else finder):
                refusals.append(refusal)
        config.resolve_links(launch.origin)
        return Settings(
            self._verl.release,
            "separate" if runs(launch, *SEPARATE) or config.has("rollout.n_gpus_per_node") else "ppo",
            launch.origin,
            config.given,
            config.defaults,
            Spelling(""),
            tuple(refusals),
            self._unseen or problem,
            own_rules="" if is_standard else f"{launch.target.text} has a trainer of its own",
            skips_validation=not is_standard and self._skips_validation(),
        )

    def _skips_validation(self) -> bool:
        """From 0.6 it is up to the entry point to call it, or to reuse the code of `main_ppo` that does."""
        try:
            text = read_file(self._launch, source_file(self._launch))
        except InputError:
            return False
        return self._verl.release.since("0.6") and not re.search("validate_config|main_ppo", text)

    def _releases_with(self, key: str) -> list[Version]:
        return [release for release in self._verl.table.releases if key in _keys_of(release)]

    def _unknown(self, key: str, word: Argument) -> Value[object]:
        return Value(None, Origin(key, word.file, word.line), self._unseen)

    def _composed(self) -> Composition:
        plain = [override for override in self._arguments.overrides if isinstance(override, Override)]
        config = Composition(self._find, group_choices([(override.key, override.text) for override in plain]))
        config.load(self._root_name)
        return config

    def _root(self) -> str:
        """The config's name, with the folders to search set up. Raises InputError."""
        options = self._arguments.options
        if unknown := next((word for word in options.values() if word.why_unknown), None):
            raise InputError(unknown.why_unknown)
        separate = next((module for module in SEPARATE if runs(self._launch, module)), None)
        home = posixpath.dirname(source_file(self._launch))
        if runs(self._launch, *STANDARD) or separate:
            package = posixpath.join(*separate.split(".")[1:-1]) if separate else "trainer"
            path, name = "config", SEPARATE[separate] if separate else "ppo_trainer"
            path = options["path"].text if "path" in options else path
            inside = posixpath.normpath(posixpath.join(package, path))
            if inside.startswith(("/", "..")):
                self._user_folders.append(posixpath.join(home, path))
            else:
                self._own_folders.insert(0, inside)
        else:
            path, name = self._declared_config()
            self._user_folders.append(posixpath.join(home, options["path"].text if "path" in options else path))
        if "dir" in options:
            self._user_folders.append(options["dir"].text)
        return options["name"].text if "name" in options else name

    def _declared_config(self) -> tuple[str, str]:
        """From `@hydra.main(...)` in a user's own entry point. Raises InputError."""
        file = source_file(self._launch)
        for node in ast.walk(parse_python(read_file(self._launch, file), file)):
            if isinstance(node, ast.Call) and last_name(node.func) == "main":
                path, name = (literal_or_none(keyword(node, key)) for key in ("config_path", "config_name"))
                if isinstance(path, str) and isinstance(name, str):
                    return path, name
        raise InputError(f"{file} names no config")

    def _find(self, name: str) -> ConfigFile | None:
        for folder in self._user_folders:
            path = posixpath.normpath(posixpath.join(folder, f"{name}.yaml"))
            try:
                text = read_file(self._launch, path)
            except InputError:
                continue
            file = parse_yaml(text, path)
            keys = dict(flattened(file.data))
            values = {".".join(parts): value for parts, value in keys.items()} | {GLOBAL_PACKAGE: is_global(text)}
            return ConfigFile(values, {".".join(parts): file.origin(*parts) for parts in keys})
        if self._user_folders and name == self._root_name:
            return None  # a config of the user's may be named like one of verl's
        groups = (self._verl.group(f"{folder}/{name}") for folder in self._own_folders)
        return next((ConfigFile(group) for group in groups if group is not None), None)

    def _apply(self, override: Override, config: Composition, finder: KeyFinder | None) -> Refusal | None:
        """Without a finder, the config's keys are not known."""
        key, word = override.key, override.word
        if key.partition("@")[0] in config.groups and not override.text.startswith("{"):
            return None
        if key.startswith(("hydra.", "hydra/")) or "@" in key or "/" in key:
            return None
        previous = config.given.get(key) if key in config.given else config.defaults.get(key)
        exists = config.has(key) or bool(config.under(key)) or _is_open(key, config)
        value = None if override.mark == "~" else parse_value(override.text)
        for name in config.under(key) if override.mark == "~" or override.text.startswith("{") else ():
            config.given[name] = Value(None, override.origin, "it is set as part of a mapping")
        if word.why_unknown or value is not None:
            config.given[key] = Value(None if word.why_unknown else value, override.origin, word.why_unknown)
        else:
            config.given[key] = None
        doubt = self._verl.key_doubt or (self._unseen and "another argument may add it")
        if finder and not exists and override.mark in ("", "~"):
            if key == _PIPELINE:  # upgrading brings the key, but no release takes a size above 1
                return Refusal(override.origin, f"is not a setting of {self._verl.release}", doubt=doubt)
            refusal = finder.refuse(key, override.origin, config.given, str, doubt)
            advice = (
                f"Remove it. If code of your own reads it, add it with a plus:\n  +{shlex.quote(word.text.lstrip('~'))}"
            )
            return refusal if refusal is None or refusal.instead else replace(refusal, advice=advice)
        taken = previous.value if isinstance(previous, Value) else previous
        is_plain = not word.why_unknown and not override.text.startswith(("{", "["))
        is_taken = self._verl.release.installed and taken not in (None, "???") and "${" not in str(taken)
        if finder and override.mark == "+" and is_taken and is_plain:
            origin = replace(override.origin, setting=f"+{key}")
            return Refusal(origin, "exists already and can't be added", key, doubt)
        return None


def _is_open(key: str, config: Composition) -> bool:
    """Under a null, a list or a mapping given on the command line, keys can't be told from here."""
    parts = key.split(".")
    parents = [".".join(parts[:length]) for length in range(1, len(parts))]
    return any(name in config.given or config.defaults.get(name, {}) != {} for name in parents)

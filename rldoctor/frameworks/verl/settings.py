"""A verl command's overrides, laid over the config that its entry point composes."""

import re
import shlex
from dataclasses import dataclass, field, replace
from functools import cache

from packaging.version import Version

from rldoctor.core.errors import InputError
from rldoctor.frameworks.vllm.reader import VLLM
from rldoctor.job.command import Launch
from rldoctor.job.files import shown
from rldoctor.job.program import Argument
from rldoctor.job.reading.base import Installed, runs
from rldoctor.job.reading.definitions import History, table
from rldoctor.job.reading.keys import Given, KeyFinder, stray_word, unparsable
from rldoctor.job.reading.source import text_of
from rldoctor.job.settings import Refusal, Settings, Spelling
from rldoctor.job.values import Origin, Value

from .added_keys import refused_by_dataclasses, refused_by_vllm
from .config_files import SEPARATE, STANDARD, ConfigFiles
from .hydra import Composition, ConfigFile, group_choices, parse_value
from .keys import TRAINER_CONFIGS, VERL

_HYDRA_OPTIONS = {
    **dict.fromkeys(("--config-path", "-cp"), "path"),
    **dict.fromkeys(("--config-name", "-cn"), "name"),
    **dict.fromkeys(("--config-dir", "-cd"), "dir"),
    **dict.fromkeys(("--cfg", "-c", "--package", "-p", "--info", "-i", "--experimental-rerun"), "other"),
}
_HYDRA_SWITCHES = ("--multirun", "-m", "--run", "-r", "--resolve", "--help", "-h", "--hydra-help", "--version")
_OVERRIDE = re.compile(r"(?P<mark>\+{0,2}|~)(?P<key>[\w.$/@:-]+)(?:=(?P<value>.*))?", re.DOTALL)
_ASSIGNMENT = re.compile(r"^[ \t]*(?:self\.)?(?:config|cfg)\.([\w.]+) *[-+*/]*=(?!=)", re.M)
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


def _config_of(release: Version) -> Composition:
    """Compose the standard config of a release, from our table."""

    def find(name: str) -> ConfigFile | None:
        group = table(VERL).group(f"{TRAINER_CONFIGS}/{name}", release)
        return None if group is None else ConfigFile(group)

    config = Composition(find)
    config.load("ppo_trainer")
    return config


@cache
def _keys_of(release: Version) -> frozenset[str]:
    return frozenset(_config_of(release).defaults)


def _assigned_in(files: tuple[str, ...], config: Composition) -> Given:
    """Find the keys that the project's own code sets, whose values then only running could tell."""
    found: Given = {}
    for file in files:
        text = text_of(file)
        for match in _ASSIGNMENT.finditer(text):
            if config.has(key := match[1]):
                origin = Origin(key, shown(file), text.count("\n", 0, match.start()) + 1)
                found[key] = Value(None, origin, f"{origin.file} assigns to it")
    return found


class SettingsReader:
    def __init__(self, launch: Launch, installed: Installed) -> None:
        self._launch = launch
        self._installed = installed
        self._verl = installed.definitions(VERL, launch)
        self._arguments = _split(launch)
        self._unseen = ""

    def read(self) -> Settings:
        launch, is_standard = self._launch, runs(self._launch, *STANDARD)
        refusals = self._arguments.refusals if is_standard else []
        try:
            config, problem = self._composed(), ""
        except InputError as error:
            config, problem = _config_of(self._verl.release.version), str(error)
            refusals += unparsable(error)
        finder = KeyFinder(
            {*config.defaults, *config.given}, [History(self._verl.release, self._releases_with)], _RENAMED
        )
        added = [one.key for one in self._overrides if one.mark.startswith("+") and not config.has(one.key)]
        for override in self._arguments.overrides:
            if isinstance(override, Argument):
                self._unseen = f"another argument may set it ({override.why_unknown})"
                config.given = {key: self._unknown(key, override) for key in config.given}
            elif refusal := self._apply(override, config, None if problem else finder):
                refusals.append(refusal)
        own_code = () if is_standard else self._installed.own_code(launch, self._verl.folder)
        config.given |= _assigned_in(own_code, config)
        config.resolve_links(launch.origin)
        settings = Settings(
            self._verl.release,
            "separate" if runs(launch, *SEPARATE) or config.has("rollout.n_gpus_per_node") else "ppo",
            launch.origin,
            config.given,
            config.defaults,
            Spelling(""),
            unseen=self._unseen or (problem and f"its config may set it ({problem})"),
            own_rules="" if is_standard else f"{launch.target.text} has a trainer of its own",
            skips_validation=self._skips_validation(own_code),
            unread=problem,
            own_code=own_code,
        )
        if not problem:
            refusals += refused_by_dataclasses(settings, added, self._verl)
            refusals += refused_by_vllm(settings, self._verl, self._installed.definitions(VLLM, launch))
        return replace(settings, refusals=tuple(refusals))

    @property
    def _overrides(self) -> list[Override]:
        return [override for override in self._arguments.overrides if isinstance(override, Override)]

    def _skips_validation(self, own_code: tuple[str, ...]) -> bool:
        """From 0.6 it is up to the entry point to call it, or to reuse the code of `main_ppo` that does."""
        return (
            bool(own_code)
            and self._verl.release.since("0.6")
            and not re.search("validate_config|main_ppo", text_of(own_code[0]))
        )

    def _releases_with(self, key: str) -> list[Version]:
        return [release for release in self._verl.table.releases if key in _keys_of(release)]

    def _unknown(self, key: str, word: Argument) -> Value[object]:
        return Value(None, Origin(key, word.file, word.line), self._unseen)

    def _composed(self) -> Composition:
        files = ConfigFiles(self._launch, self._installed, self._verl)
        config = Composition(files.find, group_choices([(one.key, one.text) for one in self._overrides]))
        config.load(files.choose_root(self._arguments.options))
        return config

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

"""A verl command's overrides, laid over the config that its entry point composes."""

import re
from dataclasses import replace
from functools import cache

from packaging.version import Version

from rldoctor.frameworks.vllm.reader import VLLM
from rldoctor.plugin import InputError
from rldoctor.plugin.readers import (
    Composition,
    ConfigFile,
    History,
    Installed,
    KeyCheck,
    KeyFinder,
    Launch,
    Settings,
    Spelling,
    assigned_in,
    group_choices,
    hydra_arguments,
    runs,
    table,
    text_of,
    unparsable,
)

from .added_keys import refused_by_dataclasses, refused_by_vllm
from .config_files import SEPARATE, STANDARD, ConfigFiles
from .keys import TRAINER_CONFIGS, VERL

_PIPELINE = "actor_rollout_ref.rollout.pipeline_model_parallel_size"
_RENAMED = {
    "actor_rollout_ref.rollout.tensor_parallel_size": "actor_rollout_ref.rollout.tensor_model_parallel_size",
    "actor_rollout_ref.actor.optim.warmup_style": "actor_rollout_ref.actor.optim.lr_scheduler_type",
    "ray_init.num_cpus": "ray_kwargs.ray_init.num_cpus",
    "trainer.val_generations_to_log_to_wandb": "trainer.log_val_generations",
}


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


class SettingsReader:
    def __init__(self, launch: Launch, installed: Installed) -> None:
        self._launch = launch
        self._installed = installed
        self._verl = installed.definitions(VERL, launch)
        self._arguments = hydra_arguments(launch)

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
        added = [one.key for one in self._arguments.known if one.mark.startswith("+") and not config.has(one.key)]
        # Upgrading brings the pipeline's key, but no release takes a size above 1.
        check = KeyCheck(finder, self._verl.key_doubt, hopeless=(_PIPELINE,))
        refusals += self._arguments.apply(config, None if problem else check)
        own_code = () if is_standard else self._installed.own_code(launch, self._verl.folder)
        config.given |= assigned_in(own_code, config)
        config.resolve_links(launch.origin)
        settings = Settings(
            self._verl.release,
            "separate" if runs(launch, *SEPARATE) or config.has("rollout.n_gpus_per_node") else "ppo",
            launch.origin,
            config.given,
            config.defaults,
            Spelling(""),
            unseen=self._arguments.unseen or (problem and f"its config may set it ({problem})"),
            own_rules="" if is_standard else f"{launch.target.text} has a trainer of its own",
            skips_validation=self._skips_validation(own_code),
            unread=problem,
            own_code=own_code,
        )
        if not problem:
            refusals += refused_by_dataclasses(settings, added, self._verl)
            refusals += refused_by_vllm(settings, self._verl, self._installed.definitions(VLLM, launch))
        return replace(settings, refusals=tuple(refusals))

    def _skips_validation(self, own_code: tuple[str, ...]) -> bool:
        """From 0.6 it is up to the entry point to call it, or to reuse the code of `main_ppo` that does."""
        return (
            bool(own_code)
            and self._verl.release.since("0.6")
            and not re.search("validate_config|main_ppo", text_of(own_code[0]))
        )

    def _releases_with(self, key: str) -> list[Version]:
        return [release for release in self._verl.table.releases if key in _keys_of(release)]

    def _composed(self) -> Composition:
        files = ConfigFiles(self._launch, self._installed, self._verl)
        config = Composition(files.find, group_choices([(one.key, one.text) for one in self._arguments.known]))
        config.load(files.choose_root(self._arguments.options))
        return config

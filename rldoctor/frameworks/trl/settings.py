"""A TRL trainer's settings, from whichever of flags, a config file and Python code its script takes them."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from rldoctor.plugin import Origin, Value
from rldoctor.plugin.readers import (
    TRAINING_ARGUMENTS,
    TRANSFORMERS,
    Given,
    Installed,
    KeyFinder,
    Launch,
    Settings,
    Spelling,
    text_of,
)

from .cli import PASSES_FLAGS_SINCE, is_launchers
from .keys import CONFIGS, TRL
from .parser import RENAMED, Parsed, parse, wrong_types
from .usercode import ParserUse, UserCode

_UNSLOTH_DECIDES = ("per_device_train_batch_size", "per_device_eval_batch_size", "use_vllm")


def _under_unsloth(settings: Settings) -> Settings:
    """Put in doubt the settings that Unsloth decides.

    Unsloth rewrites TRL's classes: they take more keys, mend the batch size and bring an engine of their own.
    """
    decided: Given = {key: Value(None, settings.origin(key), "Unsloth may change it") for key in _UNSLOTH_DECIDES}
    given = {**settings.given, **decided}
    return replace(settings, given=given, refusals=(), own_rules="Unsloth replaces TRL's trainer")


def _drops_batch_rule(files: Sequence[str]) -> bool:
    """Whether the project's own trainer groups completions, and nothing in the project tests that the groups fit."""
    texts = [text_of(file) for file in files]
    trainers = [text for text in texts if re.search(r"^class \w+\((\w+\.)?Trainer\)", text, re.M)]
    tests = r"^[^#\n]*(num_generations not in|% *[\w.]*num_generations)"
    return any("num_generations" in text for text in trainers) and not any(
        re.search(tests, text, re.M) for text in texts
    )


class SettingsReader:
    def __init__(self, launch: Launch, program: str, installed: Installed) -> None:
        self._launch = launch
        self._program = program
        self._installed = installed
        self._trl = installed.definitions(TRL, launch)
        self._transformers = installed.definitions(TRANSFORMERS, launch)

    def of_trl_script(self) -> tuple[Settings, Parsed]:
        """The scripts behind `trl grpo` and `trl rloo`."""
        release = self._trl.release
        own = CONFIGS[self._program].replace("Config", "ScriptArguments")
        use = ParserUse([own, "ScriptArguments", "ModelConfig", "DatasetMixtureConfig"])
        use.lenient_flags = release.since("0.22") and release.before(PASSES_FLAGS_SINCE)
        use.lenient_file = release.since("0.22")
        settings, parsed = self._parsed(use)
        refusals = [refusal for refusal in settings.refusals if not is_launchers(refusal.origin.setting)]
        if release.before(PASSES_FLAGS_SINCE):
            reason = f"does not reach accelerate before TRL {PASSES_FLAGS_SINCE}"
            advice = f"Give it to `accelerate launch`, and start the trainer with `-m trl.scripts.{self._program}`."
            refusals += [
                replace(refusal, reason=reason, instead="", advice=advice)
                for refusal in settings.refusals
                if refusal not in refusals
            ]
        return replace(settings, refusals=tuple(refusals)), parsed

    def of_unseen_script(self) -> tuple[Settings, Parsed]:
        use = ParserUse(["ScriptArguments", "ModelConfig"], foreign=[self._launch.target.text])
        settings, parsed = self._parsed(use)
        doubt = f"only the flags of {self._launch.target.text} suggest how it reads them"
        return replace(settings, refusals=tuple(replace(one, doubt=doubt) for one in settings.refusals)), parsed

    def of_user_script(self, code: UserCode) -> tuple[Settings, Parsed]:
        use = code.parser_use()
        settings, parsed = self._parsed(use) if use else self._in_code(code)
        parsed.env |= code.exports()
        given = {**settings.given, **code.later_changes(settings.defaults)}
        if code.uses_unsloth:
            return _under_unsloth(replace(settings, given=given)), parsed
        # From 0.18 the config class makes the checks, whatever trainer it is for.
        unchecked = code.replaces_trainer and (code.copies_config or self._trl.release.before("0.18"))
        if unchecked:
            settings = replace(settings, skips_validation=_drops_batch_rule(self._installed.own_code(self._launch)))
        own_rules = f"{code.file} trains with a class of its own" if unchecked else code.doubt
        refusals = tuple(replace(refusal, doubt=refusal.doubt or code.doubt) for refusal in settings.refusals)
        return replace(settings, given=given, refusals=refusals, own_rules=own_rules), parsed

    def _defaults(self, groups: Sequence[str]) -> dict[str, Any]:
        defaults = dict(self._transformers.group(TRAINING_ARGUMENTS) or {})
        for name in groups:
            defaults |= self._trl.group(name) or {}
        return defaults

    def _finder(self, keys: set[str], groups: Sequence[str]) -> KeyFinder:
        return KeyFinder(keys, [self._trl.history(groups), self._transformers.history([TRAINING_ARGUMENTS])], RENAMED)

    def _key_doubt(self) -> str:
        return self._trl.key_doubt or self._transformers.key_doubt

    def _parsed(self, use: ParserUse) -> tuple[Settings, Parsed]:
        groups = [*use.trl_classes, CONFIGS[self._program]]
        defaults = self._defaults(groups)
        finder = self._finder({*defaults, *use.own_fields}, groups)
        doubt = self._key_doubt()
        passed_over = "the script passes over what it does not know, so this has no effect"
        flag_doubt: str | None = passed_over if use.lenient_flags else doubt
        file_doubt: str | None = passed_over if use.lenient_file or self._trl.release.before("0.19") else doubt
        if use.foreign:
            flag_doubt = file_doubt = None
        parsed = parse(self._launch, self._launch.arguments, finder, flag_doubt=flag_doubt, file_doubt=file_doubt)
        if flag_doubt is not None and not use.lenient_flags:
            base = self._defaults(())  # TRL leaves some of transformers' switches at None
            inherited = {key: base.get(key, one) for key, one in defaults.items() if key not in use.own_fields}
            parsed.refusals += wrong_types(self._launch, inherited, doubt)
        hides_config = (use.foreign or use.has_copy) and CONFIGS[self._program] not in use.trl_classes
        own = {key: value for key, value in use.own_fields.items() if value or key in defaults}
        settings = Settings(
            self._trl.release,
            self._program,
            self._launch.origin,
            {**own, **parsed.given, **({} if hides_config else use.changed)},
            defaults,
            refusals=tuple(parsed.refusals),
            unseen=parsed.unseen,
            own_defaults="the script's own config class may have other defaults" if hides_config else "",
        )
        return settings, parsed

    def _in_code(self, code: UserCode) -> tuple[Settings, Parsed]:
        groups = [CONFIGS[self._program]]
        defaults = self._defaults(groups)
        given, unseen = code.config_arguments()
        at = Origin(groups[0], code.file, code.config_calls[0].lineno) if code.config_calls else self._launch.origin
        finder = self._finder(set(defaults), groups)
        refusals = [
            finder.refuse(key, replace(value.origin if value else at, setting=key), given, str, self._key_doubt())
            for key, value in list(given.items())
            if key not in defaults
        ]
        refused = tuple(filter(None, refusals))
        return Settings(self._trl.release, self._program, at, given, defaults, Spelling(""), refused, unseen), Parsed()

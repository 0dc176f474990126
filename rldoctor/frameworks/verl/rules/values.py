"""Values that verl must be given, takes only from a list, or can learn nothing with."""

import difflib
import re

from rldoctor.plugin import known, listing
from rldoctor.plugin.readers import mentions
from rldoctor.plugin.rules import Faults, Rule, Subject, mention, one_of

from .. import behaviours
from ..reader import ACTOR, ROLLOUT

_MISSING = "???"
_ESTIMATOR = "algorithm.adv_estimator"
_BY_GROUP = ("grpo", "rloo", "opo", "grpo_passk", "grpo_vectorized", "rloo_vectorized", "gdpo", "gpg")
# All that any release up to 0.9.1 takes: workers/rollout/base.py, trainer/ppo/core_algos.py, workers/config/.
_CHOICES = {
    f"{ROLLOUT}.name": ("vllm", "sglang", "hf", "trtllm", "sglang_async", "vllm_omni", "naive"),
    _ESTIMATOR: (
        *("gae", *_BY_GROUP, "remax", "reinforce_plus_plus", "reinforce_plus_plus_baseline"),
        *("optimal_token_baseline", "tir_optimal_token_baseline"),
    ),
    f"{ACTOR}.strategy": (
        *("fsdp", "fsdp2", "megatron", "veomni", "torchtitan", "automodel", "fsdp_turbo"),
        *("mindspeed", "mindspeed_megatron"),
    ),
    f"{ACTOR}.loss_agg_mode": (
        *("token-mean", "token-sum", "seq-mean-token-sum", "seq-mean-token-mean", "seq-mean-token-sum-norm"),
    ),
}
# Forks for agents sample a prompt several times by keys of their own.
_OTHER_GROUP_SIZE = re.compile(r"n_agent|group_size|num_repeat|n_samples|n_trajector|^(?!actor_rollout_ref).*\.n$")


def rollout_is_named(verl: Subject) -> Faults:
    """`rollout.name` is given, where it has no default."""
    key = f"{ROLLOUT}.name"
    if (verl.release.installed or verl.release.source) and verl.text(key) == _MISSING:
        message = f"{verl.release} has no default rollout engine, so Hydra stops at the missing value."
        evidence = [mention(verl.process.origin, f"{key} is not given")]
        fix = one_of(verl.edit(key, "vllm"), verl.edit(key, "sglang"))
        yield verl.fault(message, fix, evidence=evidence, whatever_runs=True)


def mandatory_values_are_given(verl: Subject) -> Faults:
    """No `???` of the project's own config is left (warns).

    Hydra stops only when the value is used, which for a key of the project's own we can't tell.
    """
    settings = verl.settings
    for key in (key for key, value in settings.given.items() if known(value) == _MISSING and key != f"{ROLLOUT}.name"):
        sections = (key[: dot.start()] for dot in re.finditer(r"\.", key))
        if all(known(settings.boolean(f"{section}.enable")) is not False for section in sections):
            message = f"The config marks {key} as mandatory, and the job gives it no value."
            yield verl.afresh().fault(message, one_of(f"{key}=VALUE"), about=key, certain=False)


def values_are_choices(verl: Subject) -> Faults:
    """The engine, estimator, strategy and loss mode are ones that verl or the fork has."""
    settings = verl.settings
    for key, choices in _CHOICES.items():
        value = known(settings.text(key))
        if value is None or value in (*choices, _MISSING):
            continue
        is_name = not re.fullmatch(r"(?i)true|false|[\d.]+", value)  # any source holds those
        if is_name and mentions(value, verl.release.source, settings.own_code):
            continue
        meant = difflib.get_close_matches(value.lower(), choices, 1, 0.7)
        may_register = _may_register(verl, key)
        if meant or not is_name or not (may_register or settings.own_rules):
            message = f"{verl.release} knows no {value!r} for {key}; it has {listing(choices[:4])}, among others."
            fix = one_of(verl.edit(key, (meant or choices)[0]))
            yield verl.afresh().fault(message, fix, about=key, certain=not may_register)


def _may_register(verl: Subject, key: str) -> bool:
    """Whether verl may import code that we haven't read, which can register another choice for this key."""
    process = verl.process
    if process.env_uncertain or "VERL_USE_EXTERNAL_MODULES" in {**process.env, **process.runtime_env}:
        return True
    imported = ("external_lib", "reward_function.path")
    return key == _ESTIMATOR and any(value and name.endswith(imported) for name, value in verl.settings.given.items())


def groups_can_differ(verl: Subject) -> Faults:
    """GRPO and its kin get more than one sample a prompt, at a temperature above 0 (warns)."""
    settings, estimator = verl.settings, verl.text(_ESTIMATOR)
    if estimator not in _BY_GROUP or verl.on("trainer.val_only") or settings.own_rules:
        return
    samples, temperature = f"{ROLLOUT}.n", f"{ROLLOUT}.temperature"
    if known(settings.number(temperature)) == 0:
        message = f"At a temperature of 0 a prompt's samples are all the same, so {estimator} learns nothing from them."
        yield verl.fault(message, one_of(verl.edit(temperature, 1.0)), about=temperature, certain=False)
    groups_otherwise = any(_OTHER_GROUP_SIZE.search(key) for key in settings.given) or (
        verl.release.source and any(_OTHER_GROUP_SIZE.search(key) for key in settings.defaults if "reward" not in key)
    )
    if verl.size(samples) == 1 and not groups_otherwise and verl.does(behaviours.GROUPS_BY_N):
        message = f"{estimator} compares the samples of each prompt, and with a single one it has no baseline."
        yield verl.fault(message, one_of(verl.edit(samples, 8)), about=samples, certain=False)


RULES = (
    Rule("config-key", "the rollout engine", rollout_is_named),
    Rule("config-key", "the mandatory values", mandatory_values_are_given),
    Rule("config-key", "the values", values_are_choices, lasting=True),
    Rule("batch-config", "the samples of a prompt", groups_can_differ),
)

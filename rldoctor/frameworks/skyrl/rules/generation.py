"""Where and how SkyRL generates its samples."""

import difflib
import re
from pathlib import Path

from rldoctor.plugin import known, listing
from rldoctor.plugin.readers import assignment, text_of
from rldoctor.plugin.rules import Faults, Rule, Subject, one_of

from ..names import (
    ANSWERS,
    BATCHED,
    ENGINE,
    ESTIMATOR,
    SAMPLES,
    TURNS,
)
from .assertions import GENERATOR, asserts, only_in_training


def batched_is_one_plain_turn(skyrl: Subject) -> Faults:
    """`generator.batched` has no `chat_template_kwargs`, and one turn (warns: it drops the others in silence).

    From `_validate_cfg` and `generate_batched` in generators/skyrl_gym_generator.py, 0.1.0 to 0.4.0.
    """
    if skyrl.settings.program == "serve" or not skyrl.on(BATCHED):
        return
    fix, given = one_of(skyrl.edit(BATCHED, "false")), skyrl.settings.given
    options = (one for key, one in given.items() if key.startswith("generator.chat_template_kwargs") and one)
    option = next((one for one in options if one.value not in (None, {}, "{}")), None)
    if option and skyrl.does(asserts(r"chat_template_kwargs\) and \S*batched$", older=">=0.2", file=GENERATOR)):
        message = f"{skyrl.release} refuses chat_template_kwargs with batched generation."
        yield skyrl.fault(message, fix, about=option)
    one_step = asserts(r"env.step, output\)$|env.step\(\w+\)$", file=GENERATOR)
    if (turns := skyrl.size(TURNS)) > 1 and skyrl.does(one_step):
        message = f"Batched generation takes one step in each environment, so max_turns={turns} has no effect."
        yield skyrl.fault(message, fix, about=BATCHED, certain=False)


def engines_are_somewhere(skyrl: Subject) -> Faults:
    """With `run_engines_locally=false`, the address of the engines or of their proxy is given."""
    key, addresses = f"{ENGINE}.run_engines_locally", (f"{ENGINE}.external_proxy_url", f"{ENGINE}.external_server_urls")
    if skyrl.settings.has(key) and not skyrl.on(key) and not any(map(skyrl.is_set, addresses)):
        fix = one_of(skyrl.edit(key, "true"), skyrl.edit(addresses[1], "\"['http://HOST:PORT']\""))
        yield skyrl.fault("SkyRL is to start no engines, and has the address of none.", fix, about=key)


def engine_has_room(skyrl: Subject) -> Faults:
    """The engine's `max_model_len` is more than one completion may take (warns)."""
    engine, key = skyrl.process.engine, "generator.sampling_params.max_generate_length"
    length = skyrl.need(engine.max_model_len if engine and skyrl.settings.program == "train" else None)
    if 0 < length < (completion := skyrl.size(key)) and engine and engine.max_model_len:
        message = f"Completions may take {completion} tokens, but the engine stops at {length}, with the prompt."
        fix = one_of(assignment(engine.max_model_len.origin, completion + skyrl.size("trainer.max_prompt_length")))
        yield skyrl.fault(message, fix, about=engine.max_model_len, certain=False)


def environment_is_registered(skyrl: Subject) -> Faults:
    """With SkyRL's own entry point, `env_class` is one of skyrl-gym's (warns, as each row may name its own)."""
    settings, key = skyrl.settings, "environment.env_class"
    if settings.own_code or settings.own_rules or settings.program == "serve" or key not in settings.given:
        return
    gym = skyrl.release.source and Path(skyrl.release.source).parent / "skyrl-gym/skyrl_gym/envs/__init__.py"
    registry = text_of(gym) if gym else ""
    names = re.findall(r"\bid=['\"](.+?)['\"]", registry) if registry else list(ANSWERS)
    if (name := skyrl.text(key)) and name not in names and (registry or not gym):
        close = [skyrl.edit(key, one) for one in difflib.get_close_matches(name, names, 1)]
        message = f"skyrl-gym has no environment {name!r}, so the first row that names none of its own stops the job."
        otherwise = f"Use {listing(names, 'or')}, or register yours in an entry point of your own."
        yield skyrl.fault(message, one_of(*close, otherwise=otherwise), about=key, certain=False)


def groups_can_differ(skyrl: Subject) -> Faults:
    """GRPO and its kin get more than one sample a prompt, at a temperature above 0 (warns)."""
    only_in_training(skyrl)
    estimator, temperature = skyrl.text(ESTIMATOR), "generator.sampling_params.temperature"
    if estimator not in ("grpo", "rloo", "maxrl") or skyrl.settings.own_rules:
        return
    if known(skyrl.settings.number(temperature)) == 0:
        message = f"At a temperature of 0 a prompt's samples are all the same, so {estimator} learns nothing from them."
        yield skyrl.fault(message, one_of(skyrl.edit(temperature, 1.0)), about=temperature, certain=False)
    if not skyrl.settings.own_code and skyrl.size(SAMPLES) == 1:
        message = f"{estimator} compares the samples of each prompt, and with a single one it has no baseline."
        yield skyrl.fault(message, one_of(skyrl.edit(SAMPLES, 8)), about=SAMPLES, certain=False)


RULES = (
    Rule("config-key", "batched generation", batched_is_one_plain_turn),
    Rule(
        "config-key",
        "the engines' address",
        engines_are_somewhere,
        rests_on=asserts(r"run_engines_locally and \(not \(has_external", "0.3", older=None),
    ),
    Rule("context-overflow", "the engine's context", engine_has_room),
    Rule("config-key", "the environment", environment_is_registered),
    Rule("batch-config", "the samples of a prompt", groups_can_differ),
)

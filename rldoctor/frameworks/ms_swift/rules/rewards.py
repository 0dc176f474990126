"""The rewards that a GRPO job names: `_prepare_rewards` in `rlhf_trainers/grpo_trainer.py`, 4.6."""

import difflib
import os
import re

from rldoctor.plugin import count, resolve, to_paste
from rldoctor.plugin.readers import own_code, table, text_of
from rldoctor.plugin.rules import Faults, Inapplicable, Rule, Subject, server_of

from ..keys import MEGATRON, REWARDS, RLHF, SWIFT
from .base import has_teacher, listed, only

FUNCTIONS, MODELS, WEIGHTS = "reward_funcs", "reward_model", "reward_weights"
_GYM_KEYS = ("gym_env", "use_gym_env", "multi_turn_scheduler")
_REGISTERED = re.compile(r"""\borms\[\s*['"]([^'"]+)['"]\s*\]\s*=""")
_COMPUTED = re.compile(r"""\borms(\[\s*[^'"\s]|\.(update|setdefault)| as )|\w\(.*\borms\b""")


def _has_unseen_server(trainer: Subject) -> bool:
    server = server_of(trainer.process, trainer.processes)
    return bool(trainer.process.calls) and not (server and server.settings)


def _has_gym(trainer: Subject) -> bool:
    """A gym environment gives a reward too, and it may be set on the server alone."""
    server = server_of(trainer.process, trainer.processes)
    everyone = [trainer.settings, *([server.settings] if server and server.settings else [])]
    return any(key in settings.given for settings in everyone for key in _GYM_KEYS)


def has_a_reward(trainer: Subject) -> Faults:
    """GRPO has a reward function, a reward model, a gym environment or a teacher."""
    only(trainer, RLHF, MEGATRON, method="grpo")
    if trainer.settings.refusals or trainer.is_set(FUNCTIONS) or trainer.is_set(MODELS):
        return
    # A script often has its server's command in a comment, for another terminal.
    hints_at_gym = _has_unseen_server(trainer) and "gym_env" in text_of(trainer.process.origin.file or "")
    if not (has_teacher(trainer) or _has_gym(trainer) or hints_at_gym):
        fix = "Name one, such as:" + to_paste(f"--{FUNCTIONS} accuracy")
        unless = " unless its server has a gym environment" if _has_unseen_server(trainer) else ""
        yield trainer.fault(f"GRPO is given no reward, which ms-swift refuses{unless}.", fix, certain=not unless)


def one_weight_each(trainer: Subject) -> Faults:
    """`reward_weights` has one weight for each reward function and reward model."""
    only(trainer, RLHF, MEGATRON, method="grpo")
    weights = len(listed(trainer, WEIGHTS))
    rewards = len(listed(trainer, FUNCTIONS)) + len(listed(trainer, MODELS))
    if weights not in (0, rewards, rewards + (_has_gym(trainer) or _has_unseen_server(trainer))):
        message = f"{WEIGHTS} has {count(weights, 'weight')} for {count(rewards, 'reward')}, which ms-swift refuses."
        yield trainer.fault(message, "Give one weight for each reward, in the same order.", about=WEIGHTS)


def _plugin_code(trainer: Subject) -> str:
    """Join the plug-ins and the modules beside them that they import. Ends the rule where one can't be read."""
    process = trainer.process
    files: list[str] = []
    for name in [*listed(trainer, "external_plugins"), *listed(trainer, "custom_register_path")]:
        file = resolve(os.path.expanduser(name), process.cwd)
        if file is None or not os.path.isfile(file) or process.files.may_create(file):
            raise Inapplicable
        files += own_code(file, [os.path.dirname(file), process.cwd or ""], trainer.release.source)
    return "\n".join(map(text_of, files))


def _built_in(trainer: Subject) -> tuple[list[str], str]:
    """List the rewards of the release, with the code that a user may have added more to."""
    python = trainer.context.python
    folder = trainer.release.source or (None if trainer.process.has_own_packages else python.folder(SWIFT.module))
    homes = [f"{home}/{name}.py" for home in ("rewards", "plugin") for name in ("orm", "prm", "__init__")]
    code = "\n".join(text_of(os.path.join(folder, file)) for file in homes) if folder else ""
    return list(table(SWIFT).group(REWARDS, trainer.release.version) or ()), code


def rewards_exist(trainer: Subject) -> Faults:
    """Each of `reward_funcs` is built in, or registered by one of `external_plugins`."""
    only(trainer, RLHF, MEGATRON, method="grpo")
    built_in, own = _built_in(trainer)
    if not (unknown := [name for name in listed(trainer, FUNCTIONS) if name.strip() and name not in built_in]):
        return
    plugins = _plugin_code(trainer)
    names = [*built_in, *_REGISTERED.findall(plugins + own)]
    for name in unknown:
        close = difflib.get_close_matches(name, names, 1, 0.75)
        is_written = re.search(rf"""['"]{re.escape(name)}['"]""", plugins + own)
        if is_written or not (close or trainer.release.installed):
            continue
        fix = f"Register it in a file of --external_plugins:{to_paste(f'orms[{name!r}] = YourReward')}"
        fix = f"In place of {name}, write:{to_paste(close[0])}" if close else fix
        message = f"No reward function is registered as {name!r}, so the {trainer.process.name} will stop."
        yield trainer.fault(message, fix, about=FUNCTIONS, certain=not _COMPUTED.search(plugins))


RULES = (
    Rule("config-key", "the rewards", has_a_reward, lasting=True),
    Rule("config-key", "the rewards", one_weight_each, lasting=True),
    Rule("config-key", "the rewards", rewards_exist),
)

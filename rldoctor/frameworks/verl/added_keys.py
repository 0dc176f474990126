"""Keys that Hydra lets a `+` add, and that the dataclass or the engine which they reach then refuses."""

import difflib
from collections.abc import Iterator
from dataclasses import replace

from rldoctor.frameworks.vllm.reader import SERVE
from rldoctor.plugin import known
from rldoctor.plugin.readers import Definitions, KeyFinder, Refusal, Settings, mentions

from .behaviours import BUILDS_DATACLASS, PASSES_ENGINE_KWARGS
from .keys import DATACLASSES

_ROLLOUT = "actor_rollout_ref.rollout"
_ENGINE_KWARGS = f"{_ROLLOUT}.engine_kwargs.vllm."


def refused_by_dataclasses(settings: Settings, added: list[str], verl: Definitions) -> Iterator[Refusal]:
    """Refuse the added keys that their section's dataclass has no field for.

    verl instantiates each section with a `_target_`, handing it every key (utils/config.py, from 0.6).
    """
    for key in added:
        parts = key.split(".")
        sections = (".".join(parts[:length]) for length in range(len(parts) - 1, 1, -1))
        section = next((name for name in sections if settings.has(f"{name}._target_")), None)
        builds = BUILDS_DATACLASS.get(".".join(parts[:2]))
        module, _, name = (known(settings.text(f"{section}._target_")) or "").rpartition(".")
        if not (section and builds and module.startswith("verl.")):
            continue
        field = parts[section.count(".") + 1]
        fields = [one.partition(".")[2] for one in verl.group(DATACLASSES) or () if one.startswith(f"{name}.")]
        if not fields or field in fields or mentions(field, None, settings.own_code) or not builds.find(verl.release):
            continue
        meant = difflib.get_close_matches(field, fields, 1, 0.8)
        yield Refusal(
            replace(settings.origin(key), setting=f"+{key}"),
            f"is added to a section that becomes verl's {name}, which has no field {field}",
            f"++{section}.{meant[0]}" if meant else "",
            settings.own_rules or verl.key_doubt,
        )


def refused_by_vllm(settings: Settings, verl: Definitions, vllm: Definitions) -> Iterator[Refusal]:
    """Refuse the engine arguments that the installed vLLM lacks.

    verl hands `engine_kwargs.vllm` to vLLM as arguments, but for nulls (workers/rollout/vllm_rollout, from 0.4).
    """
    given = {key: value for key, value in settings.given.items() if key.startswith(_ENGINE_KWARGS) and value}
    if not (given and known(settings.text(f"{_ROLLOUT}.name")) == "vllm" and vllm.release.installed):
        return
    flags = vllm.group(SERVE) or {}
    finder = KeyFinder(flags, [vllm.history([SERVE])])
    for key, value in given.items():
        flag = key.removeprefix(_ENGINE_KWARGS).partition(".")[0].replace("-", "_")
        # As a flag, a false one is left out, a switch has a `--no-` form, and argparse takes a prefix.
        is_taken = flag.removeprefix("no_") in flags or any(name.startswith(flag) for name in flags)
        if is_taken or str(value.value).lower() in ("false", "none"):
            continue
        own = str(verl.folder / "workers/rollout") if verl.folder else None
        if not PASSES_ENGINE_KWARGS.find(verl.release) or mentions(flag, own, settings.own_code):
            continue
        # Inside the workers it goes to `LLM(...)`, which takes a few arguments that are no flags.
        is_flag = known(settings.text(f"{_ROLLOUT}.mode")) == "async"
        doubt = settings.own_rules or vllm.key_doubt or ("" if is_flag else "vLLM's Python interface may take it")
        if refusal := finder.refuse(flag, value.origin, {}, f"+{_ENGINE_KWARGS}{{}}".format, doubt):
            yield replace(refusal, reason=f"goes to vLLM, and {refusal.reason}")

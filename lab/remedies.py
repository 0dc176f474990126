"""Carries what rldoctor printed into the script, as a user with a clipboard would."""

import re
from dataclasses import replace

from .scenario import Scenario
from .trial import Paste, Remove, Run

Mended = tuple[Scenario, str]  # and the printed text that went into it

_WORD = r"""(?:'[^']*'|"[^"]*"|[^\s'"\\])+"""


def applied(scenario: Scenario, remedy: Paste | Remove | Run, fix: str) -> Mended | None:
    """None if the printed fix lacks what the remedy looks for. Only its indented lines are for pasting."""
    if isinstance(remedy, Remove):
        return _without_flag(scenario, remedy.flag, fix)
    lines = "\n".join(line.strip() for line in fix.splitlines() if line.startswith("  "))
    if isinstance(remedy, Run):
        return _after_command(scenario, remedy, lines)
    if remedy.setting.startswith("--"):
        return _with_flag(scenario, remedy, lines)
    if "." in remedy.setting:
        return _with_override(scenario, remedy, lines)
    return _with_variable(scenario, remedy.setting, lines)


def _without_flag(scenario: Scenario, flag: str, fix: str) -> Mended | None:
    told = re.search(rf"Remove {flag}(?![\w-])", fix)
    return (scenario.edit(f" \\\n  {flag}", ""), told[0]) if told else None


def _after_command(scenario: Scenario, run: Run, lines: str) -> Mended | None:
    printed = next((line for line in lines.splitlines() if run.words in line), None)
    if printed is None:
        return None
    command = printed.removeprefix("sudo ")  # the lab is root
    if run.serves:
        # On a CPU, vLLM would take most of the machine's memory for its cache.
        server = Scenario(command, "export VLLM_CPU_KVCACHE_SPACE=1\n", serves=True, gpus=1)
        return replace(scenario, server=server), printed
    return scenario.given(command), printed


def _flag_and_value(flag: str) -> re.Pattern[str]:
    either_spelling = re.sub(r"[-_]", "[-_]", flag.removeprefix("--"))
    return re.compile(rf"(?<!\S)--{either_spelling}[ =]{_WORD}")


def _with_flag(scenario: Scenario, paste: Paste, lines: str) -> Mended | None:
    if paste.instead_of:
        told = paste.setting in lines.split()
        return (scenario.edit(paste.instead_of, paste.setting), paste.setting) if told else None
    printed = _flag_and_value(paste.setting).search(lines)
    if not printed:
        return None
    present = _flag_and_value(paste.setting).search(scenario.script)
    return scenario.edit(present[0], printed[0]) if present else scenario.add(printed[0]), printed[0]


def _with_override(scenario: Scenario, paste: Paste, lines: str) -> Mended | None:
    """A Hydra override, `a.b=value`."""
    name = rf"(?<![\w.]){re.escape(paste.setting)}"
    if paste.instead_of:
        told = re.search(rf"{name}(?![\w.])", lines)
        return (scenario.edit(f" {paste.instead_of}=", f" {paste.setting}="), paste.setting) if told else None
    printed, present = (re.search(rf"{name}={_WORD}", text) for text in (lines, scenario.script))
    if not printed:
        return None
    return scenario.edit(present[0], printed[0]) if present else scenario.add(printed[0]), printed[0]


def _with_variable(scenario: Scenario, name: str, lines: str) -> Mended | None:
    printed = re.search(rf"\bunset {name}\b|\b{name}={_WORD}", lines)
    if not printed:
        return None
    line = printed[0] if printed[0].startswith("unset") else f"export {printed[0]}"
    present = re.search(rf"^export {name}={_WORD}$", scenario.script, re.MULTILINE)
    return scenario.edit(present[0], line) if present else scenario.first(line), line

"""Recognise ms-swift's trainers and its rollout server, as commands, modules or a program of the user's."""

import re
from dataclasses import replace

from rldoctor.plugin import Process, known
from rldoctor.plugin.readers import Flags, Installed, Launch, entry_imports, named_only, runs, subcommand, text_of

from . import framework
from .command import Invocation, under_torchrun, with_config_file
from .keys import MEGATRON, RLHF, ROLLOUT, SWIFT
from .parser import read_settings
from .server import read_server
from .trainer import read_trainer

SOURCES = (SWIFT,)
_MODULES = {"swift.cli.rlhf": RLHF, "swift.cli._megatron.rlhf": MEGATRON, "swift.cli.rollout": ROLLOUT}
_ON = ("1", "true", "yes", "on", "t", "y")


def read(launch: Launch, installed: Installed) -> Process | None:
    for command, module, programs in (
        ("swift", "swift.cli.main", {"rlhf": RLHF, "rollout": ROLLOUT}),
        ("megatron", "swift.cli._megatron.main", {"rlhf": MEGATRON}),
    ):
        if (found := subcommand(launch, command, module)) and found[0] in programs:
            process = _read_command(replace(launch, arguments=found[1]), programs[found[0]], installed)
            return replace(process, program=process.program and replace(process.program, arguments=launch.arguments))
    if program := next((program for module, program in _MODULES.items() if runs(launch, module)), None):
        return _process(Invocation(launch), program, installed)
    return _read_own_program(launch, installed) if launch.kind != "program" else None


def _read_command(launch: Launch, program: str, installed: Installed) -> Process:
    invocation = with_config_file(launch, installed.definitions(SWIFT, launch).release)
    if program != ROLLOUT:
        invocation = replace(invocation, launch=under_torchrun(invocation.launch, installed))
    return _process(invocation, program, installed)


def _process(invocation: Invocation, program: str, installed: Installed, own_rules: str = "") -> Process:
    launch = invocation.launch
    if known(Flags(launch.arguments).boolean("use_ray")):
        unread = "with --use_ray its roles are laid out in a file of another form, which rldoctor does not read"
        return replace(named_only(launch, framework), unread=unread, uses_ray=True)
    if not installed.definitions(SWIFT, launch).group(program):
        unread = f"{installed.definitions(SWIFT, launch).release} has no such command"
        return replace(named_only(launch, framework), unread=unread)
    settings = read_settings(invocation, program, installed)
    if own_rules:
        refusals = tuple(replace(refusal, doubt=refusal.doubt or own_rules) for refusal in settings.refusals)
        settings = replace(settings, own_rules=own_rules, own_defaults=own_rules, refusals=refusals)
    process = read_server(launch, settings) if program == ROLLOUT else read_trainer(launch, settings)
    on_hugging_face = known(settings.boolean("use_hf")) or (known(process.env.get("USE_HF")) or "").lower() in _ON
    return replace(
        process, framework=framework.id, settings=settings, unread=settings.unread, uses_modelscope=not on_hugging_face
    )


def _read_own_program(launch: Launch, installed: Installed) -> Process | None:
    """A program that calls ms-swift's main function. Called with no arguments, that parses the command line."""
    calls_swift = entry_imports(launch, installed, "swift")
    text = text_of(installed.entry_file(launch) or "") if calls_swift else ""
    call = re.search(r"\b(megatron_)?rlhf_main\((\s*\))?", text)
    if call and not call[2]:
        return replace(named_only(launch, framework), unread=f"{launch.target.text} builds its arguments in Python")
    if not (call or Flags(launch.arguments).has("rlhf_type")):
        return None
    is_megatron = bool(call and call[1]) or Flags(launch.arguments).has("micro_batch_size", "global_batch_size")
    own_rules = f"{launch.target.text} may change ms-swift's arguments"
    return _process(Invocation(launch), MEGATRON if is_megatron else RLHF, installed, own_rules)

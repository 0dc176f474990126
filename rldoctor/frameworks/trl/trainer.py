"""A TRL trainer as a Process: its rollouts, ports and paths."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace

from rldoctor.plugin import (
    Argument,
    Endpoint,
    Engine,
    InputError,
    NoPipeline,
    PathUse,
    Port,
    PortUse,
    Process,
    Role,
    SyncProtocol,
    Value,
    WeightSync,
    known,
)
from rldoctor.plugin.readers import (
    Installed,
    Launch,
    Settings,
    as_integer,
    assignment,
    derived,
    implied,
    launched,
    local_paths,
    output_paths,
    parse_python,
    read_file,
    runs,
    source_file,
    total,
)

from .cli import as_script
from .defaults import GROUP_PORT
from .keys import TITLES
from .memory import describe
from .parser import Parsed
from .server import GROUP_PORT_MOVES_SINCE, NATIVE_SINCE
from .settings import SettingsReader
from .usercode import UserCode

_TELLING_FLAGS = {"--use_vllm", "--vllm_mode", "--vllm_server_base_url", "--vllm_server_host", "--vllm_server_port"}
_TELLING_PAIR = {"--num_generations", "--per_device_train_batch_size"}
_SETS_MASTER_PORT = {"torchrun", "deepspeed"}
_ENGINE_KEYS = {"tp": "--vllm_tensor_parallel_size", "memory_utilization": "--vllm_gpu_memory_utilization"}


def read_command_line(launch: Launch, program: str, arguments: Sequence[Argument], installed: Installed) -> Process:
    launch = as_script(launch, program, arguments, installed)
    return _trainer(launch, *SettingsReader(launch, program, installed).of_trl_script())


def read_script(launch: Launch, installed: Installed) -> Process | None:
    for program in ("grpo", "rloo"):
        if runs(launch, f"trl.scripts.{program}"):
            return _trainer(launch, *SettingsReader(launch, program, installed).of_trl_script())
    found = installed.entry_file(launch) if launch.kind == "module" else None
    file = os.path.relpath(found, launch.command.cwd) if found and launch.command.cwd else source_file(launch)
    text = _script_text(launch, file)
    code = _user_code(text, file, launch, installed) if text and re.search(r"\btrl\b", text) else None
    if code and code.program:
        return _trainer(launch, *SettingsReader(launch, code.program, installed).of_user_script(code), code)
    spelt = {word.text.partition("=")[0] for word in launch.arguments}
    if not (spelt & _TELLING_FLAGS or spelt >= _TELLING_PAIR) or not installed.version("trl"):
        return None
    program = next((name for name in ("rloo", "online_dpo") if name in file.lower()), "grpo")
    settings, parsed = SettingsReader(launch, program, installed).of_unseen_script()
    # A script that isn't here is taken for TRL's where every flag is.
    if text is not None or not all(map(settings.defaults.__contains__, settings.given)):
        settings = replace(settings, own_rules=f"only the flags of {launch.target.text} suggest that it uses TRL")
    return _trainer(launch, settings, parsed)


def _script_text(launch: Launch, file: str) -> str | None:
    try:
        return None if launch.target.why_unknown else read_file(launch, file)
    except InputError:
        return None


def _user_code(text: str, file: str, launch: Launch, installed: Installed) -> UserCode | None:
    try:
        return UserCode(parse_python(text, file), file, launch, installed.own_folders(launch))
    except InputError:
        return None


def rollout_mode(settings: Settings) -> Value[str] | None:
    """Where vLLM runs: "server", "colocate", or "device" for the GPU of its own before 0.16. None without vLLM."""
    used = settings.boolean("use_vllm")
    if used is None or used.value is False:
        return None
    if settings.release.before("0.18") or not settings.has("vllm_mode"):
        has_server = settings.release.since("0.16") and settings.program == "grpo"
        return derived(used, lambda _: "server" if has_server else "device")
    return settings.text("vllm_mode") if used.value else derived(used, str)


def _trainer(launch: Launch, settings: Settings, parsed: Parsed, code: UserCode | None = None) -> Process:
    process = launched(launch, f"TRL {TITLES[settings.program]} trainer", Role.TRAINER)
    model = settings.text("model_name_or_path")
    in_code = derived(code.model(), str) if code else None
    model = in_code if known(in_code) or model is None else model
    paths = [
        *parsed.paths,
        *local_paths(launch, PathUse.MODEL, [model]),
        *local_paths(launch, PathUse.DATA, [settings.text("dataset_name")]),
        *local_paths(launch, PathUse.SCRIPT, [settings.text("deepspeed")]),
        *local_paths(launch, PathUse.CHECKPOINT, [settings.text("resume_from_checkpoint")]),
        *output_paths(settings.text("output_dir")),
    ]
    process = replace(
        process,
        framework="trl",
        unread=parsed.unread,
        engine_keys=_ENGINE_KEYS,
        no_pipeline=NoPipeline.for_lack_of_an_option("TRL's colocated vLLM"),
        env={**process.env, **parsed.env},
        gpus=(code and code.own_ranks) or process.gpus or implied(launch, "the number of processes", 1),
        model=model,
        paths=(*process.paths, *paths),
        settings=settings,
    )
    process = replace(process, training=describe(process, launch, settings, code))
    mode = known(rollout_mode(settings))
    if mode == "server":
        return _with_server(process, launch, settings)
    return _with_engine(process, launch, settings) if mode == "colocate" else process


def _with_server(process: Process, launch: Launch, settings: Settings) -> Process:
    native = settings.release.since(NATIVE_SINCE)
    movable = settings.release.since(GROUP_PORT_MOVES_SINCE)
    number = settings.integer("vllm_group_port") if movable else None
    port = Port(
        number or implied(launch, "TRL's group port", GROUP_PORT),
        PortUse.WEIGHT_GROUP,
        _move(settings, "vllm_group_port") if movable else "",
    )
    host, http_port = settings.origin("vllm_server_host"), settings.origin("vllm_server_port")
    return replace(
        process,
        ports=(*process.ports, port) if native else process.ports,
        calls=(*process.calls, Endpoint(_server_url(launch, settings), host_setting=host, port_setting=http_port)),
        loads=("vllm",),  # its client for the server imports it
        sync=WeightSync(
            SyncProtocol.VLLM_NATIVE if native else SyncProtocol("trl"), port, implied(launch, "the backend", "nccl")
        ),
    )


def _move(settings: Settings, key: str) -> str:
    return assignment(settings.origin(key), 0).removesuffix("0") + "{port}"


def _server_url(launch: Launch, settings: Settings) -> Value[str]:
    if url := settings.text("vllm_server_base_url"):
        return url
    host = settings.text("vllm_server_host") or implied(launch, "--vllm_server_host", "0.0.0.0")
    port = settings.text("vllm_server_port") or implied(launch, "--vllm_server_port", "8000")
    if unknown := next((part for part in (host, port) if part.value is None), None):
        return unknown
    return Value(f"http://{host.value}:{port.value}", port.origin if host.origin.default else host.origin)


def _with_engine(process: Process, launch: Launch, settings: Settings) -> Process:
    length = settings.integer("vllm_max_model_length")
    if settings.program == "online_dpo":
        length = length or total(settings.integer("max_length"), settings.integer("max_new_tokens"))
    elif settings.release.before("0.26"):
        length = total(settings.integer("max_prompt_length"), settings.integer("max_completion_length"))
    engine = Engine(
        tp=settings.integer("vllm_tensor_parallel_size"),
        executor=implied(launch, "the executor", "external_launcher"),
        memory_utilization=settings.number("vllm_gpu_memory_utilization"),
        max_model_len=length,
        sleep_mode=settings.boolean("vllm_enable_sleep_mode") or implied(launch, "sleep mode", False),
        colocated=True,
    )
    return replace(process, engine=engine, ports=(*process.ports, *_own_master_port(process, launch, settings)))


def _own_master_port(process: Process, launch: Launch, settings: Settings) -> list[Port]:
    """Where no launcher has set up a rendezvous, the engine inside the trainer makes its own."""
    if known(process.gpus) != 1 or _SETS_MASTER_PORT & set(launch.launchers):
        return []
    if any(port.use is PortUse.MASTER for port in process.ports):
        return []
    number = as_integer(process.env["MASTER_PORT"]) if "MASTER_PORT" in process.env else None
    if number is None and settings.release.since("0.20") and settings.release.before("0.24"):
        number = implied(launch, "MASTER_PORT", 12345)
    return [Port(number, PortUse.MASTER, "export MASTER_PORT={port}", "MASTER_PORT")] if number and number.value else []

"""`trl vllm-serve`: TRL's own server up to 1.10, and a front for `vllm serve` after that."""

from collections.abc import Sequence
from dataclasses import replace

from rldoctor.frameworks.vllm.reader import DEV_MODE, SERVE, VLLM, server_process, with_long_flags
from rldoctor.plugin import Argument, NoPipeline, Port, PortUse, Process, SyncProtocol, WeightSync, known
from rldoctor.plugin.readers import Flags, Installed, KeyFinder, Launch, Settings, implied

from .defaults import GROUP_PORT
from .keys import SERVER, TRL
from .parser import parse

NATIVE_SINCE = "1.11"
GROUP_PORT_MOVES_SINCE = "0.27"
_ENGINE_KEYS = {
    "tp": "--tensor_parallel_size",
    "memory_utilization": "--gpu_memory_utilization",
    "max_model_len": "--max_model_len",
}
_PIPELINE = "pipeline_parallel_size"


def read_server(launch: Launch, arguments: Sequence[Argument], installed: Installed) -> Process:
    trl, vllm = installed.definitions(TRL, launch), installed.definitions(VLLM, launch)
    native = trl.release.since(NATIVE_SINCE)
    defaults = dict(trl.group(SERVER) or {})
    keys = set(defaults)
    if known(Flags(arguments).text(_PIPELINE)) != "1":
        keys.add(_PIPELINE)  # the executor check has more to say of it than that the flag is unknown
    history = [trl.history([SERVER])]
    doubt = trl.key_doubt
    if native:
        keys |= set(vllm.group(SERVE) or ())
        history.append(vllm.history([SERVE]))
        doubt = doubt or vllm.key_doubt
        arguments = with_long_flags(arguments)
    finder = KeyFinder(keys, history)
    strict_file = doubt if trl.release.since("0.19") else None
    parsed = parse(launch, arguments, finder, flag_doubt=doubt, file_doubt=strict_file)
    refusals = tuple(
        one for one in parsed.refusals if not (native and one.origin.is_flag and "." in one.origin.setting)
    )
    settings = Settings(
        trl.release, SERVER, launch.origin, parsed.given, defaults, refusals=refusals, unseen=parsed.unseen
    )
    process = server_process(launch, "TRL server", settings, vllm.release if native else None)
    env = {**process.env, **parsed.env}
    # Its trainer picks the group's port; this stands until one is found in the job.
    movable = trl.release.since(GROUP_PORT_MOVES_SINCE)
    number = implied(launch, "TRL's group port", GROUP_PORT)
    port = Port(number, PortUse.WEIGHT_GROUP, "--vllm_group_port {port}" if movable else "", guess=movable)
    sync = WeightSync(SyncProtocol("trl"), port, implied(launch, "the backend", "nccl"), server_binds=True)
    if native:
        env[DEV_MODE] = implied(launch, DEV_MODE, "1")
        sync = WeightSync(SyncProtocol.VLLM_NATIVE, backend=implied(launch, "--weight-transfer-config", "nccl"))
    no_pipeline = None if native else NoPipeline.for_lack_of_an_option(f"{trl.release}'s own server")
    return replace(
        process,
        framework="trl",
        env=env,
        unread=parsed.unread,
        sync=sync,
        paths=(*process.paths, *parsed.paths),
        engine_keys=_ENGINE_KEYS,
        no_pipeline=no_pipeline,
    )

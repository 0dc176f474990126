"""An ms-swift trainer as a Process: its rollouts, ports and paths."""

import re
from collections.abc import Iterator
from dataclasses import replace

from rldoctor.plugin import Endpoint, JobPath, NoPipeline, PathUse, Port, PortUse, Process, Role, Value, known
from rldoctor.plugin.readers import Launch, Settings, as_integer, derived, implied, launched, local_paths, output_paths

from .command import MASTER_PORT, MOVE_MASTER_PORT, RANKS
from .keys import MEGATRON
from .memory import describe
from .parser import each
from .server import GROUP_PORT, GROUP_PORT_KEY, engine_keys, engine_of, weight_sync

SERVER, COLOCATE = "server", "colocate"
GENERATING = ("grpo", "gkd")
MODE_IS_STATED_SINCE = "3.11.1"
HOST, PORT, URL = "vllm_server_host", "vllm_server_port", "vllm_server_base_url"


def rollout_mode(settings: Settings) -> str | None:
    """None without vLLM, and where it can't be told. Before 3.5 there is also vLLM on GPUs of its own, as None."""
    if known(settings.text("rlhf_type")) not in GENERATING or not known(settings.boolean("use_vllm")):
        return None
    if settings.program == MEGATRON or (settings.release.since(MODE_IS_STATED_SINCE) and settings.release.installed):
        return known(settings.text("vllm_mode"))
    if settings.unseen:
        return None
    if settings.raw(HOST) or settings.raw(URL):
        return SERVER
    return COLOCATE if settings.release.since("3.5") else None


def read_trainer(launch: Launch, settings: Settings) -> Process:
    method = (known(settings.text("rlhf_type")) or "RLHF").upper()
    name = f"ms-swift {'Megatron ' if settings.program == MEGATRON else ''}{method} trainer"
    process = launched(launch, name, Role.TRAINER)
    process = replace(
        process,
        gpus=process.gpus or implied(launch, RANKS, 1),
        model=settings.text("model"),
        paths=(*process.paths, *_paths(launch, settings)),
    )
    mode = rollout_mode(settings)
    process = replace(process, training=describe(process, launch, settings, mode == COLOCATE))
    if mode:
        process = replace(process, ports=(*process.ports, *_own_master_port(launch)), loads=("vllm",))
    if mode == SERVER and (calls := tuple(_calls(launch, settings))):
        return replace(process, calls=(*process.calls, *calls), sync=weight_sync(launch, calls[0].group_port))
    return _with_engine(process, launch, settings) if mode == COLOCATE else process


def dataset_paths(settings: Settings, key: str) -> list[Value[str]]:
    """Give each dataset without the `#N` that takes a sample of it."""
    return [replace(one, value=one.value and re.sub(r"#\d+$", "", one.value)) for one in each(settings, key)]


def _paths(launch: Launch, settings: Settings) -> Iterator[JobPath]:
    models = ("model", "ref_model", "reward_model", "teacher_model")
    yield from local_paths(launch, PathUse.MODEL, [one for key in models for one in each(settings, key)])
    data = [one for key in ("dataset", "val_dataset") for one in dataset_paths(settings, key)]
    # A colon names a hub, as in `hf::NAME`, or subsets of a dataset.
    yield from local_paths(launch, PathUse.DATA, [one for one in data if ":" not in (one.value or "")])
    configs = [one for one in each(settings, "deepspeed") if (one.value or "").endswith(".json")]
    yield from local_paths(launch, PathUse.SCRIPT, [*each(settings, "external_plugins"), *configs])
    yield from local_paths(launch, PathUse.CHECKPOINT, [settings.text("resume_from_checkpoint")])
    yield from output_paths(settings.text("output_dir"))


def _own_master_port(launch: Launch) -> list[Port]:
    """With vLLM and no launcher, the trainer makes a process group of one (`set_default_ddp_config`)."""
    if launch.ranks_per_node or "RANK" in launch.command.env:
        return []
    stated = launch.command.env.get(MASTER_PORT)
    number = as_integer(stated) if stated else implied(launch, MASTER_PORT, 29500)
    return [Port(number, PortUse.MASTER, MOVE_MASTER_PORT, MASTER_PORT)]


def _calls(launch: Launch, settings: Settings) -> Iterator[Endpoint]:
    urls = each(settings, URL) or list(map(_url, each(settings, HOST), each(settings, PORT)))
    stated = each(settings, GROUP_PORT_KEY)
    move = f"--{GROUP_PORT_KEY} {{port}}" if GROUP_PORT_KEY in settings.defaults else ""
    for index, url in enumerate(urls):
        usual = implied(launch, "ms-swift's group port", GROUP_PORT + index)
        number = as_integer(stated[min(index, len(stated) - 1)]) if stated else usual
        group = Port(number, PortUse.WEIGHT_GROUP, move)
        yield Endpoint(url, host_setting=settings.origin(HOST), port_setting=settings.origin(PORT), group_port=group)


def _url(host: Value[str], port: Value[str]) -> Value[str]:
    if host.value is None or port.value is None:
        return host if host.value is None else port
    address = f"[{host.value}]" if host.value.count(":") > 1 else host.value
    return Value(f"http://{address}:{port.value}", host.origin if port.origin.default else port.origin)


def _with_engine(process: Process, launch: Launch, settings: Settings) -> Process:
    engine = replace(
        engine_of(settings),
        executor=implied(launch, "the executor", "external_launcher"),
        sleep_mode=derived(settings.integer("sleep_level"), bool),
        colocated=True,
        expandable_segments_off=settings.release.since("3.9"),  # set_expandable_segments, in its trainers' utils.py
    )
    no_pipeline = NoPipeline.for_lack_of_an_option("ms-swift's colocated vLLM")
    return replace(process, engine=engine, engine_keys=engine_keys(settings), no_pipeline=no_pipeline)

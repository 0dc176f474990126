"""`accelerate launch`, with its config file and its DeepSpeed and FSDP settings."""

import os
from collections.abc import Iterator
from dataclasses import replace

from ...core.errors import InputError
from ...core.findings import Evidence, Finding, Severity
from ...core.text import listing
from ..command import Launch
from ..flags import Flags, as_boolean, as_integer, converted
from ..model import IfBusy, JobPath, PathUse, Port, PortUse
from ..values import Value, known
from ..yamlfile import YamlFile
from .base import (
    Context,
    default_origin,
    is_main_node,
    one_for_each_gpu,
    python_kind,
    starting,
    with_gpus,
)

_BY_FLAG = {
    "use_deepspeed": "DEEPSPEED",
    "use_fsdp": "FSDP",
    "use_megatron_lm": "MEGATRON_LM",
    "multi_gpu": "MULTI_GPU",
}
_SWITCHES = (
    *_BY_FLAG,
    *("quiet", "q", "cpu", "tpu", "ipex", "enable_cpu_affinity", "use_parallelism_config", "same_network", "m"),
    *("module", "no_python", "debug", "dynamo_use_fullgraph", "dynamo_use_dynamic", "dynamo_use_regional_compilation"),
    *("tpu_cluster", "no_tpu_cluster", "tpu_use_sudo"),
)
_ONE_PROCESS = ("NO", "MULTI_CPU", "XLA")
_FSDP_STRATEGIES = {
    **dict.fromkeys(("FULL_SHARD", "1", "TRUE"), "zero3"),
    **dict.fromkeys(("SHARD_GRAD_OP", "2", "FALSE"), "zero2"),
    **dict.fromkeys(("NO_SHARD", "3"), "none"),
}
# 1.7 refuses a busy port, and 1.10.1 moves on one machine. The releases between are unconfirmed.
_REFUSES_BEFORE, _MOVES_SINCE = (1, 8), (1, 10, 1)


class _Settings:
    """accelerate's flags, over its config file. Where that can't be read, whatever the flags don't say is unknown."""

    def __init__(self, launch: Launch, flags: Flags, context: Context) -> None:
        self.launch, self.flags, self.context = launch, flags, context
        self.path = flags.text("config_file") or _default_file(launch)
        self.file, self._problem = YamlFile(None), ""
        try:
            self.file = context.settings_file(launch.command, self.path) if self.path else self.file
        except InputError as error:
            self._problem = f"accelerate's config file can't be read: {error}"

    def in_file(self, *keys: str) -> Value[str] | None:
        if self._problem and self.path:
            return Value(None, replace(self.path.origin, setting=keys[-1]), self._problem)
        return self.file.text(*keys)

    def given(self, name: str, *section: str) -> Value[str] | None:
        return self.flags.text(name) or self.in_file(*section, name)

    def get(self, name: str, default: object, *section: str) -> Value[str]:
        return self.given(name, *section) or Value(str(default), default_origin(self.launch, f"--{name}"))


def _default_file(launch: Launch) -> Value[str] | None:
    env = launch.command.env
    cache = known(env.get("XDG_CACHE_HOME")) or f"{known(env.get('HOME')) or '/nonexistent'}/.cache"
    path = f"{known(env.get('HF_HOME')) or f'{cache}/huggingface'}/accelerate/default_config.yaml"
    exists = path in launch.command.files.written or (not launch.container and os.path.isfile(path))
    return Value(path, default_origin(launch, "--config_file")) if exists else None


def peel(launch: Launch, context: Context) -> Launch:
    arguments = launch.arguments
    if "launch" not in launch.target.text.replace("/", ".").rpartition(".")[2]:
        if not arguments or arguments[0].text != "launch":
            return launch
        arguments = arguments[1:]
    flags = Flags(arguments, at=launch.target, switches=_SWITCHES, stop_at_positional=True)
    settings = _Settings(launch, flags, context)
    gpu_ids = flags.text("gpu_ids") if flags.has("gpu_ids") else settings.file.text("gpu_ids")
    if gpu_ids and gpu_ids.value != "all":
        launch = with_gpus(launch, gpu_ids)
    context.report(_refusals(launch, flags))
    nodes = as_integer(settings.get("num_machines", 1))
    kind, ranks = _layout(launch, settings, nodes)
    config = flags.text("config_file") if flags.has("config_file") else None
    started = starting(launch, "accelerate", flags.rest, python_kind(flags.has("m", "module"), flags.has("no_python")))
    return replace(
        _with_sharding(started, settings, kind),
        ranks_per_node=ranks,
        nodes=Value(1, kind.origin) if kind.value in _ONE_PROCESS and nodes.value is None else nodes,
        master_addr=settings.given("main_process_ip") if nodes.value != 1 else None,
        ports=launch.ports + _ports(settings, kind, ranks, nodes, context.release("accelerate", launch)),
        paths=started.paths + ((JobPath(config, PathUse.SCRIPT),) if config else ()),
        mixed_precision=settings.given("mixed_precision"),
    )


def _refusals(launch: Launch, flags: Flags) -> Iterator[Finding]:
    """The first things that every release of accelerate tests."""
    severity = Severity.WARN if launch.command.conditional else Severity.FAIL
    kinds = list({flag.name: flag for flag in flags.all("multi_gpu", "cpu", "use_deepspeed", "use_fsdp")}.values())
    places = [Evidence(f"{flag.spelling} is given", flag.word.file, flag.word.line) for flag in kinds]
    processes = flags.integer("num_processes")
    if len(kinds) > 1:
        message = f"accelerate launch takes only one of {listing(flag.spelling for flag in kinds)}, and will not start."
        needless = flags.last("multi_gpu") or kinds[0]
        yield Finding("config-key", severity, message, places, f"Remove {needless.spelling}.")
    elif flags.has("multi_gpu") and processes and processes.value == 1:
        message = f"accelerate launch refuses {kinds[0].spelling} with only one process, and will not start."
        fix = f"Remove {kinds[0].spelling}, or start at least two:\n  {processes.origin.setting} 2"
        yield Finding("parallel-layout", severity, message, [processes.evidence(), *places], fix)


def _layout(launch: Launch, settings: _Settings, nodes: Value[int]) -> tuple[Value[str], Value[int]]:
    """The kind of distribution, and the processes on each node. `--num_processes` counts those of all nodes."""
    given = settings.given("num_processes")
    visible = one_for_each_gpu(launch, default_origin(launch, "--num_processes"))
    total = as_integer(given) if given else visible
    if flag := settings.flags.last(*_BY_FLAG, "cpu"):
        kind = Value(_BY_FLAG.get(flag.name, "NO"), flag.origin)
    else:
        # With no config file it distributes only where it is asked for several processes and finds several GPUs.
        alone = settings.path is not None or 1 in (total.value, visible.value)
        kind = settings.in_file("distributed_type") or Value("NO" if alone else "MULTI_GPU", total.origin)
    # YAML reads a bare NO as false.
    kind = converted(kind, lambda text: "NO" if text == "false" else text.upper(), "")
    if kind.value in _ONE_PROCESS:
        return kind, Value(1, total.origin if total.value == 1 else kind.origin)
    if total.value is None or nodes.value == 1:
        return kind, total
    if not nodes.value:
        return kind, Value(None, total.origin, nodes.why_unknown or "--num_machines is 0")
    return kind, Value(total.value // nodes.value, total.origin)


def _ports(
    settings: _Settings, kind: Value[str], ranks: Value[int], nodes: Value[int], release: tuple[int, ...] | None
) -> tuple[Port, ...]:
    number = as_integer(settings.get("main_process_port", 29500))
    if kind.value in _ONE_PROCESS or number.value == 0 or not is_main_node(as_integer(settings.get("machine_rank", 0))):
        return ()
    several = nodes.value != 1
    moves = not several and release is not None and release >= _MOVES_SINCE
    refuses = (nodes.value or 0) > 1 or (release is not None and release < _REFUSES_BEFORE)
    may_be_alone = kind.value is None or (kind.origin.default and ranks.value is None)
    return (
        Port(
            number,
            PortUse.MASTER,
            "--main_process_port {port}",
            if_busy=IfBusy.MOVES if moves else IfBusy.FAILS,
            agreed_by_nodes=several,
            guess=may_be_alone or not (moves or refuses),
        ),
    )


def _with_sharding(launch: Launch, settings: _Settings, kind: Value[str]) -> Launch:
    if kind.value == "DEEPSPEED":
        stage, params, optimizer = _deepspeed(settings)
        return replace(
            launch,
            sharding=converted(
                stage, lambda text: ("none", "zero1", "zero2", "zero3")[("0", "1", "2", "3").index(text)], "a stage"
            ),
            offload_params=converted(params, _is_device, ""),
            offload_optimizer=converted(optimizer, _is_device, ""),
        )
    if kind.value == "FSDP":
        strategy = settings.given("fsdp_sharding_strategy", "fsdp_config") or settings.get(
            "fsdp_reshard_after_forward", "true", "fsdp_config"
        )
        offload = as_boolean(settings.get("fsdp_offload_params", "false", "fsdp_config"))
        sharding = converted(strategy, lambda text: _FSDP_STRATEGIES[text.upper()], "sharding over all the GPUs")
        return replace(launch, sharding=sharding, offload_params=offload, offload_optimizer=offload)
    return replace(launch, sharding=converted(kind, lambda text: "megatron" if text == "MEGATRON_LM" else "none", ""))


def _is_device(text: str) -> bool:
    return text.lower() not in ("none", "false")


def _deepspeed(settings: _Settings) -> tuple[Value[str], Value[str], Value[str]]:
    """The ZeRO stage, and the devices that parameters and optimizer state are offloaded to."""
    section = "deepspeed_config"
    path = settings.given("deepspeed_config_file", section)
    if path is None or path.value == "none":
        params, optimizer = (settings.get(f"offload_{what}_device", "none", section) for what in ("param", "optimizer"))
        return settings.get("zero_stage", 2, section), params, optimizer
    try:
        file = settings.context.settings_file(settings.launch.command, path, is_yaml=False)
    except InputError as error:
        unknown: Value[str] = Value(None, path.origin, f"DeepSpeed's config file can't be read: {error}")
        return unknown, unknown, unknown
    params, optimizer = (
        file.text("zero_optimization", f"offload_{what}", "device") or Value("none", path.origin)
        for what in ("param", "optimizer")
    )
    return file.text("zero_optimization", "stage") or Value("0", path.origin), params, optimizer

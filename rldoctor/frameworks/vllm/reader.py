"""`vllm serve`, and the api_server module behind it."""

import ast
import json
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from rldoctor.plugin import (
    Argument,
    Engine,
    IfBusy,
    InputError,
    JobPath,
    PathUse,
    Port,
    PortUse,
    Process,
    Role,
    SyncProtocol,
    Value,
    WeightSync,
    known,
    read_text_file,
)
from rldoctor.plugin.readers import (
    Flags,
    Given,
    Group,
    Installed,
    KeyFinder,
    Launch,
    Release,
    Settings,
    Source,
    Spelling,
    derived,
    fields,
    flag_name,
    flag_values,
    implied,
    is_abbreviation,
    launched,
    local_paths,
    parse_python,
    product,
    read_config,
    runs,
    subcommand,
    unparsable,
    unseen_flags,
    word_value,
    yaml_values,
)

SERVE = "serve"
DEV_MODE = "VLLM_SERVER_DEV_MODE"
_SHORT_FLAGS = {
    "-tp": "--tensor-parallel-size",
    "-pp": "--pipeline-parallel-size",
    "-dp": "--data-parallel-size",
    "-dpl": "--data-parallel-size-local",
    "-dpb": "--data-parallel-backend",
    "-dpr": "--data-parallel-start-rank",
    "-dpn": "--data-parallel-rank",
    "-dcp": "--decode-context-parallel-size",
    "-ep": "--enable-expert-parallel",
    "-asc": "--api-server-count",
    "-q": "--quantization",
    "-n": "--nnodes",
    "-r": "--node-rank",
}
_DEFAULTS = {
    "host": "0.0.0.0",
    "port": 8000,
    "tensor_parallel_size": 1,
    "pipeline_parallel_size": 1,
    "data_parallel_size": 1,
}
_UNMODELLED = (
    *("cpu_offload_gb", "kv_cache_memory_bytes", "num_gpu_blocks_override", "enable_expert_parallel", "load_format"),
    *("hf_overrides", "hf_config_path", "rope_scaling", "decode_context_parallel_size", "speculative_config"),
    *("offload_group_size", "offload_backend", "prefill_context_parallel_size", "kv_sharing_fast_prefill", "revision"),
)
_SPANS_NODES = ("data_parallel_size_local", "data_parallel_rank", "data_parallel_start_rank", "data_parallel_address")
_UNITS = {"": 1, "k": 10**3, "m": 10**6, "K": 1 << 10, "M": 1 << 20}
_SHARING = {True: IfBusy.SHARES, False: IfBusy.FAILS}


def _read_flags(folder: Path, group: str) -> Group | None:
    """Read the flags of an installed vLLM.

    It errs towards too many, taking every flag that these files mention, since each release builds its parser anew.
    """
    files = [folder / "engine/arg_utils.py", folder / "entrypoints/cli/serve.py"]
    parsers = [*folder.glob("entrypoints/*/cli_args.py")]
    if not (parsers and files[0].is_file()):
        return None
    names: list[str] = []
    for path in [*parsers, *(path for path in files if path.is_file())]:
        text = read_text_file(path).text
        names += re.findall(r"""["']--([a-zA-Z][\w-]*)["']""", text)
        if path in parsers:
            for node in parse_python(text, path).body:
                names += fields(node) if isinstance(node, ast.ClassDef) else ()
    return dict.fromkeys(sorted(map(flag_name, names)))


_SPELLING = Spelling(hyphens=True)
VLLM = Source("vllm", "vLLM", Path(__file__).with_name("keys.json"), lambda folder: [SERVE], _read_flags)


def with_long_flags(arguments: Sequence[Argument]) -> list[Argument]:
    def spelt_out(word: Argument) -> Argument:
        flag, equals, rest = word.text.partition("=")
        return replace(word, text=_SHORT_FLAGS[flag] + equals + rest) if flag in _SHORT_FLAGS else word

    return [spelt_out(word) for word in arguments]


def server_process(launch: Launch, name: str, settings: Settings, vllm: Release | None) -> Process:
    """Describe a server that runs vLLM's engine.

    `vllm` is the release whose own HTTP server runs; None under another server.
    """
    model = settings.text("model")
    engine = Engine(
        tp=settings.integer("tensor_parallel_size"),
        pp=settings.integer("pipeline_parallel_size"),
        dp=settings.integer("data_parallel_size"),
        executor=settings.text("distributed_executor_backend"),
        memory_utilization=settings.number("gpu_memory_utilization"),
        max_model_len=_length(settings.text("max_model_len")),
        dtype=settings.text("dtype"),
        quantization=settings.text("quantization"),
        kv_cache_dtype=settings.text("kv_cache_dtype"),
        sleep_mode=settings.boolean("enable_sleep_mode"),
        kv_cache_bytes=settings.text("kv_cache_memory_bytes"),
        unmodelled=tuple(settings.origin(key) for key in settings.given if key.partition(".")[0] in _UNMODELLED),
    )
    gpus, nodes = _placement(launch, settings, engine)
    process = launched(launch, name, Role.SERVER)
    return replace(
        process,
        framework="vllm",
        gpus=gpus,
        nodes=nodes,
        ports=(*process.ports, *_ports(launch, settings, vllm)),
        paths=(*process.paths, *local_paths(launch, PathUse.MODEL, [model])),
        model=model,
        engine=engine,
        settings=settings,
    )


def _length(text: Value[str] | None) -> Value[int] | None:
    if text is None or text.value in ("-1", "auto", "None"):
        return None
    match = re.fullmatch(r"(\d{1,12}(?:\.\d{1,9})?)([kKmM]?)", text.value or "")
    if match is None:
        return Value(None, text.origin, text.why_unknown or f"{text.value!r} is not a length")
    return Value(int(float(match[1]) * _UNITS[match[2]]), text.origin)


def _placement(launch: Launch, settings: Settings, engine: Engine) -> tuple[Value[int] | None, Value[int] | None]:
    """The GPUs that it uses on each node, and the number of nodes."""
    workers = product(
        "TP x PP x DP", engine.tp, engine.pp, engine.dp, settings.integer("prefill_context_parallel_size")
    )
    nodes = settings.integer("nnodes")
    count = known(nodes)
    if count and count > 1:
        return derived(workers, lambda number: -(-number // count)), nodes
    for key in ("distributed_executor_backend", "data_parallel_backend", *_SPANS_NODES):
        value = settings.text(key)
        if value and known(workers) != 1 and (key in _SPANS_NODES or value.value in ("ray", None)):
            elsewhere: Value[int] = Value(None, value.origin, "its workers may run on other nodes too")
            return elsewhere, elsewhere
    return (launch.ranks_per_node if known(engine.executor) == "external_launcher" else None) or workers, None


def _ports(launch: Launch, settings: Settings, vllm: Release | None) -> list[Port]:
    ports = []
    number = settings.integer("port")
    if number and number.value != 0 and not (known(settings.boolean("headless")) or known(settings.text("uds"))):
        several = (known(settings.integer("api_server_count")) or 1) > 1
        shares = vllm is not None and (vllm.before("0.25") or several)
        host = known(settings.text("host")) or "0.0.0.0"
        ports.append(Port(number, PortUse.HTTP, "--port {port}", host=host, if_busy=_SHARING[shares]))
    if (known(settings.integer("nnodes")) or 1) > 1 and not known(settings.integer("node_rank")):
        master = settings.integer("master_port") or implied(launch, "--master-port", 29501)
        ports.append(Port(master, PortUse.MASTER, "--master-port {port}", agreed_by_nodes=True))
    return ports


def _config_values(launch: Launch, path: Value[str] | None) -> tuple[Given, InputError | None]:
    """Read the values of a `--config` file, or say why it can't be read."""
    try:
        return (yaml_values(read_config(launch, path), flag_name) if path else {}), None
    except InputError as error:
        return {}, error


def _backend(settings: Settings) -> Value[str] | None:
    def named(config: Any) -> str:
        try:
            return str((json.loads(config) if isinstance(config, str) else config).get("backend", "nccl"))
        except (ValueError, AttributeError, RecursionError):
            return str(config)

    return settings.text("weight_transfer_config.backend") or derived(settings.raw("weight_transfer_config"), named)


def read(launch: Launch, installed: Installed) -> Process | None:
    command = subcommand(launch, "vllm", "vllm.entrypoints.cli.main")
    is_module = runs(launch, "vllm.entrypoints.openai.api_server")
    if not is_module and not (command and command[0] == SERVE):
        return None
    arguments = with_long_flags(command[1] if command else launch.arguments)
    vllm = installed.definitions(VLLM, launch)
    keys = vllm.group(SERVE) or {}
    # The first word is the model even where its value is unknown.
    named_first = bool(command and arguments and not arguments[0].text.startswith("-"))
    flags = Flags(arguments[named_first:], at=launch.target, names=keys)
    config = flags.text("config") if flags.has("config") else None
    given, unread = _config_values(launch, config)
    unseen = f"the config file may set it ({unread})" if unread else ""
    given |= flag_values(flags, keys)
    if named_first:
        given["model"] = word_value(arguments[0], "the model")
    finder = KeyFinder(keys, [vllm.history([SERVE])])
    refusals = [
        refusal
        for flag in flags
        if flag.spelling.startswith("--") and not is_abbreviation(flag, keys)
        if (key := re.split(r"[.+]", flag.name)[0]) not in keys and key.removeprefix("no_") not in keys
        if (refusal := finder.refuse(key, flag.origin, given, _SPELLING, vllm.key_doubt))
    ]
    unseen = unseen or unseen_flags(flags)
    defaults = {**dict.fromkeys(("weight_transfer_config", "gpu_memory_utilization")), **_DEFAULTS}
    refusals += unparsable(unread) if unread else []
    settings = Settings(vllm.release, SERVE, launch.origin, given, defaults, _SPELLING, tuple(refusals), unseen)
    process = server_process(launch, "vLLM server", settings, vllm.release)
    paths = (*process.paths, JobPath(config, PathUse.SCRIPT)) if config else process.paths
    backend = _backend(settings)
    return replace(
        process,
        unread=str(unread or ""),
        paths=paths,
        sync=WeightSync(SyncProtocol.VLLM_NATIVE, backend=backend) if backend else None,
    )


SOURCES = (VLLM,)

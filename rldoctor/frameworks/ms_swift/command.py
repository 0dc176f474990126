"""What the `swift` and `megatron` commands do before they start a program: `swift/cli/main.py`, 3.2 to 4.6."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from rldoctor.plugin import Argument, InputError, JobPath, Origin, PathUse, PortUse, Value
from rldoctor.plugin.readers import (
    Context,
    Flags,
    Installed,
    Launch,
    Refusal,
    Release,
    Script,
    YamlFile,
    as_integer,
    read_config,
    torchrun,
    unparsable,
    with_variables,
    word_value,
)

CONFIG_FLAG_SINCE, CONFIG_FIRST_SINCE = "3.10", "4.1"
CONFIG_SUFFIXES = (".yaml", ".yml", ".json")
RANKS, NODES, MASTER_PORT = "NPROC_PER_NODE", "NNODES", "MASTER_PORT"
MOVE_MASTER_PORT = f"export {MASTER_PORT}={{port}}"
_TORCHRUN_VARIABLES = (RANKS, MASTER_PORT, NODES, "NODE_RANK", "MASTER_ADDR")


@dataclass(frozen=True)
class Invocation:
    """A program, with the flags that its config file stands for among its arguments."""

    launch: Launch
    # Where each of those flags is a key.
    keys: dict[Argument, Origin] = field(default_factory=dict)
    refusals: tuple[Refusal, ...] = ()
    unread: str = ""


def with_config_file(launch: Launch, release: Release) -> Invocation:
    """From 4.1 the file is the first argument, and flags win over it. Before, it is `--config`, and wins over flags."""
    words = launch.arguments
    flag = Flags(words).last("config")
    before: Sequence[Argument] = ()
    after: Sequence[Argument] = ()
    takes_flag = not release.installed or (release.since(CONFIG_FLAG_SINCE) and release.before(CONFIG_FIRST_SINCE))
    if words and release.since(CONFIG_FIRST_SINCE) and (words[0].suffix or words[0].text).endswith(CONFIG_SUFFIXES):
        path, after = word_value(words[0], "the config file"), words[1:]
    elif takes_flag and flag and flag.values:
        path = word_value(flag.values[0], flag.spelling)
        before = [word for word in words if word not in (flag.word, *flag.values)]
    else:
        return Invocation(launch)
    launch = replace(launch, arguments=(*before, *after), paths=(*launch.paths, JobPath(path, PathUse.SCRIPT)))
    try:
        file = read_config(launch, path)
    except InputError as error:
        return Invocation(launch, refusals=tuple(unparsable(error)), unread=str(error))
    keys = {_word(file, key, f"--{key}"): file.origin(key) for key in file.data if key != "ENV"}
    spelt = [word for flag, origin in keys.items() for word in (flag, *_values(file, origin.setting))]
    return Invocation(replace(_with_its_variables(launch, file), arguments=(*before, *spelt, *after)), keys)


def _word(file: YamlFile, key: str, text: str) -> Argument:
    return Argument(text, file.file, file.origin(key).line)


def _values(file: YamlFile, key: str) -> Iterator[Argument]:
    value = file.data[key]
    for item in value if isinstance(value, list) else [value]:
        word = _word(file, key, json.dumps(item) if isinstance(item, dict) else str(item))
        yield replace(word, text="", why_unknown="OmegaConf may fill it in") if "${" in word.text else word


def _with_its_variables(launch: Launch, file: YamlFile) -> Launch:
    """Those under `ENV` give way to variables that are set already."""
    listed = file.get("ENV")
    variables = {
        name: Value(str(text), replace(file.origin("ENV", name), setting=name))
        for name, text in (listed.items() if isinstance(listed, dict) else ())
        if name not in launch.command.env
    }
    return with_variables(launch, variables)


def under_torchrun(launch: Launch, installed: Installed) -> Launch:
    """With NPROC_PER_NODE or NNODES set, the command starts torchrun, and hands it five variables as flags."""
    env, uncertain = launch.command.env, launch.command.env_uncertain
    if RANKS not in env and uncertain:
        unknown: Value[int] = Value(None, replace(launch.origin, setting=RANKS), uncertain)
        return replace(launch, ranks_per_node=unknown, nodes=as_integer(env[NODES]) if NODES in env else unknown)
    if RANKS not in env and NODES not in env:
        return launch
    words = []
    for name in filter(env.__contains__, _TORCHRUN_VARIABLES):
        value = env[name]
        words.append(Argument(f"--{name.lower()}={value.value or ''}", why_unknown=value.why_unknown))
    program = Argument("rlhf.py")
    started = torchrun.peel(replace(launch, arguments=(*words, program)), Context(Script([]), installed.version))

    def named(value: Value[int] | None, name: str) -> Value[int] | None:
        origin = env[name].origin if name in env else replace(launch.origin, setting=name, default=True)
        return value and replace(value, origin=origin)

    ports = [
        replace(
            port, number=named(port.number, MASTER_PORT) or port.number, move=MOVE_MASTER_PORT, variable=MASTER_PORT
        )
        for port in started.ports[len(launch.ports) :]
        if port.use is PortUse.MASTER
    ]
    return replace(
        launch,
        launchers=started.launchers,
        ranks_per_node=named(started.ranks_per_node, RANKS),
        nodes=named(started.nodes, NODES),
        master_addr=env.get("MASTER_ADDR") or started.master_addr,
        ports=(*launch.ports, *ports),
    )

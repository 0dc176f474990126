"""`trl grpo` and `trl rloo`, which start TRL's own script through accelerate or torchrun."""

import re
from collections.abc import Sequence
from dataclasses import replace

from rldoctor.plugin import Argument, InputError
from rldoctor.plugin.readers import (
    Context,
    Flags,
    Installed,
    Launch,
    Script,
    accelerate,
    flag_name,
    read_config,
    torchrun,
)

from .keys import TRL

PASSES_FLAGS_SINCE = "0.29"
_LAUNCHERS_FLAGS = re.compile(
    r"(accelerate_config|config_file|num_(processes|machines|cpu_.*)|machine_rank|main_process_.*|gpu_ids|multi_gpu|cpu"
    r"|mixed_precision|use_(deepspeed|fsdp|megatron_lm|parallelism_config)|zero\w+|offload_.*|gradient_clipping"
    r"|(deepspeed|megatron_lm|dynamo|fp8|parallelism_config|rdzv)_.*|fsdp_(?!config).*|same_network|max_restarts|tee"
    r"|monitor_interval|role|log_dir|quiet|nproc_per_node|nnodes|node_rank|master_(addr|port)|standalone|redirects)"
)
# The configs that come with TRL, as accelerate's flags.
_NAMED_CONFIGS = {
    "single_gpu": "--num_processes 1",
    "multi_gpu": "--num_processes 8 --multi_gpu",
    **{f"zero{stage}": f"--num_processes 8 --use_deepspeed --zero_stage {stage}" for stage in (1, 2, 3)},
    **{f"fsdp{version}": "--num_processes 8 --use_fsdp" for version in (1, 2)},
}


def is_launchers(flag: str) -> bool:
    return _LAUNCHERS_FLAGS.fullmatch(flag_name(flag)) is not None


def as_script(launch: Launch, program: str, arguments: Sequence[Argument], installed: Installed) -> Launch:
    """What the command starts."""
    flags = Flags(arguments, at=launch.target)
    passed_on = []
    if installed.definitions(TRL, launch).release.since(PASSES_FLAGS_SINCE):
        passed_on = _from_config(launch, flags)
        # A config that is named comes first, so that the flags beside it win.
        for flag in sorted((flag for flag in flags if is_launchers(flag.name)), key=lambda f: "config" not in f.name):
            passed_on += _spelt(flag.name, flag.word, flag.values)
        passed_on += [flags.wildcard] if flags.wildcard else []

    def word(text: str) -> Argument:
        return Argument(text, launch.target.file, launch.target.line)

    words = (*passed_on, word("-m"), word(f"trl.scripts.{program}"), *arguments)
    context = Context(Script([]), installed.version)
    if Flags(passed_on).has("nproc_per_node", "nnodes", "standalone"):
        return torchrun.peel(replace(launch, arguments=words), context)
    return accelerate.peel(replace(launch, target=word("accelerate"), arguments=(word("launch"), *words)), context)


def _from_config(launch: Launch, flags: Flags) -> list[Argument]:
    path = flags.text("config")
    try:
        file = read_config(launch, path) if path else None
    except InputError:
        return []
    words = []
    for key, value in file.data.items() if file else ():
        if file and is_launchers(key):
            given = Argument(str(value), file.file, file.origin(key).line)
            words += _spelt(key, given, [given])
    return words


def _spelt(name: str, at: Argument, values: Sequence[Argument]) -> list[Argument]:
    if name == "accelerate_config" and values and values[0].text in _NAMED_CONFIGS:
        return [Argument(text, at.file, at.line) for text in _NAMED_CONFIGS[values[0].text].split()]
    return [Argument("--config_file" if name == "accelerate_config" else f"--{name}", at.file, at.line), *values]

"""Slurm's options, from `#SBATCH` lines and from sbatch's and srun's flags, and the variables that follow."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace

from ..flags import Flags, word_value
from ..program import Argument
from ..values import Environment, Origin, Value, known

# By long name, as `nodes` or `gpus-per-node`. A switch has empty text.
SlurmOptions = Mapping[str, Value[str]]
_SHORT = {
    "A": "account", "a": "array", "C": "constraint", "c": "cpus-per-task", "D": "chdir", "d": "dependency",
    "e": "error", "G": "gpus", "i": "input", "J": "job-name", "m": "distribution", "N": "nodes", "n": "ntasks",
    "o": "output", "p": "partition", "q": "qos", "r": "relative", "t": "time", "w": "nodelist", "x": "exclude",
}  # fmt: skip
_SWITCHES = (
    "exclusive", "overlap", "exact", "label", "l", "unbuffered", "u", "verbose", "v", "quiet", "Q", "pty", "overcommit",
    "O", "oversubscribe", "s", "contiguous", "kill-on-bad-exit", "K", "no-kill", "k", "preserve-env", "E", "requeue",
    "no-requeue", "parsable", "hold", "H", "multi-prog", "use-min-nodes", "spread-job", "get-user-env", "immediate",
    "nice", "propagate", "x11", "container-mount-home", "no-container-mount-home", "container-remap-root",
    "no-container-remap-root", "container-writable", "container-readonly", "container-entrypoint",
    "no-container-entrypoint",
)  # fmt: skip


def read_options(arguments: Sequence[Argument], *, sbatch: bool) -> tuple[dict[str, Value[str]], tuple[Argument, ...]]:
    """The options, and the command after them."""
    words: list[Argument] = []
    for word in arguments:
        attached = re.match(r"-[A-Za-z](?=[^=])", word.text + ("?" if word.why_unknown else ""))
        words.append(replace(word, text=f"{word.text[:2]}={word.text[2:]}", pieces=()) if attached else word)
    flags = Flags(words, switches=[*_SWITCHES, *(("wait", "W") if sbatch else ())], stop_at_positional=True)
    options = {}
    for flag in flags:
        value = word_value(flag.values[0], flag.spelling) if flag.values else Value("", flag.origin)
        options[_SHORT.get(flag.name, flag.name.replace("_", "-"))] = value
    if flags.wildcard:
        options.setdefault("nodelist", word_value(flags.wildcard, "--nodelist"))
    return options, tuple(arguments[len(arguments) - len(flags.rest) :])


def directives(text: str, file: str) -> dict[str, Value[str]]:
    """Read the `#SBATCH` options, up to the first command as sbatch does."""
    options: dict[str, Value[str]] = {}
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip() and not line.lstrip().startswith("#"):
            break
        if re.match(r"#SBATCH\s", line) and len(line) < 4096:
            try:
                words = shlex.split(line[len("#SBATCH") :], comments=True)
            except ValueError:
                continue
            options |= read_options([Argument(word, file, number) for word in words], sbatch=True)[0]
    return options


def gpus_per_node(options: SlurmOptions) -> Value[int] | None:
    """Read the GPUs of a node from `--gpus-per-node=a100:4`, `--gres=gpu:4`, or `--gpus=4` on one node."""
    one_node = known(options.get("nodes")) == "1"
    patterns = {
        "gpus-per-node": r"(?:[^:,]+:)?(\d{1,4})",
        "gres": r"(?:.*,)?(?:gres/)?gpu(?::[^:,]+)?:(\d{1,4})(?:,(?!.*gpu).*)?",
    }
    for name, pattern in (patterns | ({"gpus": patterns["gpus-per-node"]} if one_node else {})).items():
        if (option := options.get(name)) and (match := re.fullmatch(pattern, option.value or "")):
            return Value(int(match[1]), option.origin)
    return None


def job_variables(options: SlurmOptions, cwd: str | None) -> dict[str, Value[str]]:
    """The variables of Slurm's that the options settle. All its others are unknown."""
    variables = {} if cwd is None else {"SLURM_SUBMIT_DIR": Value(cwd, Origin("SLURM_SUBMIT_DIR"))}

    def follow(option: Value[str] | None, pattern: str, *names: str) -> None:
        if option and option.value and re.fullmatch(pattern, option.value):
            variables.update({name: Value(option.value, replace(option.origin, setting=name)) for name in names})

    follow(options.get("nodes"), r"\d+", "SLURM_NNODES", "SLURM_JOB_NUM_NODES")
    follow(options.get("ntasks"), r"\d+", "SLURM_NTASKS", "SLURM_NPROCS")
    follow(options.get("gpus"), ".+", "SLURM_GPUS")
    for name in ("ntasks-per-node", "cpus-per-task", "gpus-per-node", "gpus-per-task", "job-name"):
        follow(options.get(name), ".+", "SLURM_" + name.upper().replace("-", "_"))
    # An exclusive job gets all of a node's GPUs, however few it asks for.
    if (gpus := gpus_per_node(options)) and "exclusive" not in options:
        follow(Value(str(gpus.value), gpus.origin), ".+", "SLURM_GPUS_ON_NODE")
    return variables


def exported(options: SlurmOptions) -> Environment:
    """The assignments in `--export=ALL,X=1`."""
    option = options.get("export")
    if option is None or option.value is None:
        return {}
    pairs = (item.partition("=") for item in option.value.split(","))
    return {name: Value(text, replace(option.origin, setting=name)) for name, equals, text in pairs if equals}

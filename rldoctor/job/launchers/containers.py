"""Docker, Podman, Apptainer, Singularity and Enroot. Inside them, this machine's packages are not the job's."""

from dataclasses import replace

from ...host.visibility import VISIBLE_DEVICES
from ..command import Launch
from ..flags import Flags, word_value
from ..program import Argument
from ..values import Value, known
from .base import Context, assignment, detached, in_folder, own_node, starting, with_gpus, with_variables

_DOCKER_SWITCHES = (
    *("d", "i", "t", "it", "ti", "itd", "dit", "tid", "dt", "di", "id", "td", "P", "q", "rm", "detach", "interactive"),
    *("tty", "privileged", "init", "read-only", "publish-all", "no-healthcheck", "oom-kill-disable", "quiet"),
    "replace",
)
_APPTAINER_SWITCHES = (
    *("nv", "nvccli", "rocm", "e", "cleanenv", "c", "contain", "C", "containall", "compat", "f", "fakeroot", "w"),
    *("writable", "writable-tmpfs", "no-home", "no-init", "no-eval", "no-umask", "u", "userns", "p", "pid", "i", "ipc"),
    *("n", "net", "uts", "unsquash", "sharens"),
)


def contained(launch: Launch, image: Value[str]) -> Launch:
    """The image may hold any file, so none counts as missing."""
    command = replace(launch.command, files=replace(launch.command.files, anywhere=True))
    name = image.value or "an image that is named only when the job runs"
    return replace(launch, command=command, container=name, python=None)


def _assigned(flags: Flags, *names: str) -> dict[str, Value[str]]:
    return {
        name: value for flag in flags.all(*names) for word in flag.values for name, value in assignment(word).items()
    }


def _without_variables(launch: Launch, flags: Flags, *names: str) -> Launch:
    """Drop the variables but those that `-e NAME` passes on and `-e NAME=value` sets."""
    passed = {word.text for flag in flags.all(*names) for word in flag.values}
    env = {name: entry for name, entry in launch.command.env.items() if name in passed} | _assigned(flags, *names)
    uncertain = "the container's --env-file may set it" if flags.has("env-file") else launch.command.env_uncertain
    return replace(launch, command=replace(launch.command, env=env, env_uncertain=uncertain))


def docker(launch: Launch, context: Context) -> Launch:
    arguments = launch.arguments[[word.text for word in launch.arguments[:1]] == ["container"] :]
    if not arguments or arguments[0].text not in ("run", "exec"):
        return launch
    flags = Flags(arguments[1:], switches=_DOCKER_SWITCHES, stop_at_positional=True)
    if not flags.rest:
        return launch
    image, *words = flags.rest
    if entrypoint := flags.last("entrypoint"):
        words = [*entrypoint.values, *words]
    elif "vllm/vllm-openai" in image.text and arguments[0].text == "run" and words and words[0].text != "vllm":
        words = [Argument(text, image.file, image.line) for text in ("vllm", "serve")] + words
    started = _without_variables(starting(launch, launch.target.basename, words), flags, "e", "env")
    started = replace(started, command=replace(started.command, cwd=_host_folder(launch, flags)))
    if (gpus := flags.text("gpus")) and gpus.value != "all":
        started = with_gpus(
            started,
            Value(None, replace(gpus.origin, setting=VISIBLE_DEVICES), "the container is given some of the GPUs"),
        )
    if known(flags.text("network", "net")) != "host":
        started = replace(started, node=own_node(launch), remote=True)  # its ports are its own
    in_background = any(
        flag.name == "detach" or (len(flag.name) <= 3 and "d" in flag.name and not flag.values) for flag in flags
    )
    return contained(detached(started) if in_background else started, word_value(image, "the image"))


def _host_folder(launch: Launch, flags: Flags) -> str | None:
    """The folder on this machine that is mounted as the container's working folder."""
    folder = known(flags.text("w", "workdir"))
    for word in (word for flag in flags.all("v", "volume") for word in flag.values if not word.why_unknown):
        source, target, *_ = [*word.text.split(":"), ""]
        if folder and target and f"{folder}/".startswith(f"{target.rstrip('/')}/"):
            return launch.command.resolve(source + folder[len(target.rstrip("/")) :])
    return None


def apptainer(launch: Launch, context: Context) -> Launch:
    action = next((index for index, word in enumerate(launch.arguments[:3]) if word.text in ("exec", "run")), None)
    if action is None:
        return launch
    flags = Flags(launch.arguments[action + 1 :], switches=_APPTAINER_SWITCHES, stop_at_positional=True)
    if not flags.rest:
        return launch
    image, *words = flags.rest
    started = starting(launch, launch.target.basename, words)
    if flags.has("e", "cleanenv", "C", "containall", "compat"):
        started = _without_variables(started, flags)
    prefixed = {
        name.partition("ENV_")[2]: entry
        for name, entry in launch.command.env.items()
        if name.startswith(("APPTAINERENV_", "SINGULARITYENV_"))
    }
    started = in_folder(with_variables(started, prefixed | _assigned(flags, "env")), flags.text("pwd", "cwd"))
    return contained(started, word_value(image, "the image"))


def enroot(launch: Launch, context: Context) -> Launch:
    flags = Flags(launch.arguments[1:], switches=("r", "root", "w", "rw"), stop_at_positional=True)
    if not flags.rest or launch.arguments[0].text != "start":
        return launch
    image, *words = flags.rest
    started = _without_variables(starting(launch, "enroot", words), flags, "e", "env")
    started = replace(started, command=replace(started.command, cwd=None))
    return contained(started, word_value(image, "the image"))

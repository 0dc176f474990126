"""A Kubernetes container as a task: its command, variables, GPUs and the ConfigMaps that it mounts."""

import os
import re
from collections.abc import Iterator, Mapping

from ..files import Files
from ..pieces import HOLE, Piece, Text
from ..program import Argument
from ..values import Environment, Value, known
from .document import Node, with_unknowns
from .task import Task

# Each ConfigMap of the same file by its name.
ConfigMaps = Mapping[str, Node]

_GPU = re.compile(r".+/(?:gpu|mig-.+)")
_REFERENCE = re.compile(r"\$\$|\$\((\w+)\)")
# Kubernetes leaves these alone, so outside shell text they are a template's, for envsubst to fill in.
_TEMPLATED = re.compile(r"\$\{\w+\}|\$[A-Z_][A-Z0-9_]+")
_SHELL_FLAG = re.compile(r"-[a-z]*c[a-z]*")


def task_of(container: Node, pod: Node, maps: ConfigMaps, cwd: str, given: Environment) -> Task:
    """Describe what a container runs, with no words where the image decides them.

    `given` holds the variables that an operator adds.
    """
    env, uncertain = _variables(container, maps)
    env = {**given, **env}
    files = Files(written=dict(_mounted(container, pod, maps)))
    folder = container["workingDir"].text.rstrip("/")
    # The image is out of sight, and the likeliest copy of its files is the current folder.
    cwd = folder if any(os.path.dirname(path) == folder for path in files.written) else cwd
    image = container["image"].text or "of the manifest"
    return Task(_words(container, env), env, cwd, image, gpus_of(container), files=files, env_uncertain=uncertain)


def gpus_of(container: Node) -> Value[int] | None:
    """The GPUs that a container asks for; None if it asks for none, since it may get them in other ways."""
    resources = container["resources"]
    asked = (one.integer() for one in (*resources["limits"], *resources["requests"]) if _GPU.fullmatch(one.key))
    return next(asked, None)


def _variables(container: Node, maps: ConfigMaps) -> tuple[dict[str, Value[str]], str]:
    """The container's variables, and why it may have more."""
    env: dict[str, Value[str]] = {}
    uncertain = ""
    for source in container["envFrom"]:
        if (name := source["configMapRef"]["name"].text) in maps and not source["prefix"]:
            env |= {entry.key: entry.variable(entry.key) for entry in maps[name]["data"]}
        else:
            uncertain = "the container's envFrom may set it"
    for entry in container["env"]:
        name, value = entry["name"].text, entry["value"]
        if entry["valueFrom"] or value.data is None:
            env[name] = Value(None if entry["valueFrom"] else "", entry["name"].origin(name), "Kubernetes fills it in")
            continue
        text = known(value.variable(name))
        text = None if text is None else _TEMPLATED.sub(HOLE, _expanded(text, env))
        is_known = text is not None and HOLE not in text and "$(" not in text
        env[name] = Value(text if is_known else None, value.origin(name), "" if is_known else "it is filled in later")
    return env, uncertain


def _expanded(text: str, env: Environment) -> str:
    """Replace `$(NAME)` as Kubernetes does: a name that is not set stays as it is."""

    def value(found: re.Match[str]) -> str:
        if found[1] is None:
            return "$"
        text = known(env[found[1]]) if found[1] in env else found[0]
        return HOLE if text is None else text

    return _REFERENCE.sub(value, text)


def _words(container: Node, env: Environment) -> tuple[Argument, ...]:
    texts = [text for key in ("command", "args") if container[key] for text in container[key].texts()]
    if not container["command"]:
        if "vllm/vllm-openai" in container["image"].text:
            start = container["image"].texts()[0][0]
            texts[:0] = [(start._replace(text=word),) for word in ("vllm", "serve")]
        elif not texts or texts[0][0].text.startswith("-"):
            return ()
    words: list[Argument] = []
    for text in texts:
        is_shell_text = bool(words and _SHELL_FLAG.fullmatch(words[-1].text))
        words.append(Argument.of(tuple(part for piece in text for part in _filled(piece, env, is_shell_text))))
    return tuple(words)


def _filled(piece: Piece, env: Environment, is_shell_text: bool) -> list[Piece]:
    if piece.unknown or "$" not in piece.text:
        return [piece]
    text = _expanded(piece.text, env)
    text = text if is_shell_text else _TEMPLATED.sub(HOLE, re.sub(r"\$\(\w+\)", HOLE, text))
    return with_unknowns(piece._replace(text=text), "it is filled in when the job is submitted")


def _mounted(container: Node, pod: Node, maps: ConfigMaps) -> Iterator[tuple[str, Text]]:
    volumes = {volume["name"].text: volume["configMap"] for volume in pod["volumes"]}
    for mount in container["volumeMounts"]:
        volume, folder = volumes.get(mount["name"].text), mount["mountPath"].text
        if not volume or volume["name"].text not in maps:
            continue
        names = {item["key"].text: item["path"].text for item in volume["items"]}
        for entry in maps[volume["name"].text]["data"]:
            name = names.get(entry.key, entry.key)
            if entry.text and mount["subPath"].text in ("", name):
                yield os.path.normpath(folder if mount["subPath"] else f"{folder}/{name}"), entry.texts()[0]

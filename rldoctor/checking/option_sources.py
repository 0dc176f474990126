"""Turn flags, keyword arguments and rldoctor.toml into Options, with one set of rules for all three."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any
from urllib.parse import urlsplit

from ..core.errors import InputError
from ..core.options import Level, Options
from ..core.text import listing
from ..core.textfile import read_text_file

SETTINGS_FILE = "rldoctor.toml"
FORMATS = ("text", "json", "junit", "markdown")
CLUSTERS = ("slurm", "ray", "env")
_LONGEST_S = 7 * 86400

Converter = Callable[[Any], Any]


def _text(value: Any) -> str:
    text = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(text, str) or not text.strip() or "\0" in text:
        raise ValueError("some text")
    return text.strip()


def _whole(low: int, high: int) -> Converter:
    def convert(value: Any) -> int:
        if re.fullmatch(r"[0-9]{1,9}", str(value).strip()) and low <= int(value) <= high:
            return int(value)
        raise ValueError(f"a whole number from {low} to {high}")

    return convert


def _seconds(least: float) -> Converter:
    def convert(value: Any) -> float:
        if re.fullmatch(r"[0-9]*\.?[0-9]+", str(value).strip()) and least <= float(value) <= _LONGEST_S:
            return float(value)
        raise ValueError(f"a number of seconds from {least:g} to {_LONGEST_S}")

    return convert


def _one_of(*choices: Any) -> Converter:
    def convert(value: Any) -> Any:
        for choice in choices:
            if choice == str(value).strip().lower():
                return choice
        raise ValueError(listing(choices, "or"))

    return convert


def _switch(value: Any) -> bool:
    if not isinstance(value, bool):
        raise ValueError("true or false")
    return value


def _several(convert: Converter, commas: bool = True) -> Converter:
    def convert_all(value: Any) -> tuple[Any, ...]:
        items = value if isinstance(value, list | tuple | set) else [value]
        if commas:
            items = [
                part for item in items for part in (item.strip(", ").split(",") if isinstance(item, str) else [item])
            ]
        return tuple(dict.fromkeys(map(convert, items)))

    return convert_all


def _url(value: Any) -> str:
    text = _text(value)
    url = text if "://" in text else f"http://{text}"
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or " " in url or not url.isprintable():
        raise ValueError("a URL such as http://localhost:8000")
    return url.rstrip("/")


def _card_size(value: Any) -> int:
    # A card sold as "80 GB" has about 80 GiB, so both units mean that.
    found = re.fullmatch(r"([0-9]{1,7}(?:\.[0-9]+)?)\s*(?:([mg])i?b?)?", str(value).strip().lower())
    gib = float(found[1]) / (1024 if found[2] == "m" else 1) if found else 0
    if not 0 < gib <= 4096:
        raise ValueError("the memory of one GPU, such as 80GiB")
    return int(gib * (1 << 30))


_CONVERTERS: dict[str, Converter] = {
    "script": _text,
    "level": _one_of(*Level),
    "only": _several(_text),
    "skip": _several(_text),
    "python": _text,
    "ports": _several(_whole(1, 65535)),
    "server": _url,
    "broadcast": _switch,
    "rehearse": _switch,
    "baseline": _text,
    "wait": _seconds(0),
    "model": _text,
    "gpus": _whole(0, 1 << 20),
    "tp": _whole(1, 1 << 20),
    "pp": _whole(1, 1 << 20),
    "executor": _text,
    "gpu_memory": _card_size,
    "logs": _several(_text, commas=False),
    "strict": _switch,
    "timeout": _seconds(0.001),
    "cluster": _one_of(*CLUSTERS),
    "mid_job": _switch,
    "ignore": _several(_text),
    "cause_folders": _several(_text, commas=False),
    "verbose": _switch,
    "format": _one_of(*FORMATS),
    "output": _text,
    "hang_after": _seconds(0.1),
    "kill_hung": _switch,
}
_COMMAND_LINE_ONLY = {"broadcast": "changes a live server", "rehearse": "runs the job's own code"}
_PLURALS = {"port": "ports", "log": "logs"}
_FLAG_NAMES = {plural: singular for singular, plural in _PLURALS.items()}


def _converted(name: str, value: Any, label: str) -> Any:
    try:
        return _CONVERTERS[name](value)
    except ValueError as wanted:
        raise InputError(f"{label} must be {wanted}, not {_shown(value)}") from None


def _shown(value: Any) -> str:
    return ", ".join(map(repr, value)) if isinstance(value, tuple | list) else repr(value)


def load_settings(path: str | None = None) -> dict[str, Any]:
    """Read that file, or rldoctor.toml if the current folder has one. Paths in it start at its own folder."""
    if path is None and not os.path.lexists(SETTINGS_FILE):
        return {}
    import tomli

    source = path or SETTINGS_FILE
    try:
        table = tomli.loads(read_text_file(source, allow_pipe=path is not None).text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{source}: not valid TOML: {error}") from None
    if isinstance(table.get("check"), dict):
        table.update(table.pop("check"))
    settings = {}
    for key, value in table.items():
        name = _PLURALS.get(key, key.replace("-", "_"))
        if name in _COMMAND_LINE_ONLY:
            raise InputError(f"{source}: {name} {_COMMAND_LINE_ONLY[name]}, so it is taken from the command line only")
        if name not in _CONVERTERS:
            raise InputError(f"{source}: unknown key {key!r}{suggestion(name, list(_CONVERTERS))}")
        settings[name] = _anchored(name, _converted(name, value, f"{source}: {key}"), os.path.dirname(source))
    return settings


def _anchored(name: str, value: Any, folder: str) -> Any:
    def anchor(path: str) -> str:
        return os.path.join(folder, os.path.expanduser(path))

    if name == "cause_folders":
        return tuple(os.path.abspath(anchor(path)) for path in value)
    if name == "logs":
        return tuple(map(anchor, value))
    return (
        anchor(value) if name in ("script", "output", "baseline") or (name == "python" and os.sep in value) else value
    )


def suggestion(word: str, choices: list[str]) -> str:
    import difflib

    close = difflib.get_close_matches(word, choices, n=1)
    return f"; did you mean {close[0]!r}?" if close else ""


def merge_settings(given: Mapping[str, Any]) -> dict[str, Any]:
    """Lay what the caller gave over the settings file. None and () stand for "not given"."""
    given = {name: value for name, value in given.items() if value is not None and value not in ((), [])}
    config, command = given.pop("config", None), given.pop("command", ())
    settings = load_settings(None if config is None else os.fspath(config))
    if command and "script" not in given:
        settings.pop("script", None)
    if "only" in given:
        settings.pop("skip", None)
    for name, value in given.items():
        settings[name] = _converted(name, value, "--" + _FLAG_NAMES.get(name, name).replace("_", "-"))
    return {**settings, "command": (command,) if isinstance(command, str) else tuple(map(str, command))}


def options_from(settings: Mapping[str, Any]) -> Options:
    options = Options(**{field.name: settings[field.name] for field in fields(Options) if field.name in settings})
    if options.script and options.command:
        raise InputError("give the job as --script or as a command, not both; for arguments: -- bash job.sh ARGS")
    if options.broadcast and not (options.server or options.script or options.command):
        raise InputError("--broadcast needs a server to send to: add --server URL")
    if options.rehearse and not (options.script or options.command):
        raise InputError("--rehearse needs a job to run: add --script FILE, or -- COMMAND")
    for name in _COMMAND_LINE_ONLY:
        if getattr(options, name) and options.level is not Level.FULL:
            raise InputError(f"--{name} runs at --level full, not {options.level}")
    return options

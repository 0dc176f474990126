"""`uv run`, `conda run` and their kin, which start a program in another Python environment."""

import os
from dataclasses import replace
from pathlib import Path

from ..command import Launch
from ..flags import Flags
from ..program import Argument
from ..shell.activation import activated, conda_prefix
from ..values import known
from .base import Context, in_folder, starting, with_variables
from .uv_lock import extras_of, is_synced, lock_of

_UV_SWITCHES = (
    *("active", "all-extras", "all-groups", "all-packages", "compile-bytecode", "exact", "frozen", "isolated"),
    *("m", "module", "managed-python", "n", "native-tls", "no-build", "no-build-isolation", "no-cache", "no-config"),
    *("no-default-groups", "no-dev", "no-editable", "no-env-file", "no-index", "no-managed-python", "no-progress"),
    *("no-project", "no-python-downloads", "no-sources", "no-sync", "offline", "only-dev", "dev", "preview", "q"),
    *("locked", "quiet", "refresh", "reinstall", "s", "script", "U", "upgrade", "v", "verbose"),
)
_CONDA_SWITCHES = ("no-capture-output", "live-stream", "s", "v", "verbose", "dev", "debug-wrapper-scripts", "clean-env")


def uv(launch: Launch, context: Context) -> Launch:
    words = [word.text for word in launch.arguments[:6]]
    if "run" not in words or (words.index("run") and not words[0].startswith("-")):
        return launch
    run = words.index("run")
    flags = Flags(launch.arguments[:run] + launch.arguments[run + 1 :], switches=_UV_SWITCHES, stop_at_positional=True)
    launch = in_folder(launch, flags.text("directory") if flags.has("directory") else None)
    if flags.has("env-file") or "UV_ENV_FILE" in launch.command.env:
        launch = replace(launch, command=replace(launch.command, env_uncertain="uv's --env-file may set it"))
    prefix = _uv_environment(launch, flags)
    root = _project_root(launch, flags)
    lock = lock_of(root, flags, launch.command.env)
    launch = replace(launch, extras=None if launch.container else extras_of(root, flags, launch.command.env))
    adds = flags.has("with", "w", "with-requirements", "with-editable")
    if lock and prefix and not adds and is_synced(lock, prefix):
        launch = with_variables(launch, activated(launch.command.env, "VIRTUAL_ENV", prefix, launch.origin))
    elif lock or adds or flags.has("isolated"):
        launch = replace(launch, lock=lock)
        launch = with_variables(launch, activated(launch.command.env, "VIRTUAL_ENV", None, launch.origin))
    elif not flags.has("active") and prefix:
        launch = with_variables(launch, activated(launch.command.env, "VIRTUAL_ENV", prefix, launch.origin))
    python = [Argument("python", launch.target.file, launch.target.line)]
    if flags.has("m", "module"):
        return starting(launch, "uv run", [*python, Argument("-m"), *flags.rest])
    is_script = bool(flags.rest) and (flags.rest[0].suffix or flags.rest[0].text).endswith(".py")
    return starting(launch, "uv run", [*python, *flags.rest] if is_script else flags.rest)


def _folders_up(launch: Launch, flags: Flags) -> list[Path]:
    start = launch.command.resolve(known(flags.text("project")) or ".")
    return [Path(start), *Path(start).parents] if start else []


def _project_root(launch: Launch, flags: Flags) -> Path | None:
    folders = [] if flags.has("no-project") else _folders_up(launch, flags)
    return next((folder for folder in folders if os.path.isfile(folder / "pyproject.toml")), None)


def _uv_environment(launch: Launch, flags: Flags) -> str | None:
    """That of the nearest project; outside one, the nearest `.venv` unless another is active."""
    env = launch.command.env
    if root := _project_root(launch, flags):
        return os.path.join(root, known(env.get("UV_PROJECT_ENVIRONMENT")) or ".venv")
    folders = (str(folder / ".venv") for folder in _folders_up(launch, flags))
    return None if "VIRTUAL_ENV" in env else next(filter(os.path.isdir, folders), None)


def project(launch: Launch, context: Context) -> Launch:
    """Poetry, Pixi, PDM and Pipenv, which keep their environments in places of their own choosing."""
    if not launch.arguments or launch.arguments[0].text != "run":
        return launch
    flags = Flags(launch.arguments[1:], switches=("frozen", "locked", "as-is", "q", "v"), stop_at_positional=True)
    launch = with_variables(launch, activated(launch.command.env, "VIRTUAL_ENV", None, launch.origin))
    return starting(launch, f"{launch.target.basename} run", flags.rest)


def conda(launch: Launch, context: Context) -> Launch:
    if not launch.arguments or launch.arguments[0].text != "run":
        return launch
    flags = Flags(launch.arguments[1:], switches=_CONDA_SWITCHES, stop_at_positional=True)
    env, cwd = launch.command.env, launch.command.cwd
    if chosen := flags.text("n", "name", "p", "prefix"):
        name = chosen.value and launch.command.resolve(chosen.value) if flags.has("p", "prefix") else chosen.value
        launch = with_variables(launch, activated(env, "CONDA_PREFIX", conda_prefix(name, env, cwd), chosen.origin))
    return starting(in_folder(launch, flags.text("cwd")), f"{launch.target.basename} run", flags.rest)

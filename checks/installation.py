"""Whose packages a process loads, and how far their versions can be trusted."""

import os

from rldoctor.plugin import Context, InputError, Process, frameworks, known, read_text_file, shown
from rldoctor.plugin.machine import Interpreter


def why_out_of_sight(context: Context, process: Process) -> str | None:
    """Why no Python of this machine, as it is now, has the process's packages."""
    if image := process.container if process.program else context.job.container:
        return f"this machine's packages are not the job's; run rldoctor inside the container {image}"
    if package := process.files.reinstalled:
        return f"the script installs another {package} first; run rldoctor after that step"
    return why_not_installed_yet(process)


def why_not_installed_yet(*processes: Process) -> str | None:
    """Why no probe can load their packages: a launcher installs them from a lock file as the job starts."""
    lock = next((one.program.lock for one in processes if one.program and one.program.lock), None)
    if lock is None:
        return None
    return (
        f"the job installs its packages from {shown(lock.file)} as it starts; "
        f"run `{lock.sync}`, and name that environment with --python"
    )


def executable_of(context: Context, process: Process) -> str:
    """A script may start its server from another environment than its trainer."""
    own = process.program.python if process.program and not context.options.python else None
    return own if own and os.path.dirname(own) != os.path.dirname(context.job.python) else context.job.python


def python_of(context: Context, process: Process) -> Interpreter | None:
    """Find the process's packages, or their forecast in a lock file. None where neither is in sight."""
    if process.program and process.program.lock:
        return process.program.lock.interpreter
    return None if why_out_of_sight(context, process) else context.host.interpreter(executable_of(context, process))


def is_on_own_path(process: Process, module: str) -> bool:
    """In the job's folder or on its PYTHONPATH, which come before what is installed."""
    folders = [".", *(known(process.env.get("PYTHONPATH")) or "").split(":")[:50]] if process.cwd else []
    return any(os.path.isfile(os.path.join(process.cwd or "", folder, module, "__init__.py")) for folder in folders)


def is_from_checkout(python: Interpreter, name: str, process: Process) -> bool:
    """Then its version may say little of its code. The same holds for one that a lock file only foretells."""
    if python.lock or is_on_own_path(process, name):
        return True
    package = python.package(name)
    if package is None or (package.version and package.version.is_prerelease):
        return package is not None
    module = next((one.module for one in frameworks().values() if one.distribution == name), name)
    if (folder := python.folder(module)) and folder.parent != package.metadata_path.parent.parent:
        return True  # a path file leads elsewhere
    try:
        source = read_text_file(package.metadata_path.with_name("direct_url.json")).text
    except InputError:
        return package.metadata_path.name == "PKG-INFO"
    return '"archive_info"' not in source

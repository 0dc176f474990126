"""Every installed package's version, and the commit of those that run from a checkout."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import unquote, urlsplit

from ..core.errors import InputError
from ..core.frameworks import frameworks
from ..core.textfile import read_text_file
from ..host.interpreter import Interpreter, Package
from ..job.model import Process

_COMMIT = re.compile(r"[0-9a-f]{40,64}")


def versions(python: Interpreter) -> dict[str, str]:
    return {name: _version(package) for name, package in sorted(python.packages.items())}


def _version(package: Package) -> str:
    """A wheel's folder is named after its version, which spares opening hundreds of files."""
    folder = package.metadata_path.parent
    return (folder.suffix == ".dist-info" and folder.stem.partition("-")[2]) or package.version_text


def checkouts(python: Interpreter, processes: Sequence[Process]) -> dict[str, dict[str, str]]:
    """Give each package that is built from source its commit and, unless pip fetched it itself, its folder."""
    found = {name: source for name, package in python.packages.items() if (source := _source(package))}
    return found | dict(_in_job_folders(processes))


def _source(package: Package) -> dict[str, str] | None:
    record = package.metadata_path.with_name("direct_url.json")
    if package.metadata_path.name == "PKG-INFO":  # `setup.py develop` leaves its metadata in the checkout
        return _checkout(package.metadata_path.parent.parent)
    if not os.path.isfile(record):
        return None
    try:
        origin = json.loads(_text(record))
        if "vcs_info" in origin:
            return {"commit": str(origin["vcs_info"]["commit_id"])}
        return _checkout(Path(unquote(urlsplit(origin["url"]).path))) if origin["dir_info"]["editable"] else None
    except (ValueError, LookupError, TypeError):
        return None


def _in_job_folders(processes: Sequence[Process]) -> Iterator[tuple[str, dict[str, str]]]:
    """A framework in the job's own folder is imported before the installed one."""
    for process in processes:
        framework = frameworks().get(process.framework or "")
        in_folder = framework and process.cwd and os.path.isdir(os.path.join(process.cwd, framework.module))
        if framework and in_folder and (source := _checkout(Path(process.cwd or ""))):
            yield framework.distribution, source


def _checkout(folder: Path) -> dict[str, str] | None:
    """Read from git's files: the job's image may have no git, and git refuses another user's checkout."""
    root = next((parent for parent in (folder, folder.parent) if os.path.exists(parent / ".git")), None)
    if root is None:
        return None
    git = root / (_text(root / ".git").removeprefix("gitdir: ") or ".git")
    common = git / _text(git / "commondir")
    head = _text(git / "HEAD")
    if head.startswith("ref: "):
        packed = re.search(rf"^(\w+) {re.escape(head[5:])}$", _text(common / "packed-refs"), re.MULTILINE)
        head = _text(common / head[5:]) or (packed[1] if packed else "")
    return {"commit": head, "folder": str(root)} if _COMMIT.fullmatch(head) else None


def _text(path: Path) -> str:
    try:
        return read_text_file(path).text.strip()
    except InputError:
        return ""

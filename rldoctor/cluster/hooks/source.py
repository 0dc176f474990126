"""Where a hook installs rldoctor from.

Never by its bare name: no index has this project's releases, so whatever answers to that name there is a stranger's.
"""

import json
import os
from dataclasses import dataclass
from importlib import metadata
from urllib.parse import unquote, urlsplit

from ...core.errors import InputError

_DISTRIBUTION = "rldoctor-preflight"
_NAME_ONE = "name a git URL, a wheel or a checkout with --source"


@dataclass(frozen=True)
class InstallSource:
    requirement: str  # as `pip install` takes it
    is_local: bool = False  # a path on this machine, which has to be taken to where the job runs


def find_source(named: str | None) -> InstallSource:
    """The source that the user named, or else the one that this copy was installed from. Raises InputError."""
    requirement = named or _installed_from()
    if requirement.startswith("file://"):
        requirement = unquote(urlsplit(requirement).path)
    if os.path.exists(requirement):
        return InstallSource(os.path.abspath(requirement), is_local=True)
    if "://" in requirement or requirement.startswith(_DISTRIBUTION):  # the user's own index may have it
        return InstallSource(requirement)
    if named:
        raise InputError(f"--source {named}: no such file or folder, and not a URL")
    raise InputError(f"rldoctor was installed from {requirement}, which is gone; {_NAME_ONE}")


def _installed_from() -> str:
    """What the installer recorded, as PEP 610 lays down."""
    for distribution in metadata.distributions(name=_DISTRIBUTION):
        if record := json.loads(distribution.read_text("direct_url.json") or "{}"):
            url, vcs = str(record["url"]), record.get("vcs_info")
            url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}" if vcs else url
            return url + (f"#subdirectory={record['subdirectory']}" if "subdirectory" in record else "")
    raise InputError(f"this copy of rldoctor does not record where it came from; {_NAME_ONE}")

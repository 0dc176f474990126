"""Read the jobs that are not shell: SkyPilot tasks, Kubernetes manifests and notebooks. They all run elsewhere."""

import os
import re

from ...core.errors import InputError
from ...core.textfile import DEFAULT_LIMIT, read_text_file
from .task import JobFile

__all__ = ["JobFile", "read_job_file"]

_NOTEBOOK_LIMIT = 64 << 20  # its outputs are in it
_DATA_SUFFIXES = (".yaml", ".yml", ".json", ".ipynb")
_OTHER_FILES = re.compile(
    r".*\.(?:toml|ini|cfg|md|rst|html|xml|csv|tsv|jsonl|log|out|err|bat|ps1)|(?:docker|container|make)file(?:\..*)?",
    re.IGNORECASE,
)
# After any comments, a `key:`, a document's start or a JSON object, with which no script begins.
_OPENS_AS_DATA = re.compile(r'(?:[ \t]*(?:#.*)?\n)*[ \t]*(?:[\w.-]+:\s|---\s|\{\s*")')
_KINDS = "a shell or Python script, a SkyPilot task, a Kubernetes manifest or a notebook"


def read_job_file(path: str, cwd: str) -> JobFile | None:
    """The job in that file, or None if it is a script. Raises InputError for any other kind of file."""
    name = os.path.basename(path)
    if name.endswith(".py"):
        return None
    limit = _NOTEBOOK_LIMIT if name.endswith(".ipynb") else DEFAULT_LIMIT
    text = read_text_file(os.path.join(cwd, path), limit).text
    if text.startswith("#!"):
        return None
    if _OTHER_FILES.fullmatch(name):
        raise InputError(f"{path}: not {_KINDS}")
    if not (name.lower().endswith(_DATA_SUFFIXES) or _OPENS_AS_DATA.match(text)):
        return None
    from . import kubernetes, notebook, skypilot
    from .document import documents

    if name.endswith(".ipynb") or (text.lstrip().startswith("{") and '"nbformat"' in text):
        return notebook.read(text, path, cwd)
    parts = documents(text, path)
    if job_file := kubernetes.read(parts, cwd) or skypilot.read(parts, cwd):
        return job_file
    raise InputError(f"{path}: not {_KINDS}; if it holds settings, give the command that reads it")

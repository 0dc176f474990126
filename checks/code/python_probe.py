"""Ask the job's Python whether it can compile some texts and find some modules. Nothing is imported or run."""

from __future__ import annotations

import os
import sys
import warnings
from importlib.util import find_spec
from typing import Any

from rldoctor.probes import channel


def main(arguments: dict[str, Any]) -> None:
    warnings.simplefilter("ignore")
    for file, text in arguments["texts"].items():
        try:
            compile(text, file, "exec", dont_inherit=True)
        except SyntaxError as error:
            channel.emit("syntax", file=file, line=error.lineno, message=error.msg, text=error.text or "")
    sys.path += arguments["folders"]
    if ray := find_spec("ray"):  # importing it puts the packages that it carries on the path
        sys.path.append(os.path.join(os.path.dirname(ray.origin or ""), "thirdparty_files"))
    channel.emit("absent", modules=[name for name in arguments["modules"] if not _is_there(name)])


def _is_there(name: str) -> bool:
    try:
        return find_spec(name) is not None
    except (ImportError, ValueError):
        return True

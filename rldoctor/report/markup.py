"""Small tools that the formats share."""

import contextlib
import os
import re
import shutil
import sys
import textwrap
from typing import TextIO

from ..core.findings import Evidence

_STYLES = {
    "bold": "1",
    "dim": "2",
    "red": "31",
    "green": "32",
    "yellow": "33",
    "blue": "34",
    "magenta": "35",
    "cyan": "36",
}


def width(stream: TextIO | None = None) -> int:
    """The width of the terminal that this stream, by default standard output, leads to. COLUMNS overrides it."""
    columns = 0
    with contextlib.suppress(OSError, ValueError, AttributeError):
        columns = os.get_terminal_size((stream or sys.stdout).fileno()).columns
    return max(60, min(120, shutil.get_terminal_size((columns or 80, 24)).columns))


def paint(text: str, style: str, colour: bool) -> str:
    """Colour text. `style` is one or more of the names above, such as "bold red"."""
    codes = ";".join(_STYLES[name] for name in style.split())
    return f"\x1b[{codes}m{text}\x1b[0m" if colour and text and codes else text


def wrap(text: str, width: int, indent: str | int = "") -> str:
    """Wrap prose. A line that starts with a space is there to be pasted, and stays whole."""
    indent = " " * indent if isinstance(indent, int) else indent
    wrapper = textwrap.TextWrapper(width, indent, indent, break_long_words=False, break_on_hyphens=False)
    return "\n".join(indent + line if line.startswith(" ") else wrapper.fill(line) for line in text.splitlines())


def located(evidence: Evidence) -> str:
    """Write evidence as `file:line: text`, as editors and terminals know it."""
    place = ":".join(str(part) for part in (evidence.file, evidence.file and evidence.line) if part)
    return f"{place}: {evidence.text}" if place else evidence.text


def escape_markdown(text: str) -> str:
    """One line that renders as itself: no links, mentions, HTML or table cells."""
    text = " ".join(text.split()).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    text = re.sub(r"[\\`*\[\]|~#$]|(?<![^\W_])_|_(?![^\W_])|^[-+=]", r"\\\g<0>", text)
    return text.replace("@", "@&#8203;")


def code_block(text: str, language: str = "text") -> str:
    """Fence text with more backticks than it has in a row."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"

"""Undo what was done to a log's text on its way here: colours, container records, Markdown."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from ..core.text import plain
from .condense import Excerpt
from .ipython import as_python_prints
from .wrapping import Row

_CONTAINER_RECORD = re.compile(r"(\d{4}-\d\d-\d\dT\S+ )std(?:out|err) ([FP]) ?")
_JSON_RECORD = re.compile(r'(?P<stamp>(?:\[pod/\S+ )?(?:\d{4}-\d\d-\d\dT\S+ )?)\s*(?=\{\s*")')
_MARKDOWN_QUOTE = re.compile(r"^(?:> ?)+", re.MULTILINE)
_MARKDOWN_ESCAPE = re.compile(r"\\([][_*<>#|`~().-])")
_ENTITIES = (("&lt;", "<"), ("&gt;", ">"), ("&quot;", '"'), ("&#39;", "'"), ("&nbsp;", " "), ("&amp;", "&"))
# A colour code whose escape byte was lost or made visible.
_BROKEN_COLOUR = re.compile(r"(?:\ufffd|␛|\^\[|\\x1b|\\033|\\u001b|#033|ESC)?\[\d{1,2}(?:;\d{1,3}){0,4}m(?![a-z]*\])")
_MARKED_SOURCE = re.compile(r"-+> *\d+ ")

_MESSAGE_KEYS = ("log", "message", "msg", "MESSAGE", "textPayload", "jsonPayload", "line", "event", "body", "text")
_TRACE_KEYS = ("exc_info", "exc_text", "exception", "traceback", "stack_trace", "stacktrace", "py_callstack", "error")
_SAMPLE_KEYS = ("prompt", "completion", "response", "output", "messages")
_TIME_KEYS = ("time", "timestamp", "@timestamp", "asctime", "ts")
_LEVEL_KEYS = ("levelname", "level", "severity")
_LOGGER_KEYS = ("log", "message", "msg", *_LEVEL_KEYS)


def clean_rows(excerpt: Excerpt) -> list[Row]:
    text = excerpt.data.decode(errors="replace").replace("\0", "")
    lines = _without_markdown(text).removesuffix("\n").split("\n")
    rows: list[Row] = []
    for number, line in _from_containers(enumerate(lines, excerpt.first_line)):
        if line.isprintable() and not line.endswith("}"):
            rows.append((number, line))
        else:
            parts = [part for each in _from_json(line) for part in each.split("\r") if part] or [""]
            rows.extend((number, plain(part).replace("\xa0", " ").lstrip("\ufeff")) for part in parts)
    if "[0m" in text.replace("\x1b[0m", ""):
        rows = [(number, _BROKEN_COLOUR.sub("", line)) for number, line in rows]
    return list(as_python_prints(rows)) if any(_MARKED_SOURCE.match(line) for _, line in rows) else rows


def _without_markdown(text: str) -> str:
    if text.startswith(">") or "\n>" in text:
        text = _MARKDOWN_QUOTE.sub("", text)
    if "\\_" in text or "\\[" in text:
        text = _MARKDOWN_ESCAPE.sub(r"\1", text)
    if "&" in text:
        for entity, character in _ENTITIES:
            text = text.replace(entity, character)
    return text


def _from_containers(rows: Iterable[Row]) -> Iterator[Row]:
    """Join the records in which Kubernetes keeps a line; all but the last are marked P."""
    start = 0
    parts: list[str] = []
    for number, line in rows:
        record = _CONTAINER_RECORD.match(line)
        if record and not parts:
            start, parts = number, [record[1]]
        if record:
            parts.append(line[record.end() :])
        if parts and (not record or record[2] == "F"):
            yield start, "".join(parts)
            parts = []
        if not record:
            yield number, line
    if parts:
        yield start, "".join(parts)


def _from_json(line: str) -> list[str]:
    """Turn a JSON record into the lines that a plain logger would have written."""
    start = _JSON_RECORD.match(line)
    try:
        record = json.loads(line[start.end() :]) if start else None
    except (ValueError, RecursionError):
        record = None
    if not start or not isinstance(record, dict):
        return [line]
    if any(key in record for key in _SAMPLE_KEYS) and not any(key in record for key in _LOGGER_KEYS):
        return []
    texts = list(_texts(record, depth=3))
    if not texts:
        return [line]
    rank = record.get("rank")
    prefix = start["stamp"] or "".join(f"{record[key]} " for key in _TIME_KEYS if isinstance(record.get(key), str))[:40]
    prefix += f"[rank{rank}]: " if isinstance(rank, int) else ""
    level = "".join(f"[{record[key].upper()}] " for key in _LEVEL_KEYS if isinstance(record.get(key), str))[:12]
    first, *rest = "\n".join(text.removesuffix("\n") for text in texts).split("\n")
    # Collectors call whatever came from standard output INFO, errors included.
    return [prefix + ("" if level == "[INFO] " else level) + first, *(prefix + each for each in rest)]


def _texts(record: dict[str, Any], depth: int) -> Iterator[str]:
    for key in (*_MESSAGE_KEYS, "record", "extraInfo", *_TRACE_KEYS):
        value = record.get(key)
        if isinstance(value, str):
            yield value
        elif isinstance(value, dict) and depth:
            yield from _texts(value, depth - 1)
